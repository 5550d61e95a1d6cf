# SRA with Batch Augment, Shake-Shake-26 2x96d on CIFAR-10.
# sra-ffcv train cifar10-shake-shake-x8 --data data/cifar10 --out runs/cifar10-shake-shake-x8
# The paper's top-1: 98.38 (SRA, Table 5).
base: cifar10-shake-shake
copies: 8
epochs: 200
lr: 0.08
