"""How many cores one GPU needs, estimated without a GPU: python benchmarks/cores_per_gpu.py PHOTOS

The loader is real. The model sleeps as long as a GPU of a given speed would work, and scoring an image takes
a third as long as training on it. The copy to the GPU and the launching of its kernels are left out.
"""

import argparse
import contextlib
import functools
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import torch
from repeated_photos import write_repeated
from timing import machine

from sra_ffcv import DualLoader
from sra_ffcv.loading.device import Transfer
from sra_ffcv.loading.dual import Batch
from sra_ffcv.training.bench import compare, from_loader
from sra_ffcv.training.ranks import Ranks

SCORING_SHARE = 1 / 3
BUSY = 0.97


class SleepingModel(torch.nn.Module):
    """Like a GPU, it queues work without holding up the host. `rate` is its images per second with SRA."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.per_image, self.free_at = 1 / rate / (1 + SCORING_SHARE / 2), 0.0

    def queue(self, seconds: float) -> None:
        self.free_at = max(self.free_at, time.perf_counter()) + seconds

    def forward(self, images: torch.Tensor) -> None:
        self.queue(len(images) * self.per_image * SCORING_SHARE)

    def score(self, _: None, labels: torch.Tensor) -> torch.Tensor:
        time.sleep(max(0, self.free_at - time.perf_counter()))
        return torch.rand(len(labels))

    def step(self, images: torch.Tensor, _: torch.Tensor, batch: Batch) -> None:
        self.queue(len(images) * self.per_image)


def as_on_a_gpu() -> contextlib.AbstractContextManager:
    """There the host does not normalise."""
    return mock.patch.object(Transfer, "receive", lambda _, upload: (upload.images, upload.labels))


def use_cores(cores: list[int]) -> None:
    for thread in psutil.Process().threads():
        with contextlib.suppress(ProcessLookupError):  # It has just ended.
            os.sched_setaffinity(thread.id, cores)


def measure(args: argparse.Namespace, beton: Path, cores: int, rate: float) -> tuple[float, float, float]:
    """The share of the time that the GPU is busy, and the two waits."""
    model = SleepingModel(rate)
    loader = DualLoader(beton, model, args.batch_size, args.resolution, score=model.score, threads=cores)
    loop = functools.partial(from_loader, loader, model.step)
    timing = compare({"sra": loop}, Ranks(torch.device("cpu")), args.seconds, 1)["sra"]
    return timing.images_per_second / rate, timing.data_wait, timing.refinement_wait


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photographs, which are repeated as needed")
    parser.add_argument(
        "--rates", type=float, nargs="+", default=[500, 1000, 2000, 4000], help="GPUs' images/s"
    )
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--resolution", type=int)
    parser.add_argument("--seconds", type=float, default=3, help="of one timing")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, as_on_a_gpu():
        write_repeated(args.photos, Path(folder), 60 * args.batch_size)
        sweep(args, Path(folder, "train.beton"))


def sweep(args: argparse.Namespace, beton: Path) -> None:
    own, enough = sorted(os.sched_getaffinity(0)), []
    print(machine("torch"))
    print(f"{'cores':>5}{'GPU images/s':>14}{'GPU busy':>10}{'data wait':>11}{'refinement wait':>17}")
    for cores in 2 ** np.arange(len(own).bit_length()):
        use_cores(own[:cores])
        for rate in args.rates:
            busy, data_wait, refinement_wait = measure(args, beton, cores, rate)
            print(f"{cores:5}{rate:14,.0f}{busy:10.1%}{data_wait:11.1%}{refinement_wait:17.1%}", flush=True)
            if busy >= BUSY:
                enough.append(rate / cores)
    if enough:
        print(f"For a GPU that is {BUSY:.0%} busy, allow a core for each {max(enough):,.0f} images/s.")
    else:
        print(f"None of these kept the GPU {BUSY:.0%} busy. Try lower --rates.")


if __name__ == "__main__":
    main()
