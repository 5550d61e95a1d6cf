"""Runs each image of a batch through its own list of kernels, while it stays in the core's cache."""

import functools
from typing import Any

import numpy as np

from sra_ffcv.kernels import threads
from sra_ffcv.kernels.frame import SLACK, Frame, aligned, scratch_size
from sra_ffcv.kernels.jit import entry, helper
from sra_ffcv.kernels.memory import address_of, call, copy, pointer
from sra_ffcv.kernels.threads import claimed_ahead
from sra_ffcv.kernels.vector import u8

_RUN_BYTES = 1 << 16  # Threads take small images in runs of this size, or they would fight over the queue.


def run_chains(
    images: np.ndarray,
    out: np.ndarray,
    kernels: np.ndarray,
    values: np.ndarray,
    fill: tuple[int, int, int],
    nearest: bool,
    workers: int | None,
    urgent: bool,
) -> None:
    """`kernels[i, d]` is the address of layer d's kernel for image i, or zero to skip the layer."""
    count, height, width, _ = images.shape
    step = max(_RUN_BYTES // (3 * height * width), 1)
    batch, runs = (address_of(images), address_of(out), height, width, int(nearest), step), -(-count // step)
    threads.run(_run, runs, workers, _memory(height, width), batch, fill, kernels, values, urgent=urgent)


@entry
def _layout(height: int, width: int) -> tuple[int, int, int, int]:
    """Offsets in a thread's memory, after the row of fill: two images, the kernels' scratch, and the end."""
    first = aligned(3 * width + 2 * SLACK)
    image = aligned(3 * height * width + SLACK)
    return first, first + image, first + 2 * image, first + 2 * image + scratch_size(height, width)


@functools.lru_cache
def _memory(height: int, width: int) -> int:
    return _layout(height, width)[-1]


@helper
def _paint(row: int, size: int, colour: tuple[int, int, int]) -> None:
    values = pointer(row, u8)
    for at in range(0, size, 3):
        values[at], values[at + 1], values[at + 2] = colour


@entry
def _run(queue: int, memory: int, batch: Any, fill: Any, kernels: np.ndarray, values: np.ndarray) -> None:
    width, step = batch[3], batch[5]
    _paint(memory, 3 * width + SLACK, fill)
    for run, next_run in claimed_ahead(queue):
        end = min((run + 1) * step, len(kernels))
        for index in range(run * step, end):
            _chain(index, index + 1 if index + 1 < end else next_run * step, memory, batch, kernels, values)


@helper
def _chain(index: int, following: int, memory: int, batch: Any, kernels: Any, values: Any) -> None:
    images, out, height, width, nearest, _ = batch
    size, (count, depth) = 3 * height * width, kernels.shape
    first, second, scratch, _ = _layout(height, width)
    source, result = images + index * size, out + index * size
    spare, other = memory + first, memory + second
    last = depth - 1
    while last >= 0 and not kernels[index, last]:
        last -= 1
    if last < 0:
        copy(result, source, size)
    elif min(index, count - 1 - index) * size < SLACK:  # Kernels read a little past the image.
        copy(other, source, size)
        source = other
    for layer in range(last + 1):
        if kernels[index, layer]:
            target, upcoming = (result, images + following * size) if layer == last else (spare, result)
            frame = Frame(height, width, nearest, memory, memory + scratch, upcoming)
            call(kernels[index, layer], None, (source, target, frame, values[index, layer]))
            source, spare, other = spare, other, spare
