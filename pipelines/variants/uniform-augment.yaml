# UniformAugment: two operators, each with a uniform magnitude and an even chance.
# sra-ffcv train cifar10-wrn-28-10 --variant uniform-augment --data data/cifar10 --out runs/uniform-augment
# The paper's top-1: 97.33 (SRA, Table 1).
variant: explore-only
depth: 2
chance: 0.5
