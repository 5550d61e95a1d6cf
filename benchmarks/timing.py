"""What the benchmarks share. Absolute times drift on shared machines, so peers take turns within one run."""

import importlib.metadata
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


def interleaved(
    candidates: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each candidate's median seconds, after one run to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(rounds + 1):
        for name, candidate in candidates.items():
            start = clock()
            candidate()
            seconds[name].append(clock() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def steady(batches: Iterable[object], clock: Callable[[], float], skipped: int = 6) -> float:
    """Seconds per batch, without the ends of the epoch: FFCV allocates its buffers again at each start."""
    times = [clock() for _ in batches]
    middle = times[skipped : len(times) - skipped]
    return (middle[-1] - middle[0]) / (len(middle) - 1)


def photo_paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))


def load_photos(folder: Path, height: int, width: int, count: int = 250) -> np.ndarray:
    """`count` centre crops, repeating the folder's pictures if it has fewer."""
    photos = [
        ImageOps.fit(Image.open(path).convert("RGB"), (width, height)) for path in photo_paths(folder)[:count]
    ]
    return np.stack(photos)[np.arange(count) % len(photos)]


def machine(*packages: str) -> str:
    """The hardware and versions that a figure comes with."""
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"{package} {importlib.metadata.version(package)}" for package in ("numba", *packages)]
    return ", ".join(
        [name[1] if name else platform.machine(), f"Python {platform.python_version()}", *versions]
    )
