# Crop, flip and the recipe's Cutout, with no operators.
# sra-ffcv train food101-resnet50 --variant basic --data data/food101 --out runs/basic
# The paper's top-1: 83.18 (SRA, Table A7).
phases: [explore]
depth: 0
