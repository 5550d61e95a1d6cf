"""What the training and validation loaders share."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from sra_ffcv.beton.reader import Beton
from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.loading.device import Transfer, normalisation
from sra_ffcv.loading.ranks import Ranks
from sra_ffcv.loading.recycler import Recycler

Data = str | os.PathLike | Beton
SMALL_SIDE = 64  # Data sets up to this size, such as CIFAR, are used at their stored size.


class BetonLoader:
    """`small` tells whether all images are small squares, stored at the resolution asked for."""

    def __init__(
        self,
        data: Data,
        indices: Any,
        batch_size: int,
        resolution: int | None,
        mean: Sequence[float],
        std: Sequence[float],
        threads: int | None,
        distributed: bool,
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size)
        self.threads = None if threads is None else whole_number("threads", threads)
        self._normalisation = normalisation(mean, std)
        if not isinstance(data, Data):
            raise InputError(f"data must be the path of a beton, not a {type(data).__name__}")
        self.beton = beton = data if isinstance(data, Beton) else Beton(data)
        self.indices = _checked_indices(indices, len(beton))
        self.num_samples = len(self.indices)
        side = int(beton.images["width"][0])
        small = side <= SMALL_SIDE and all((beton.images[name] == side).all() for name in ("width", "height"))
        if resolution is None:
            resolution = side if small else 224
        self.resolution = whole_number("resolution", resolution)
        self.small = small and self.resolution == side
        if beton.max_side and self.resolution > beton.max_side:
            raise InputError(
                f"{beton.path} holds images shrunk to {beton.max_side} px, too small for a resolution of "
                f"{self.resolution}. Convert again with --max-side {2 * self.resolution}"
            )
        self._distributed, self._host = distributed, Recycler()
        self._iteration = contextlib.ExitStack()

    @property
    def _ranks(self) -> Ranks:
        return Ranks.now(self._distributed)

    @property
    def world_size(self) -> int:
        """How many ranks share the samples."""
        return self._ranks.size

    def _transfer(self, device: torch.device, dtype: torch.dtype) -> Transfer:
        return Transfer(device, dtype, self.resolution, self._normalisation, self._host)

    def _begin(self) -> contextlib.ExitStack:
        """End the iteration before, and return what holds this one's thread and hooks."""
        self.close()
        self._iteration = contextlib.ExitStack()
        return self._iteration

    def close(self) -> None:
        """Stop prefetching, as leaving a `for` loop does. The loader stays usable."""
        self._iteration.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked_indices(indices: Any, stored: int) -> np.ndarray:
    if indices is None:
        return np.arange(stored)
    indices = np.asarray(indices)
    if indices.ndim != 1 or not len(indices) or indices.dtype.kind not in "iu":
        raise InputError(
            f"indices must list one or more sample numbers, not {indices.dtype} of shape {indices.shape}"
        )
    if len(outside := indices[(indices < 0) | (indices >= stored)]):
        raise InputError(f"index {outside[0]} is outside the beton's {stored:,} samples")
    indices = indices.astype(np.int64)
    if (counts := np.bincount(indices)).max() > 1:
        raise InputError(f"index {counts.argmax()} is given more than once")
    return indices
