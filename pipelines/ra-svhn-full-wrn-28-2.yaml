# RandAugment, WRN-28-2 on SVHN with its extra set.
# sra-ffcv train ra-svhn-full-wrn-28-2 --data data/svhn-full --out runs/ra-svhn-full-wrn-28-2
# The appendix gives these settings (A.2.2) and no accuracy.
base: ra-svhn-full-wrn-28-10
model: wrn_28_2
magnitude: 0.5 # M = 5
