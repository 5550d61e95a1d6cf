# RandAugment with N = 3 and M = 4 of 10, which its appendix chose for its smallest CIFAR-10 network.
# sra-ffcv train cifar10-wrn-28-10 --variant examples/randaugment-n3-m4.yaml --data data/cifar10 --out runs/n3-m4
variant: randaugment
depth: 3
magnitude: 0.4
