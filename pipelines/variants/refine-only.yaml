# Ablation 3: every batch is scored and refined.
# sra-ffcv train cifar10-wrn-28-10 --variant refine-only --data data/cifar10 --out runs/refine-only
# The paper's top-1: 97.60 (SRA, Table 6).
phases: [refine]
