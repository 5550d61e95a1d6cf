"""Start-up, and time and memory for ten times the input: python benchmarks/scaling.py PHOTOS

Memory is the rise of the resident peak, which includes the mapped pages of a beton.
"""

import argparse
import contextlib
import ctypes
import functools
import gc
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from convert import linked_folders
from ffcv import Loader
from PIL import Image
from timing import interleaved, load_photos, machine, photo_paths

import sra_ffcv
from sra_ffcv.cli import main as command_line

FEW = 500
FIRST_USE = """
import sys, ffcv
from sra_ffcv import CenterCropDecoder, RandAugment, RandomResizedCropDecoder
for image in [RandomResizedCropDecoder(224), RandAugment()], [CenterCropDecoder(224)]:
    list(ffcv.Loader(sys.argv[1], 8, indices=range(8), pipelines={"image": image}))
"""


def command(line: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        command_line(line.split())


def interfaces(photos: Path, count: int) -> dict[str, Callable[[], object]]:
    """Each one's work on `count` images. Later ones read what earlier ones wrote."""
    source, data, run = linked_folders(photo_paths(photos), count, Path(f"{count}")), f"d{count}", f"r{count}"
    beton, images = f"{data}/train.beton", load_photos(photos, 224, 224, count)
    layers = np.arange(2 * count).reshape(-1, 2) % 14, np.full((count, 2), 0.5)
    transform = sra_ffcv.Transform(sra_ffcv.Policy())
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 1000))

    @functools.cache
    def stock_loader() -> Loader:
        image = [sra_ffcv.RandomResizedCropDecoder(224), sra_ffcv.RandAugment()]
        return Loader(beton, 64, pipelines={"image": image})

    def train() -> None:
        shutil.rmtree(run, ignore_errors=True)
        command(f"train demo --data {data} --out {run} --epochs 1")

    return {
        "convert": lambda: command(f"convert {source} {data} --overwrite"),
        "inspect --check": lambda: command(f"inspect {data} --check"),
        "apply_operators": lambda: sra_ffcv.apply_operators(images, *layers),
        "Transform": lambda: sum(1 for image in images if transform(Image.fromarray(image))),
        "FFCV operations": lambda: sum(1 for _ in stock_loader()),
        "DualLoader": lambda: sum(1 for _ in sra_ffcv.DualLoader(beton, model, 64)),
        "ValidationLoader": lambda: sum(1 for _ in sra_ffcv.ValidationLoader(beton, batch_size=64)),
        "train": train,
        "evaluate": lambda: command(f"evaluate {run} --data {beton}"),
        "report": lambda: command(f"report {run} --features 100"),
        "preview": lambda: command(f"preview {run} --overwrite"),
    }


def resident(kind: str) -> float:
    return int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def added_memory(work: Callable[[], object]) -> float:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident("VmRSS")
    work()
    return resident("VmHWM") - before


def start_up(beton: str) -> None:
    cold = os.environ | {"NUMBA_CACHE_DIR": str(Path("cache").absolute())}
    for title, arguments in [
        ("sra-ffcv --help", ["-m", "sra_ffcv", "--help"]),
        ("sra-ffcv train --help", ["-m", "sra_ffcv", "train", "--help"]),
        ("import ffcv", ["-c", "import ffcv"]),
        ("that, and both decoders and 14 operators, first ever", ["-c", FIRST_USE, beton]),
        ("the same again", ["-c", FIRST_USE, beton]),
    ]:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], env=cold, capture_output=True, check=True)
        print(f"{title:<56}{time.perf_counter() - began:7.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    photos = parser.parse_args().photos.absolute()
    print(f"{machine('ffcv', 'torch')}\n{f'{FEW} and {10 * FEW} images':<22}{'seconds':>20}{'MiB':>20}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        few, many = interfaces(photos, FEW), interfaces(photos, 10 * FEW)
        for name in few:
            short, long = interleaved({"few": few[name], "many": many[name]}, 3).values()
            memory = "".join(f"{added_memory(work[name]):7.0f}" for work in (few, many))
            print(f"{name:<22}{short:9.2f}{long:7.2f}{long / short:6.1f}x    {memory}", flush=True)
        start_up(f"d{FEW}/train.beton")


if __name__ == "__main__":
    main()
