# SRA, WRN-28-10 on CIFAR-10.
# sra-ffcv train cifar10-wrn-28-10 --data data/cifar10 --out runs/cifar10-wrn-28-10
# The paper's top-1: 97.67 (SRA, Table 1).
model: wrn_28_10
resolution: 32
crop: padded
padding: 4
cutout: 16
val_crop: 1
mean: [0.491, 0.482, 0.447]
std: [0.247, 0.243, 0.262]
phases: [explore, refine]
depth: 2
epsilon: 2
epochs: 200
warmup_epochs: 5
batch_size: 128
optimizer: nesterov
lr: 0.1
weight_decay: 5.0e-4
