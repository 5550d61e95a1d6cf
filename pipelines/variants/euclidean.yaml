# Ablation 4: the score comes from the Euclidean distance to the label.
# sra-ffcv train cifar10-wrn-28-10 --variant euclidean --data data/cifar10 --out runs/euclidean
# The paper's top-1: 97.65 (SRA, Table 6).
score: euclidean
