"""The MIS buffer: each sample's magnitude instructor score, in memory that processes share."""

import ctypes
import mmap
import os
import secrets
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.policy.draws import copy_numbers

_CLOSE_ON_EXEC = 1


class MISBuffer:
    """One float32 score in [0, 1] for each sample, or for each of its copies. NaN marks one not yet scored.

    `buffer[indices] = scores` takes arrays or tensors, on any device. An index that repeats fills that
    sample's copies in order. The memory is an anonymous file, so not even a kill leaves anything behind. A
    pickle names it, and opens in any process of this user on this machine while the pickled buffer lives.
    """

    def __init__(self, num_samples: int, copies: int = 1) -> None:
        shape = whole_number("num_samples", num_samples), whole_number("copies", copies)
        name = f"sra-ffcv-mis-{secrets.token_hex(8)}"
        # conda's Python is built without os.memfd_create.
        if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)) < 0:
            raise OSError(ctypes.get_errno(), f"no shared memory: {os.strerror(ctypes.get_errno())}")
        os.ftruncate(descriptor, 4 * shape[0] * shape[1])
        self._map(descriptor, name, shape)
        self.scores[:] = np.nan

    def _map(self, descriptor: int, name: str, shape: tuple[int, int]) -> None:
        weakref.finalize(self, os.close, descriptor)
        self._descriptor, self.name = descriptor, name
        self.scores: np.ndarray = np.ndarray(shape, np.float32, mmap.mmap(descriptor, 0))
        self.copies = shape[1]

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"MISBuffer({len(self)}, copies={self.copies})"

    def __getitem__(self, indices: Any) -> np.ndarray:
        return self.scores[self._slots(indices)]

    def __setitem__(self, indices: Any, scores: Any) -> None:
        slots, scores = self._slots(indices), _to_numpy(scores).astype(np.float32)
        if scores.ndim and scores.shape != slots[0].shape:
            raise InputError(f"{slots[0].size} indices were given scores of shape {scores.shape}")
        if len(wrong := scores[~((scores >= 0) & (scores <= 1))]):
            raise InputError(f"a score must be a finite number from 0 to 1, not {wrong[0]}")
        self.scores[slots] = scores

    def read(self, indices: Any, copies: Any = None) -> np.ndarray:
        """Like `buffer[indices]`, for given copy numbers. Numbers past the last copy wrap around."""
        return self.scores[self._slots(indices, copies)]

    def _slots(self, indices: Any, copies: Any = None) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(indices, slice):
            indices = np.arange(*indices.indices(len(self)))
        indices = _to_numpy(indices)
        if indices.size and indices.dtype.kind not in "iu":
            raise InputError(f"sample indices must be whole numbers, not {indices.dtype}")
        if len(outside := indices[(indices < 0) | (indices >= len(self))]):
            raise InputError(f"sample {outside[0]} is outside a MISBuffer of {len(self):,} samples")
        copies = copy_numbers(indices.ravel()).reshape(indices.shape) if copies is None else copies
        return indices.astype(np.int64), np.asarray(copies) % self.copies

    def __getstate__(self) -> tuple[str, str, tuple[int, ...]]:
        return f"/proc/{os.getpid()}/fd/{self._descriptor}", self.name, self.scores.shape

    def __setstate__(self, state: tuple[str, str, tuple[int, int]]) -> None:
        path, name, shape = state
        # Process and descriptor numbers are reused, so the name has to match too.
        if not Path(path).is_symlink() or name not in Path(path).readlink().name:
            raise InputError(
                "this MISBuffer no longer exists, or is on another machine. To store one, save its .scores"
            )
        self._map(os.open(path, os.O_RDWR), name, shape)


def _to_numpy(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # A tensor. NumPy has no bfloat16.
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)
