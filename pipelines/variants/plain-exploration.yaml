# Ablation 2: exploration applies no operators.
# sra-ffcv train cifar10-wrn-28-10 --variant plain-exploration --data data/cifar10 --out runs/plain-exploration
# The paper's top-1: 97.47 (SRA, Table 6).
explore_depth: 0
