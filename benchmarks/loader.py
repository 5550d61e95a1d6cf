"""File to augmented batch, beside stock FFCV and torchvision: python benchmarks/loader.py PHOTOS

PHOTOS is a folder of class folders. Both betons hold JPEGs of quality 90 and at most 500 px. Stock FFCV only
crops and flips; the others also apply two operators.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import ffcv
import numpy as np
import torch
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder
from ffcv.transforms import RandomHorizontalFlip, ToTensor
from timing import machine, steady
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from sra_ffcv import CenterCropDecoder, RandAugment, RandomResizedCropDecoder, write_beton
from sra_ffcv.kernels.jit import target

BATCH = 64
EPOCH = 18 * BATCH
ROUNDS = 15

FIRST_BATCH = """
import sys, time, ffcv, torch
from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
from ffcv.transforms import RandomHorizontalFlip, ToTensor
from sra_ffcv import DualLoader, RandAugment, RandomResizedCropDecoder
def in_ffcv(*image):
    return ffcv.Loader(sys.argv[1], 64, 1, pipelines=dict(image=[*image, ToTensor()]), indices=range(64))
began = time.perf_counter()
next(batches := iter({loader}))
print(time.perf_counter() - began)
"""
FIRST_BATCH_OF = {
    "stock FFCV": "in_ffcv(RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip())",
    "sra-ffcv in FFCV's loader": "in_ffcv(RandomResizedCropDecoder(224, flip=True), RandAugment())",
    "DualLoader": "DualLoader(sys.argv[1], torch.nn.Flatten(), 64)",
}


def write_stock(path: Path, photos: Path) -> None:
    image = RGBImageField(write_mode="jpg", max_resolution=500, jpeg_quality=90)
    writer = ffcv.DatasetWriter(str(path), {"image": image, "label": IntField()}, num_workers=1)
    with contextlib.redirect_stderr(io.StringIO()):
        writer.from_indexed_dataset(ImageFolder(photos))


def in_ffcv(beton: Path, *operations: object, workers: int = 1) -> Iterable:
    indices = np.arange(EPOCH) % int(ffcv.reader.Reader(str(beton)).num_samples)
    pipelines = {"image": [*operations, ToTensor()]}
    return ffcv.Loader(str(beton), BATCH, num_workers=workers, indices=indices, pipelines=pipelines)


def in_torchvision(photos: Path, *transforms: object) -> Iterable:
    dataset = ImageFolder(photos, v2.Compose([*transforms, v2.PILToTensor()]))
    return torch.utils.data.DataLoader(dataset, BATCH, sampler=np.arange(3 * BATCH) % len(dataset))


def ours(beton: Path, size: int, workers: int = 1) -> Iterable:
    return in_ffcv(
        beton, RandomResizedCropDecoder(size, flip=True), RandAugment(2, "uniform"), workers=workers
    )


def stock(beton: Path, size: int) -> Iterable:
    return in_ffcv(beton, RandomResizedCropRGBImageDecoder((size, size)), RandomHorizontalFlip())


def compare(title: str, runs: dict[str, Iterable], clock: Callable[[], float]) -> None:
    """Print each run's time per image, and how many times faster it is than the first."""
    torch.set_num_threads(1)
    rounds = [[steady(loader, clock, len(loader) // 6) for loader in runs.values()] for _ in range(ROUNDS)]
    each = dict(zip(runs, np.median(rounds, axis=0) / BATCH * 1e6, strict=True))
    print(f"\n{title:<52}{'µs/image':>9}{'speed':>8}")
    for name, value in each.items():
        print(f"  {name:<50}{value:9.0f}{next(iter(each.values())) / value:7.2f}x", flush=True)


def headline(photos: Path, folder: Path, clock: Callable[[], float]) -> None:
    own, theirs = folder / "ours.beton", folder / "stock.beton"
    crop = v2.RandomResizedCrop(224, interpolation=v2.InterpolationMode.BICUBIC)
    runs = {
        "stock FFCV, no operators": stock(theirs, 224),
        "sra-ffcv": ours(own, 224),
        "sra-ffcv, no operators": in_ffcv(own, RandomResizedCropDecoder(224, flip=True)),
        "sra-ffcv on stock FFCV's beton": ours(theirs, 224),
        "torchvision DataLoader on the original files": in_torchvision(
            photos, crop, v2.RandomHorizontalFlip(), v2.RandAugment(2)
        ),
    }
    compare("Training at 224 px, one core", runs, clock)
    compare("A second core", {"one thread": runs["sra-ffcv"], "two": ours(own, 224, 2)}, time.perf_counter)
    print("\nFrom building the loader to its first batch, in a new process")
    for name, loader in FIRST_BATCH_OF.items():
        launch = [sys.executable, "-c", FIRST_BATCH.format(loader=loader), own]
        print(f"  {name:<50}{np.median([float(subprocess.check_output(launch)) for _ in range(3)]):7.2f} s")
    sizes = [ffcv.reader.Reader(str(beton)).alloc_table["size"].sum() for beton in (own, theirs)]
    print(f"Stored images: {sizes[0] / sizes[1]:.3f} times the bytes of stock FFCV's")


def validation(photos: Path, folder: Path, clock: Callable[[], float]) -> None:
    write_beton(folder / "original.beton", files(photos), storage="original", progress=False)
    runs = {
        "stock FFCV": in_ffcv(folder / "stock.beton", CenterCropRGBImageDecoder((224, 224), 224 / 256)),
        "sra-ffcv on stock FFCV's beton": in_ffcv(folder / "stock.beton", CenterCropDecoder(224)),
        "sra-ffcv on the original bytes": in_ffcv(folder / "original.beton", CenterCropDecoder(224)),
        "torchvision DataLoader on the original files": in_torchvision(
            photos, v2.Resize(256), v2.CenterCrop(224)
        ),
    }
    compare("Validation at 224 px, one core", runs, clock)


def files(photos: Path) -> list[tuple[str, int]]:
    return ImageFolder(photos).samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", help="time these resolutions instead")
    parser.add_argument("--validation", action="store_true", help="time centre crops instead")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    print(f"{machine('ffcv', 'torchvision', 'pillow')}, compiled for {target()[1]}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_stock(folder / "stock.beton", options.photos)
        write_beton(folder / "ours.beton", files(options.photos), storage="jpeg", progress=False)
        for size in options.sizes or ():
            runs = {
                "stock FFCV, no operators": stock(folder / "stock.beton", size),
                "sra-ffcv": ours(folder / "ours.beton", size),
            }
            compare(f"Training at {size} px, one core", runs, clock)
        if options.validation:
            validation(options.photos, folder, clock)
        elif not options.sizes:
            headline(options.photos, folder, clock)


if __name__ == "__main__":
    main()
