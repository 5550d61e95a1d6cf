# SRA, WRN-28-10 on CIFAR-100.
# sra-ffcv train cifar100-wrn-28-10 --data data/cifar100 --out runs/cifar100-wrn-28-10
# The paper's top-1: 84.64 (SRA, Table 1).
base: cifar10-wrn-28-10
