# RandAugment, PyramidNet-272 with ShakeDrop on CIFAR-10.
# sra-ffcv train ra-cifar10-pyramidnet --data data/cifar10 --out runs/ra-cifar10-pyramidnet
# The appendix gives these settings (A.2.1) and no accuracy.
base: ra-cifar10-wrn-28-10
model: pyramidnet_272_shakedrop
magnitude: 0.7 # M = 7
epochs: 1800
batch_size: 64
lr: 0.05
weight_decay: 5.0e-5
