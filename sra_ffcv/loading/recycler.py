"""Host memory for batches. In fresh memory, page faults cost more than decoding and augmenting."""

import collections
import contextlib
import math
import weakref
from collections.abc import Sequence

import numpy as np
import torch

_SPARE = 4


class Recycler:
    """Like `torch.empty`, but it uses a block again once the last tensor or array on it is gone."""

    def __init__(self) -> None:
        self._free: dict[torch.dtype, collections.deque[np.ndarray]] = {}

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        free = self._free.setdefault(dtype, collections.deque(maxlen=_SPARE))
        size = math.prod(shape) * dtype.itemsize
        block = np.empty(0, np.uint8)
        with contextlib.suppress(IndexError):  # Two threads ask, so looking first would be no safer.
            block = free.pop()
        if len(block) < size:
            block = torch.empty(size, dtype=torch.uint8, device="cpu").numpy()
        lent = block[:size]  # The tensor's storage holds this very object.
        weakref.finalize(lent, free.append, block)
        return torch.from_numpy(lent).view(dtype).view(*shape)
