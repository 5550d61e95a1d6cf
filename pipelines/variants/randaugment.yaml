# RandAugment with N = 2 and M = 9 of 10.
# sra-ffcv train imagenet-resnet50 --variant randaugment --data data/imagenet --out runs/randaugment
# The paper's top-1: 78.06 (SRA, Table 2).
phases: [explore]
depth: 2
magnitude: 0.9
