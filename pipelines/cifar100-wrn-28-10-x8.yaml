# SRA with Batch Augment, WRN-28-10 on CIFAR-100.
# sra-ffcv train cifar100-wrn-28-10-x8 --data data/cifar100 --out runs/cifar100-wrn-28-10-x8
# The paper's top-1: 85.23 (SRA, Table 5).
base: cifar100-wrn-28-10
copies: 8
epochs: 35
lr: 0.4
