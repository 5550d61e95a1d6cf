# RandAugment, EfficientNet-B7 on ImageNet.
# sra-ffcv train ra-imagenet-efficientnet-b7 --data data/imagenet --out runs/ra-imagenet-efficientnet-b7
# The appendix gives these settings (A.2.3) and no accuracy.
base: ra-imagenet-efficientnet-b5
model: tf_efficientnet_b7
dropout: 0.5
resolution: 600
val_crop: 0.9494 # 600 of 632
magnitude: 2.8 # M = 28
