# RandAugment, WRN-28-10 on SVHN without its extra set.
# sra-ffcv train ra-svhn-core-wrn-28-10 --data data/svhn --out runs/ra-svhn-core-wrn-28-10
# The appendix gives these settings (A.2.2) and no accuracy.
base: ra-cifar10-wrn-28-10
padding: 0 # A shift brings another digit to the centre, and a mirrored digit is none.
flip: false
magnitude: 0.9 # M = 9
lr: 5.0e-3
weight_decay: 5.0e-3
