# SRA on scikit-learn's handwritten digits, small enough for a CPU.
# sra-ffcv demo --out demo
# These settings are in neither paper.
model: wrn_10_1
resolution: 24
crop: padded
padding: 1
flip: false
val_crop: 1
val_interpolation: bicubic
epochs: 12
warmup_epochs: 1
batch_size: 32
lr: 0.1
weight_decay: 5.0e-4
device: cpu
