"""Random draws as pure functions of (seed, stream, epoch, sample, copy).

Each sample gets a 64-bit key, and each draw for it has a numbered slot. No generator has state, so threads,
ranks, prefetching and resuming change no pixel.
"""

import functools
import hashlib
import math
from typing import Any

import numpy as np
from numba import uint64

from sra_ffcv.errors import whole_number
from sra_ffcv.kernels.jit import entry, helper

_GOLDEN = 0x9E3779B97F4A7C15


@helper
def _scramble(key: Any, number: Any) -> Any:
    """Output `number` of the SplitMix64 sequence that starts at `key`."""
    bits = uint64(key) + (uint64(number) + uint64(1)) * uint64(_GOLDEN)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@helper
def uniform(key: Any, slot: int) -> float:
    """A number in [0, 1)."""
    return float(_scramble(key, slot) >> uint64(11)) * 2.0**-53


@helper
def normal(key: Any, slot: int) -> float:
    """A standard normal number, made from this slot and the next."""
    return math.sqrt(-2 * math.log(1 - uniform(key, slot))) * math.cos(2 * math.pi * uniform(key, slot + 1))


@entry
def whole_numbers(keys: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """For each key, one number below each of the int64 `bounds`."""
    numbers = np.empty((len(keys), len(bounds)), np.int64)
    for sample, key in enumerate(keys):
        for slot, bound in enumerate(bounds):
            numbers[sample, slot] = int(uniform(key, slot) * bound)
    return numbers


@entry
def _keys(base: int, indices: np.ndarray, copies: np.ndarray) -> np.ndarray:
    keys = np.empty(len(indices), np.uint64)
    for at in range(len(indices)):
        keys[at] = _scramble(_scramble(base, indices[at]), copies[at])
    return keys


@functools.lru_cache(maxsize=256)
def _base_key(seed: int, stream: str, epoch: int) -> int:
    digest = hashlib.blake2b(f"{seed} {epoch} {stream}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def sample_keys(seed: int, stream: str, epoch: int, indices: Any, copies: Any = None) -> np.ndarray:
    """A uint64 key for each sample of a batch. By default, an index that repeats is a new copy each time."""
    copies = copy_numbers(indices) if copies is None else copies
    indices, copies = np.asarray(indices).astype(np.int64), np.asarray(copies).astype(np.int64)
    return _keys(_base_key(seed, stream, epoch), indices, copies)


def copy_numbers(indices: Any) -> np.ndarray:
    """How many times each index has already occurred."""
    indices = np.asarray(indices)
    order = indices.argsort(kind="stable")
    ordered, numbers = indices[order], np.zeros(len(indices), np.int64)
    if (ordered[1:] == ordered[:-1]).any():
        numbers[order] = np.arange(len(indices)) - ordered.searchsorted(ordered)
    return numbers


@entry
def further_copies(indices: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """`copy_numbers` of checked int64 indices, counted on from each sample's int32 in `seen`."""
    numbers = np.empty(len(indices), np.int64)
    for at, index in enumerate(indices):
        numbers[at] = seen[index]
        seen[index] += 1
    return numbers


def chosen_seed(seed: int | None) -> int:
    """`seed`, checked. Without one, NumPy's global generator picks it, as it picks FFCV's."""
    return int(np.random.randint(2**62)) if seed is None else whole_number("seed", seed, least=0)
