# SRA, ResNet-50 on ImageNet, with label smoothing.
# sra-ffcv train imagenet-resnet50-smooth --data data/imagenet --out runs/imagenet-resnet50-smooth
# The paper's top-1: 78.83 (SRA, Table 2).
base: imagenet-resnet50
label_smoothing: 0.1
