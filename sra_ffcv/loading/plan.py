"""Which samples each rank sees in each update of an epoch."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sra_ffcv.errors import InputError
from sra_ffcv.policy.draws import sample_keys

PHASES = ("explore", "refine")
WINDOW_PAGES = 256  # A rank shuffles within this many pages at once: 2 GiB of 8 MiB pages.
SMALLEST_TAIL = 16


class Leg(NamedTuple):
    """Part of an epoch that one layout runs. It begins when `start` samples have been seen."""

    ranks: int
    update_size: int
    start: int


@dataclasses.dataclass(frozen=True)
class Update:
    """One weight update. It covers `size` places of the epoch's order, of which `pieces` are this rank's."""

    number: int
    start: int
    size: int
    pieces: list[np.ndarray]

    @property
    def phase(self) -> str:
        return PHASES[self.number % 2]


def even_parts(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


def update_sizes(samples: int, update_size: int, ranks: int) -> list[int]:
    """Cut an epoch into double batches, and those into halves. Nothing is dropped or repeated."""
    if samples < ranks:
        raise InputError(f"there are fewer samples ({samples}) than ranks ({ranks})")
    if update_size < ranks:
        raise InputError(f"an update of {update_size} samples cannot be shared among {ranks} ranks")
    doubles, tail = divmod(samples, 2 * update_size)
    sizes = [update_size] * (2 * doubles)
    if not tail:
        return sizes
    if not doubles:
        return even_parts(tail, 2 if tail >= 2 * ranks else 1)
    enough = ranks * min(2, update_size // ranks)  # BatchNorm cannot train on one sample.
    # The second bound ignores the ranks, so that one process and several make the same updates.
    if tail // 2 >= max(enough, min(SMALLEST_TAIL, update_size // 2)):
        return sizes + even_parts(tail, 2)
    last = 2 * update_size + tail
    return sizes[:-2] + even_parts(last, 4 if last // 4 >= enough else 2)


def piece_count(size: int, leg: Leg, batch_size: int) -> int:
    """How many batches an update takes. All ranks take as many, since DDP pairs their passes."""
    needed = -(-min(size, leg.update_size) // (leg.ranks * batch_size))
    return max(1, min(needed, size // leg.ranks // min(2, batch_size)))


def bounds(samples: int, leg: Leg) -> tuple[int, list[int]]:
    """The number of a leg's first update, and the places in the order where its updates begin and end."""
    ends = np.cumsum(update_sizes(samples, leg.update_size, leg.ranks))
    if samples - leg.start < leg.ranks:
        raise InputError(
            f"the saved epoch has {samples - leg.start} samples left, too few for {leg.ranks} ranks: "
            "finish it with fewer"
        )
    # After a change of layout the start can lie inside an update. A sliver of one joins the next.
    sliver = 0 if leg.start == 0 or leg.start in ends else 2 * leg.ranks
    first = min(int(np.searchsorted(ends, leg.start + sliver, side="right")), len(ends) - 1)
    return first, [leg.start, *ends[first:].tolist()]


def updates(order: np.ndarray, leg: Leg, done: int, rank: int, batch_size: int) -> list[Update]:
    """The updates of a leg that come after the first `done` samples."""
    first, edges = bounds(len(order), leg)
    planned = []
    for number, (start, end) in enumerate(itertools.pairwise(edges), first):
        if start >= done:
            parts = even_parts(end - start, leg.ranks)
            own = order[start + sum(parts[:rank]) :][: parts[rank]]
            pieces = np.array_split(own, piece_count(end - start, leg, batch_size))
            planned.append(Update(number, start, end - start, pieces))
    return planned


def random_order(samples: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    return samples[_keys(seed, "order", epoch, samples).argsort()]


def page_order(
    samples: np.ndarray, pages: np.ndarray, seed: int, epoch: int, legs: Sequence[Leg]
) -> np.ndarray:
    """An order in which each rank reads its own run of shuffled pages, a window at a time.

    `pages[sample]` is the page that holds a sample. Each leg deals afresh what the legs before it left.
    """
    order = samples.copy()
    for leg in legs:
        rest = order[leg.start :]
        by_page = rest[_keys(seed, "pages", epoch, pages[rest]).argsort(kind="stable")]
        parts = np.array([even_parts(int(size), leg.ranks) for size in np.diff(bounds(len(order), leg)[1])])
        owners = np.tile(np.arange(leg.ranks, dtype=np.int32), len(parts)).repeat(parts.ravel())
        for rank, run in enumerate(np.split(by_page, parts.sum(axis=0).cumsum()[:-1])):
            windows = np.array_split(run, np.count_nonzero(np.diff(pages[run])) // WINDOW_PAGES + 1)
            rest[owners == rank] = np.concatenate([random_order(window, seed, epoch) for window in windows])
    return order


def _keys(seed: int, stream: str, epoch: int, numbers: np.ndarray) -> np.ndarray:
    # Unlike NumPy's generators, keys cannot change with an upgrade in the middle of a run.
    return sample_keys(seed, stream, epoch, numbers, np.zeros(len(numbers), np.int64))
