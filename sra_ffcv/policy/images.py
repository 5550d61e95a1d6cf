"""Checks of what callers pass, since the kernels check nothing."""

from typing import Any

import numpy as np

from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.kernels.geometry import MAX_SIDE

Colour = int | tuple[int, int, int]


def source_and_target(images: Any, out: np.ndarray | None, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A batch of `count` images and room for the results, both contiguous and apart in memory."""
    images = np.asarray(images)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3:
        raise InputError(
            f"images must be uint8 of shape [N, H, W, 3], not {images.dtype} of {list(images.shape)}"
        )
    if not (0 < images.shape[1] <= MAX_SIDE and 0 < images.shape[2] <= MAX_SIDE):
        raise InputError(f"an image's sides must be 1 to {MAX_SIDE:,} pixels, not {list(images.shape[1:3])}")
    if len(images) != count:
        raise InputError(f"there are {len(images)} images, but operators or indices for {count}")
    if out is None:
        return np.ascontiguousarray(images), np.empty(images.shape, np.uint8)
    if not (
        isinstance(out, np.ndarray)
        and out.dtype == np.uint8
        and out.shape == images.shape
        and out.flags.carray
    ):
        raise InputError(f"out must be a writable, C-contiguous uint8 array of shape {list(images.shape)}")
    return images.copy() if np.may_share_memory(images, out) else np.ascontiguousarray(images), out


def rgb(fill: Any) -> tuple[int, int, int]:
    """A grey level or an RGB colour, as three ints."""
    given = fill if isinstance(fill, (tuple, list, np.ndarray)) else (fill,)
    channels = [whole_number("fill", channel, least=0) for channel in given]
    if len(channels) not in (1, 3) or max(channels) > 255:
        raise InputError(f"fill must be one or three numbers from 0 to 255, not {fill!r}")
    return channels[0], channels[len(channels) // 2], channels[-1]
