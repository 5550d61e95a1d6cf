"""The time and memory to open a beton with as many samples as ImageNet: python benchmarks/large_beton.py"""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from timing import machine

import sra_ffcv

CLASSES = 1000


def write(path: Path, count: int) -> Path:
    """Random images of 4 x 4."""
    images = np.random.default_rng(0).integers(256, size=(CLASSES, 4, 4, 3), dtype=np.uint8)
    samples = list(itertools.islice(itertools.cycle(zip(images, range(CLASSES), strict=True)), count))
    sra_ffcv.write_beton(path, samples, workers=1)
    return path


def measure(small: Path, large: Path, order: str) -> list[float]:
    """Runs in a fresh process. The small file loads the libraries and kernels, which any file needs."""
    import torch

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, CLASSES))
    kept = []
    for path in small, large:
        before, began = psutil.Process().memory_info().rss, time.perf_counter()
        training = sra_ffcv.DualLoader(path, model, order=order)
        opened = time.perf_counter() - began
        next(batches := iter(training))
        started = time.perf_counter() - began
        next(batches)
        next(validation := iter(sra_ffcv.ValidationLoader(path)))
        kept += batches, validation
    held, peak = psutil.Process().memory_info().rss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return [opened, started, (held - before) / 1e6, (peak - before) / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_281_167)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            write(Path(folder, "small.beton"), 2000),
            write(Path(folder, "large.beton"), args.samples),
        )
        print(f"{machine('torch')}\n{args.samples:,} samples, in a DualLoader and a ValidationLoader")
        print(f"{'order':<8}{'opened, s':>11}{'first batch, s':>16}{'held, MB':>10}{'peak, MB':>10}")
        for order in "random", "pages":
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                opened, started, held, peak = process.submit(measure, small, large, order).result()
            print(f"{order:<8}{opened:11.2f}{started:16.2f}{held:10.0f}{peak:10.0f}")


if __name__ == "__main__":
    main()
