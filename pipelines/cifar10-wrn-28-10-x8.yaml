# SRA with Batch Augment, WRN-28-10 on CIFAR-10.
# sra-ffcv train cifar10-wrn-28-10-x8 --data data/cifar10 --out runs/cifar10-wrn-28-10-x8
# The paper's top-1: 98.34 (SRA, Table 5).
base: cifar10-wrn-28-10
copies: 8
