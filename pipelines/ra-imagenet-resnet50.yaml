# RandAugment, ResNet-50 on ImageNet.
# sra-ffcv train ra-imagenet-resnet50 --data data/imagenet --out runs/ra-imagenet-resnet50
# The paper's top-1: 77.6 (SRA, Table 2). The settings are in RandAugment's A.2.3.
base: imagenet-resnet50
phases: [explore]
magnitude: 0.9 # M = 9
ranges: timm # the conventions of RandAugment's TensorFlow code
fill: 128
epochs: 180
batch_size: 4096
micro_batch: 128 # 32 workers
optimizer: momentum
lr: 1.6 # 0.1 for every 256
schedule: steps
