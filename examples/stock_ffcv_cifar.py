"""An ordinary FFCV script for CIFAR. The three marked lines add RandAugment and the paper's Cutout.

python examples/stock_ffcv_cifar.py DATA_DIR [--epochs N]
"""

import argparse
from pathlib import Path

import torch
from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import RandomHorizontalFlip, RandomTranslate, Squeeze, ToDevice, ToTensor, ToTorchImage
from torch import nn

from sra_ffcv import Cutout, RandAugment  # added

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def make_loader(path, training):
    augment = [
        RandomHorizontalFlip(),
        RandomTranslate(padding=2),
        RandAugment(depth=2, magnitude=0.3),  # added
        Cutout(8),  # added
    ]
    to_model = [ToTensor(), ToDevice(DEVICE, non_blocking=True), ToTorchImage()]
    pipelines = {
        "image": [SimpleRGBImageDecoder(), *(augment if training else []), *to_model],
        "label": [IntDecoder(), ToTensor(), ToDevice(DEVICE), Squeeze(1)],
    }
    order = OrderOption.RANDOM if training else OrderOption.SEQUENTIAL
    return Loader(str(path), 128, num_workers=1, order=order, drop_last=training, pipelines=pipelines)


def block(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.beton and val.beton")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    train, val = make_loader(args.data / "train.beton", True), make_loader(args.data / "val.beton", False)
    blocks = *block(3, 16), *block(16, 32), *block(32, 64)
    model = nn.Sequential(*blocks, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, 10)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for epoch in range(args.epochs):
        model.train()
        for images, labels in train:
            nn.functional.cross_entropy(model(images / 64 - 2), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            right = torch.cat([model(images / 64 - 2).argmax(1) == labels for images, labels in val])
        print(f"epoch {epoch + 1}: top-1 {100 * right.float().mean():.1f}")


if __name__ == "__main__":
    main()
