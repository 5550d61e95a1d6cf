# SRA itself, for a recipe of RandAugment's or as a row of a sweep.
# sra-ffcv train ra-cifar10-wrn-28-2 --variant sra --data data/cifar10 --out runs/sra
phases: [explore, refine]
depth: 2
magnitude: uniform
ranges: paper
fill: 0
