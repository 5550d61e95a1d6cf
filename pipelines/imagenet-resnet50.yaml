# SRA, ResNet-50 on ImageNet.
# sra-ffcv train imagenet-resnet50 --data data/imagenet --out runs/imagenet-resnet50
# The paper's top-1: 78.31 (SRA, Table 2).
model: resnet50
resolution: 224
crop: resized
phases: [explore, refine]
depth: 2
epsilon: 2
epochs: 270
warmup_epochs: 5
batch_size: 1024
optimizer: nesterov
lr: 0.4
weight_decay: 1.0e-4
