# SRA, ResNet-200 on ImageNet, with label smoothing.
# sra-ffcv train imagenet-resnet200-smooth --data data/imagenet --out runs/imagenet-resnet200-smooth
# The paper's top-1: 81.70 (SRA, Table 2).
base: imagenet-resnet200
label_smoothing: 0.1
