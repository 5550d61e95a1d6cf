"""timm's RandAugment policy in a torchvision pipeline, with no beton and no FFCV loader.

python examples/data_loader.py CLASS_FOLDERS
"""

import argparse

import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from sra_ffcv import Transform, timm_policy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a folder of images for each class")
    steps = [
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        Transform(timm_policy("rand-m9-mstd0.5-inc1")),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
    ]
    dataset = ImageFolder(parser.parse_args().folder, v2.Compose(steps))
    loader = DataLoader(dataset, batch_size=32, shuffle=True, num_workers=2)
    means = torch.cat([images.mean((1, 2, 3)) for images, _ in loader])
    print(f"{len(means)} images, mean brightness {means.mean():.2f}")


if __name__ == "__main__":
    main()
