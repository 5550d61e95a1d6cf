"""Kernels that copy or paint a rectangle per image. `corners[i]` is its (top, left), and may lie outside."""

from typing import Any

import numpy as np

from sra_ffcv.kernels.jit import entry, helper
from sra_ffcv.kernels.memory import copy
from sra_ffcv.kernels.shuffles import reverse_rgb
from sra_ffcv.kernels.threads import claimed
from sra_ffcv.kernels.vector import load, store, u8


@entry
def cut_out(queue: int, scratch: int, batch: Any, corners: np.ndarray, side: int) -> None:
    """Paint a square with the fill, clipped at the border."""
    images, out, height, width, fill = batch
    row = 3 * width
    for index in claimed(queue):
        target, top, left = out + index * height * row, corners[index, 0], corners[index, 1]
        copy(target, images + index * height * row, height * row)
        start, stop = max(left, 0), min(left + side, width)
        for y in range(max(top, 0), min(top + side, height)):
            copy(target + y * row + 3 * start, fill, 3 * max(stop - start, 0))


@helper
def copy_mirrored(target: int, source: int, size: int) -> None:
    if size < 48:
        for at in range(0, size, 3):
            copy(target + at, source + size - 3 - at, 3)
        return
    for at in range(0, size, 48):
        at = min(at, size - 48)  # The last vector overlaps the one before it.
        store(target + at, reverse_rgb(load(source + size - 48 - at, u8, 48)))


@entry
def shift_and_flip(queue: int, scratch: int, batch: Any, corners: np.ndarray, flips: np.ndarray) -> None:
    """Crop a window of the image's own size, with the fill outside the image, and then mirror it."""
    images, out, height, width, fill = batch
    row = 3 * width
    for index in claimed(queue):
        source, target = images + index * height * row, out + index * height * row
        top, left = corners[index, 0], corners[index, 1]
        size = 3 * max(width - abs(left), 0)
        before = row - size if (left < 0) != flips[index] else 0
        for y in range(height):
            copy(target + y * row, fill, row)
            if 0 <= y + top < height:
                line = source + (y + top) * row + 3 * max(left, 0)
                if flips[index]:
                    copy_mirrored(target + y * row + before, line, size)
                else:
                    copy(target + y * row + before, line, size)
