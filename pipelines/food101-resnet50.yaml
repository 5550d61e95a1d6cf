# SRA, ResNet-50 on Food-101.
# sra-ffcv train food101-resnet50 --data data/food101 --out runs/food101-resnet50
# The paper's top-1: 87.04 (SRA, Table A7).
base: imagenet-resnet50-smooth
gamma: 1
