# SRA, ResNet-200 on ImageNet.
# sra-ffcv train imagenet-resnet200 --data data/imagenet --out runs/imagenet-resnet200
# The paper's top-1: 81.11 (SRA, Table 2).
base: imagenet-resnet50
model: resnet200
