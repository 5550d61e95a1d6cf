"""`sra-ffcv train` with the paper's ImageNet ResNet-50 recipe, unless the first argument names another.

python train_imagenet.py --data data/imagenet --out runs/resnet50
torchrun --nproc-per-node 4 train_imagenet.py imagenet-resnet200 --data data/imagenet --out runs/resnet200
"""

import sys

from sra_ffcv.cli import main

if __name__ == "__main__":
    arguments = sys.argv[1:]
    names_recipe = arguments and not arguments[0].startswith("-")
    main(["train", *([] if names_recipe else ["imagenet-resnet50"]), *arguments])
