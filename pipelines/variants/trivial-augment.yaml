# TrivialAugment in RandAugment's space: one operator at one of 31 magnitudes.
# sra-ffcv train cifar10-wrn-28-10 --variant trivial-augment --data data/cifar10 --out runs/trivial-augment
# The paper's top-1: 97.46 (SRA, Table 1).
variant: explore-only
depth: 1
bins: 31
