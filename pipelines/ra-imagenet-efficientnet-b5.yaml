# RandAugment, EfficientNet-B5 on ImageNet.
# sra-ffcv train ra-imagenet-efficientnet-b5 --data data/imagenet --out runs/ra-imagenet-efficientnet-b5
# The appendix gives these settings (A.2.3) and no accuracy.
base: ra-imagenet-resnet50
model: tf_efficientnet_b5
dropout: 0.4
drop_path: 0.2
resolution: 456
val_crop: 0.9344 # 456 of 488
val_interpolation: bicubic
magnitude: 1.7 # M = 17
epochs: 350
micro_batch: 16 # 256 replicas
optimizer: rmsprop
lr: 0.256 # 0.016 for every 256
schedule: exponential
weight_decay: 1.0e-5
decay_all: false
label_smoothing: 0.1
average: 0.9999
