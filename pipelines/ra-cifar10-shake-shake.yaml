# RandAugment, Shake-Shake-26 2x96d on CIFAR-10.
# sra-ffcv train ra-cifar10-shake-shake --data data/cifar10 --out runs/ra-cifar10-shake-shake
# The paper's top-1: 98.0 (SRA, Table 1). The settings are in RandAugment's A.2.1.
base: cifar10-shake-shake
phases: [explore]
depth: 3
magnitude: 0.9 # M = 9
warmup_epochs: 0
