"""The operators as FFCV operations and as transforms, on one core: python benchmarks/interfaces.py PHOTOS"""

import argparse
import functools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from ffcv import transforms as stock
from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
from ffcv.loader import Loader
from PIL import Image
from timing import interleaved, load_photos, machine, steady
from timm.data.auto_augment import rand_augment_transform
from torchvision.transforms import v2

import sra_ffcv
from sra_ffcv import Transform

BATCH = 256
CLOCK = time.process_time  # It counts FFCV's pipeline thread, and no other process.


def row(title: str, ours: float, theirs: float, count: int) -> None:
    print(f"{title:<56}{ours / count * 1e6:9.2f}{theirs / count * 1e6:9.2f}{theirs / ours:8.2f}x")


def in_a_stock_loader(images: np.ndarray, count: int, rounds: int, path: Path) -> None:
    """An operation's time is that of a loader with it, less that of one which only decodes."""
    sra_ffcv.write_beton(path, [(image, 0) for image in images], storage="raw", progress=False)
    side, indices = images.shape[1], np.arange(count * BATCH) % len(images)

    def loader_of(*operations):
        pipelines = {"image": [SimpleRGBImageDecoder(), *operations], "label": [IntDecoder()]}
        return Loader(str(path), BATCH, num_workers=1, indices=indices, pipelines=pipelines)

    # The direct call gets the same batches, and as many buffers as a loader rotates through.
    plain, targets = loader_of(), np.stack([images[:BATCH]] * 5)
    generator = np.random.default_rng(0)
    layers = generator.integers(14, size=(count, BATCH, 2)), generator.uniform(-1, 1, (count, BATCH, 2))

    def direct():
        for at, ((decoded, _), *drawn) in enumerate(zip(plain, *layers, strict=True)):
            yield sra_ffcv.apply_operators(decoded, *drawn, targets[at % 5], threads=1)

    def compare(title: str, ours: Callable, theirs: Callable, rounds: int) -> None:
        seconds = [
            [steady(epoch(), CLOCK) for epoch in (plain.__iter__, ours, theirs)] for _ in range(rounds)
        ]
        decode, *whole = np.median(seconds, axis=0)
        row(f"{side} px, {title}", whole[0] - decode, whole[1] - decode, BATCH)

    augment = loader_of(sra_ffcv.RandAugment(2, "uniform"))
    compare("RandAugment in a loader / apply_operators", augment.__iter__, direct, rounds)
    ours = loader_of(sra_ffcv.PadCrop(side // 8), sra_ffcv.Cutout(side // 2))
    theirs = loader_of(
        stock.RandomTranslate(side // 8), stock.RandomHorizontalFlip(), stock.Cutout(side // 2)
    )
    compare("PadCrop and Cutout / FFCV's own", ours.__iter__, theirs.__iter__, 3)


def as_transforms(images: np.ndarray) -> None:
    pictures = [Image.fromarray(image) for image in images]
    tensors = [torch.from_numpy(image).permute(2, 0, 1).contiguous() for image in images]
    bilinear, config = {"interpolation": v2.InterpolationMode.BILINEAR}, "rand-m9-mstd0.5-inc1"
    timms = rand_augment_transform(config, {"interpolation": Image.Resampling.BILINEAR})
    rand_augment, trivial = sra_ffcv.torchvision_rand_augment, sra_ffcv.torchvision_trivial_augment_wide
    for title, inputs, policy, theirs in [
        (
            "Pillow, bilinear / torchvision RandAugment",
            pictures,
            rand_augment(**bilinear),
            v2.RandAugment(**bilinear),
        ),
        ("Pillow, nearest / torchvision RandAugment", pictures, rand_augment(), v2.RandAugment()),
        ("tensor, nearest / torchvision RandAugment", tensors, rand_augment(), v2.RandAugment()),
        ("Pillow / torchvision TrivialAugmentWide", pictures, trivial(), v2.TrivialAugmentWide()),
        (f"Pillow, bilinear / timm {config}", pictures, sra_ffcv.timm_policy(config), timms),
    ]:
        sides = {side: functools.partial(each, side, inputs) for side in (Transform(policy), theirs)}
        row(f"{images.shape[1]} px, {title}", *interleaved(sides, 11, CLOCK).values(), len(images))


def each(transform, inputs: list) -> None:
    for image in inputs:
        transform(image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photographs")
    photos = parser.parse_args().photos
    torch.set_num_threads(1)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(machine("ffcv", "torchvision", "timm", "pillow"))
    print(f"{'microseconds per image':<56}{'ours':>9}{'peer':>9}")
    with tempfile.TemporaryDirectory() as folder:
        for side, count, rounds in (224, 60, 15), (32, 200, 61):
            images = load_photos(photos, side, side, BATCH if side > 32 else count * BATCH)
            in_a_stock_loader(images, count, rounds, Path(folder) / f"{side}.beton")
            as_transforms(images[:BATCH])


if __name__ == "__main__":
    main()
