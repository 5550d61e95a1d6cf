# TrivialAugment in its wide space.
# sra-ffcv train cifar10-wrn-28-10 --variant trivial-augment-wide --data data/cifar10 --out runs/trivial-augment-wide
# The paper's top-1: 97.46 (SRA, Table 1).
variant: trivial-augment
ranges: wide
