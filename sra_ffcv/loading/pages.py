"""Reading a beton that does not fit in memory."""

import os
from pathlib import Path

import numpy as np
import psutil

from sra_ffcv.beton.container import PAGE_SIZE
from sra_ffcv.beton.reader import Beton
from sra_ffcv.loading.plan import WINDOW_PAGES

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # By controller, in cgroup v2 and v1.
_REQUEST = 128 << 10  # Linux cuts a longer request down to the device's read-ahead size.


def page_size(beton: Beton) -> int:
    """One huge image gives a beton huge pages, and a window of those would not fit in memory either."""
    return min(int(beton.reader.page_size), PAGE_SIZE)


def page_numbers(beton: Beton) -> np.ndarray:
    return (beton.images["data_ptr"] // page_size(beton)).astype(np.int32)


def fits_in_memory(beton: Beton, samples: np.ndarray) -> bool:
    return int(beton.sizes[samples].sum()) < 0.8 * memory_limit()


def memory_limit() -> int:
    """The machine's memory, or less under SLURM or in a container, whose limit counts cached files too."""
    files = (
        CGROUPS / controller / folder / _LIMIT_FILES[controller]
        for _, controller, group in (line.split(":", 2) for line in MEMBERSHIP.read_text().splitlines())
        if controller in _LIMIT_FILES
        for folder in (Path(group[1:]), *Path(group[1:]).parents)
    )
    limits = [file.read_text().strip() for file in files if file.is_file()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


class ReadAhead:
    """Has the kernel read a rank's pages one window before they are needed, at an even pace."""

    def __init__(self, beton: Beton, descriptor: int, samples: np.ndarray) -> None:
        pages, first_use = np.unique(page_numbers(beton)[samples], return_index=True)
        self._pages = pages[first_use.argsort()].tolist()
        self._descriptor, self._page_size = descriptor, page_size(beton)
        self._samples, self._seen, self._requested = len(samples), 0, 0

    def advance(self, samples: int) -> None:
        self._seen += samples
        wanted = len(self._pages) * self._seen // self._samples + WINDOW_PAGES
        for page in self._pages[self._requested : wanted]:
            for offset in range(page * self._page_size, (page + 1) * self._page_size, _REQUEST):
                os.posix_fadvise(self._descriptor, offset, _REQUEST, os.POSIX_FADV_WILLNEED)
        self._requested = wanted
