# RandAugment with timm's normal noise on the magnitude, 0.5 of 10.
# sra-ffcv train imagenet-deit-tiny --variant randaugment-noise --data data/imagenet --out runs/randaugment-noise
# The paper's top-1: 73.96 (SRA, Table 3).
variant: randaugment
noise: 0.05
