# RandAugment, WRN-28-10 on CIFAR-10.
# sra-ffcv train ra-cifar10-wrn-28-10 --data data/cifar10 --out runs/ra-cifar10-wrn-28-10
# The paper's top-1: 97.3 (SRA, Table 1). The settings are in RandAugment's A.2.1.
base: cifar10-wrn-28-10
phases: [explore]
depth: 3
magnitude: 0.5 # M = 5
warmup_epochs: 0
