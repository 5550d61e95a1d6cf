# RandAugment, WRN-28-2 on CIFAR-10.
# sra-ffcv train ra-cifar10-wrn-28-2 --data data/cifar10 --out runs/ra-cifar10-wrn-28-2
# The appendix gives these settings (A.2.1) and no accuracy.
base: ra-cifar10-wrn-28-10
model: wrn_28_2
magnitude: 0.4 # M = 4
