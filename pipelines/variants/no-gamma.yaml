# Ablation 1: the score is the plain cosine.
# sra-ffcv train cifar10-wrn-28-10 --variant no-gamma --data data/cifar10 --out runs/no-gamma
# The paper's top-1: 97.60 (SRA, Table 6).
gamma: 1
