# SRA, Shake-Shake-26 2x96d on CIFAR-100.
# sra-ffcv train cifar100-shake-shake --data data/cifar100 --out runs/cifar100-shake-shake
# The paper's top-1: 85.74 (SRA, Table 1).
base: cifar10-shake-shake
