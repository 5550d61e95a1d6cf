# SRA from pretrained weights, for a small data set of your own.
# sra-ffcv train finetune --data data/mine --out runs/finetune
# These settings are in neither paper.
model: resnet50.a1_in1k
pretrained: true
label_smoothing: 0.1
epochs: 10
warmup_epochs: 1
batch_size: 32
optimizer: adamw
lr: 5.0e-4
weight_decay: 0.05
decay_all: false
