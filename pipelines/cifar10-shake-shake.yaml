# SRA, Shake-Shake-26 2x96d on CIFAR-10.
# sra-ffcv train cifar10-shake-shake --data data/cifar10 --out runs/cifar10-shake-shake
# The paper's top-1: 98.36 (SRA, Table 1).
base: cifar10-wrn-28-10
model: shake_shake_26_2x96d
epochs: 1800
lr: 0.01
weight_decay: 1.0e-3
