"""Conversion beside stock FFCV's writer, at equal settings and workers, and how it scales.

    python benchmarks/convert.py PHOTOS [--parquet CIFAR10_FOLDER]

PHOTOS is a folder of class folders. Both writers are timed after their imports, which favours FFCV.
"""

import argparse
import contextlib
import functools
import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet
from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter
from PIL import Image
from timing import interleaved, machine, photo_paths
from torchvision.datasets import ImageFolder

from sra_ffcv.beton.convert import convert
from sra_ffcv.beton.reader import Beton
from sra_ffcv.machine import available_cores

# Prints its own peak memory: the figure that a parent is given includes the parent's.
MEASURED_COMMAND = """
import re, sys
from sra_ffcv.cli import main
main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


class ParquetRows:
    """What a user of stock FFCV would write, with the table already in memory."""

    def __init__(self, path: Path) -> None:
        self.rows = [tuple(row.values()) for row in pyarrow.parquet.read_table(path).to_pylist()]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        image, label = self.rows[index]
        return Image.open(io.BytesIO(image["bytes"])).convert("RGB"), label


def linked_folders(photos: list[Path], count: int, folder: Path) -> Path:
    for index in range(count):
        photo = photos[index % len(photos)]
        link = folder / photo.parent.name / f"{index}{photo.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photo.absolute())
    return folder


def write_stock(path: Path, dataset: object, workers: int, mode: str) -> None:
    image = RGBImageField(write_mode=mode, max_resolution=500, jpeg_quality=90)
    with contextlib.redirect_stderr(io.StringIO()):
        writer = DatasetWriter(str(path), {"image": image, "label": IntField()}, num_workers=workers)
        writer.from_indexed_dataset(dataset)
    for worker in multiprocessing.active_children():
        worker.join()  # Their CPU time counts only once they are joined.


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def compare(args: argparse.Namespace, scratch: Path) -> None:
    source = linked_folders(photo_paths(args.photos), args.images, scratch / "photos")
    ours = functools.partial(convert, overwrite=True, workers=args.workers, progress=False)
    stock = functools.partial(write_stock, workers=args.workers)
    candidates = {
        "stock photos": lambda: stock(scratch / "stock.beton", ImageFolder(source), mode="jpg"),
        "training": lambda: ours(source, scratch / "training"),
        "validation": lambda: ours(source, scratch / "validation", storage="original"),
    }
    cases = [("training", "stock photos", args.images), ("validation", "stock photos", args.images)]
    if args.parquet:
        shard = scratch / "rows.parquet"
        shard.symlink_to(min(args.parquet.rglob("*.parquet")).absolute())
        rows = ParquetRows(shard)
        candidates["stock parquet"] = lambda: stock(scratch / "raw.beton", rows, mode="raw")
        candidates["parquet"] = lambda: ours(shard, scratch / "parquet")
        cases.append(("parquet", "stock parquet", len(rows)))
    seconds = interleaved(candidates, args.rounds, cpu_seconds if args.cpu_time else time.perf_counter)
    print(f"\n{'images per second':20}{'stock FFCV':>12}{'sra-ffcv':>12}{'ratio':>9}")
    for name, peer, count in cases:
        rates = f"{count / seconds[peer]:12,.0f}{count / seconds[name]:12,.0f}"
        print(f"{name:20}{rates}{seconds[peer] / seconds[name]:8.2f}x")
    betons = Beton(scratch / "training/train.beton"), Beton(scratch / "stock.beton")
    stored = betons[0].sizes.sum() / betons[1].sizes.sum()
    on_disk = betons[0].path.stat().st_size / betons[1].path.stat().st_size
    print(f"\nTraining beton over stock FFCV's: {stored:.3f}x in image bytes, {on_disk:.3f}x as a file")


def scale(args: argparse.Namespace, scratch: Path) -> None:
    print(f"\n{'whole command':20}{'seconds':>12}{'peak MiB':>12}")
    for count in (args.images // 2, args.images * 5):
        source = linked_folders(photo_paths(args.photos), count, scratch / f"source-{count}")
        flags = [source, scratch / f"out-{count}", "--quiet", f"--workers={args.workers}"]
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-c", MEASURED_COMMAND, "convert", *flags])
        seconds, peak = time.perf_counter() - start, int(output.split()[-1]) / 1024
        print(f"{f'{count:,} images':20}{seconds:12.1f}{peak:12.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--parquet", type=Path, help="a Hugging Face data set of small images")
    parser.add_argument("--images", type=int, default=2000, help="the photographs are repeated up to this")
    parser.add_argument("--workers", type=int, default=available_cores())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="compare CPU time, on a busy machine")
    args = parser.parse_args()
    # Otherwise each of stock FFCV's workers would import it again.
    multiprocessing.set_start_method("fork", force=True)
    print(f"{machine('ffcv', 'pillow', 'opencv-python')}, {args.workers} workers")
    with tempfile.TemporaryDirectory() as scratch:
        compare(args, Path(scratch))
        scale(args, Path(scratch))


if __name__ == "__main__":
    main()
