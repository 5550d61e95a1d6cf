# SRA, DeiT-Tiny on ImageNet.
# sra-ffcv train imagenet-deit-tiny --data data/imagenet --out runs/imagenet-deit-tiny
# The paper's top-1: 74.05 (SRA, Table 3).
base: imagenet-resnet50-smooth
model: deit_tiny_patch16_224
drop_path: 0.1
gamma: 1 # Table A2's epsilon of log 1000
epochs: 300
optimizer: adamw
lr: 1.0e-3
weight_decay: 0.05
