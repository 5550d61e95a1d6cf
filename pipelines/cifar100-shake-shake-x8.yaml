# SRA with Batch Augment, Shake-Shake-26 2x96d on CIFAR-100.
# sra-ffcv train cifar100-shake-shake-x8 --data data/cifar100 --out runs/cifar100-shake-shake-x8
# The paper's top-1: 86.65 (SRA, Table 5).
base: cifar10-shake-shake-x8
