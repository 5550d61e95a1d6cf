# Ablation 5: every batch gets uniform magnitudes.
# sra-ffcv train cifar10-wrn-28-10 --variant explore-only --data data/cifar10 --out runs/explore-only
# The paper's top-1: 97.41 (SRA, Table 6).
phases: [explore]
magnitude: uniform
