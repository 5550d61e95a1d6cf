# RandAugment, WRN-28-10 on SVHN with its extra set.
# sra-ffcv train ra-svhn-full-wrn-28-10 --data data/svhn-full --out runs/ra-svhn-full-wrn-28-10
# The appendix gives these settings (A.2.2) and no accuracy.
base: ra-svhn-core-wrn-28-10
magnitude: 0.7 # M = 7
epochs: 160
weight_decay: 1.0e-3
