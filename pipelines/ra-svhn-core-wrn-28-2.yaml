# RandAugment, WRN-28-2 on SVHN without its extra set.
# sra-ffcv train ra-svhn-core-wrn-28-2 --data data/svhn --out runs/ra-svhn-core-wrn-28-2
# The appendix gives these settings (A.2.2) and no accuracy.
base: ra-svhn-core-wrn-28-10
model: wrn_28_2
