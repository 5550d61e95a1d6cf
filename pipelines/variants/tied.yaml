# Tied Augment: two views, with a loss on the distance between their features.
# sra-ffcv train cifar10-wrn-28-10 --variant tied --data data/cifar10 --out runs/tied
# The paper's top-1: 98.04 (SRA, Table 4).
copies: 2
tied_weight: 20
