"""Antialiased resizing as Pillow does it: one axis, rounded to uint8, then the other.

Both passes multiply pairs of neighbouring pixels by pairs of 16-bit weights. The source is taken in bands of
16 rows, and each output row is finished as soon as its bands are, so the working set stays in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from sra_ffcv.kernels.decode_vectors import (
    interleave,
    load_groups,
    multiply_pairs,
    pack,
    rearrangement,
    store_groups,
)
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.memory import pointer
from sra_ffcv.kernels.resize_weights import (
    DIGIT_BITS,
    FIRST_DIGIT_BITS,
    PAIR_STEP,
    Axis,
    Weights,
    fill,
    lay_out,
    span,
    spare_bytes,
    taps_of,
    weights_of,
)
from sra_ffcv.kernels.vector import cast, load, splat, store, store_before, view

_BAND = 16
_COLUMN = 256  # Bytes of a band per pair of source columns: 16 rows of R R G G B B 0 0 as int16.


def _widening(order: list[int]) -> Any:
    """The bytes `order` of each lane group as int16, and zeros after them."""
    lanes = [lane for byte in order for lane in (byte, None)]
    return rearrangement(lanes + [None] * (16 - len(lanes)), period=16)


_first_pixels, _next_pixels = _widening([0, 3, 1, 4, 2, 5]), _widening([6, 9, 7, 10, 8, 11])
_upper_rows, _lower_rows = _widening([0, 4, 1, 5, 2, 6]), _widening([8, 12, 9, 13, 10, 14])
_unpacked_order = rearrangement(lane % 4 * 4 + lane // 4 for lane in range(16))


class Plan(NamedTuple):
    """Where one resize keeps its tables and buffers."""

    across: Weights
    down: Weights
    band: int
    ring: int  # Pairs of rows that were resized across, with the two rows' values alternating as int16.
    ring_rows: int
    ring_stride: int
    shortened: int  # The rows that were resized down, where that comes first.
    end: int


@helper
def overread(stride: int) -> int:
    """How many bytes past the last source pixel must be readable. Their values do not count."""
    return stride + 64


@helper
def _down_first(rows: Axis, columns: Axis) -> bool:
    """Pillow 13's rule. The order shows where the first pass clips an overshoot."""
    return rows.length - rows.resized > max(2 * (columns.length - columns.resized), 0)


@helper
def plan(rows: Axis, columns: Axis, kernel: int, exact: bool, scratch: int) -> Plan:
    across = lay_out(columns, kernel, exact, scratch)
    down = lay_out(rows, kernel, exact, across.end)
    left, right = span(columns, kernel)
    ring = down.end + max(((right - left) // 2 + 2) * _COLUMN, spare_bytes(across), spare_bytes(down))
    ring_rows, stride = _BAND // 2, (12 * columns.kept + 255 & -256) + 64
    while not _down_first(rows, columns) and ring_rows < down.pairs + _BAND // 2:
        ring_rows *= 2
    shortened = ring + ring_rows * stride
    end = shortened + _BAND * (3 * (right - left) + 127 & -64)
    return Plan(across, down, down.end, ring, ring_rows, stride, shortened, end)


@helper
def resize(target: int, source: int, stride: int, rows: Axis, columns: Axis, kernel: int, work: Plan) -> None:
    """Write the kept RGB pixels. `source` is the address of the first pixel of both spans."""
    for weights, axis in ((work.across, columns), (work.down, rows)):
        fill(weights, axis, kernel, work.band)
    top, bottom = span(rows, kernel)
    left, right = span(columns, kernel)
    down_first = _down_first(rows, columns)
    height, width = rows.kept if down_first else bottom - top, right - left
    size, y = 3 * columns.kept, 0
    end = target + rows.kept * size
    for row in range(0, height, _BAND):
        band, band_stride, band_rows = source + row * stride, stride, min(height - row, _BAND)
        if down_first:
            band, band_stride = work.shortened, 3 * width + 63 & -64
            for line in range(band_rows):
                _resize_source_down(band + line * band_stride, 3 * width, source, stride, row + line, work)
        _pair_columns(work.band, band, band_stride, band_rows, width)
        _resize_across(work.ring + (row // 2 & work.ring_rows - 1) * work.ring_stride, columns.kept, work)
        if down_first:
            for line in range(band_rows):
                _unpair(target + (row + line) * size, size, end, line, work)
        else:
            while y < rows.kept and 2 * sum(taps_of(work.down, y)) <= row + _BAND:
                _resize_down(target + y * size, size, end, y, work)
                y += 1


@helper
def _pair_columns(band: int, source: int, stride: int, height: int, width: int) -> None:
    """Fill four vectors per pair of columns: rows 0 2 4 6, rows 1 3 5 7, and the same eight rows lower."""
    last = source + (height - 1) * stride
    for vector in range(4):
        row = source + (8 * (vector >> 1) + (vector & 1)) * stride
        rows = (
            min(row, last),
            min(row + 2 * stride, last),
            min(row + 4 * stride, last),
            min(row + 6 * stride, last),
        )
        at = band + 64 * vector
        for four in range(width + 3 >> 2):
            pixels = load_groups(rows, 12 * four)
            store(at, _first_pixels(pixels))
            store(at + _COLUMN, _next_pixels(pixels))
            at += 2 * _COLUMN


@helper
def _add_pair(sums: Any, at: int, next_row: int, weights: int) -> Any:
    """Add 64 pairs of values times two weights. They lie paired at `at`, or else in two rows of bytes."""
    if next_row:
        zero = splat(0, np.uint8, 64)
        front, back = interleave(load(at, np.uint8, 64), load(at + next_row, np.uint8, 64))
        pairs = interleave(front, zero) + interleave(back, zero)
    else:
        pairs = (
            load(at, np.uint8, 64),
            load(at + 64, np.uint8, 64),
            load(at + 128, np.uint8, 64),
            load(at + 192, np.uint8, 64),
        )
    both = view(splat(pointer(weights, np.int32)[0], np.int32, 16), np.int16)
    return (
        sums[0] + multiply_pairs(view(pairs[0], np.int16), both),
        sums[1] + multiply_pairs(view(pairs[1], np.int16), both),
        sums[2] + multiply_pairs(view(pairs[2], np.int16), both),
        sums[3] + multiply_pairs(view(pairs[3], np.int16), both),
    )


@helper
def _filtered(weights: Weights, output: int, pixels: int, stride: int, wrap: int, next_row: int) -> Any:
    """64 bytes of one output. Pair i of the source lies at `pixels + (i & wrap) * stride`."""
    first, count = taps_of(weights, output)
    half = splat(1 << FIRST_DIGIT_BITS - 1, np.int32, 16)
    sums = half, half, half, half
    at = weights_of(weights, output, 0)
    for pair in range(count):
        sums = _add_pair(sums, pixels + (first + pair & wrap) * stride, next_row, at + PAIR_STEP * pair)
    if weights.digits == 2:
        sums = sums[0] << DIGIT_BITS, sums[1] << DIGIT_BITS, sums[2] << DIGIT_BITS, sums[3] << DIGIT_BITS
        at = weights_of(weights, output, 1)
        for pair in range(count):
            sums = _add_pair(sums, pixels + (first + pair & wrap) * stride, next_row, at + PAIR_STEP * pair)
        sums = sums[0] >> DIGIT_BITS, sums[1] >> DIGIT_BITS, sums[2] >> DIGIT_BITS, sums[3] >> DIGIT_BITS
    front = pack(sums[0] >> FIRST_DIGIT_BITS, sums[1] >> FIRST_DIGIT_BITS)
    return pack(front, pack(sums[2] >> FIRST_DIGIT_BITS, sums[3] >> FIRST_DIGIT_BITS))


@helper
def _resize_across(target: int, width: int, work: Plan) -> None:
    for x in range(width):
        pixels = _filtered(work.across, x, work.band, _COLUMN, -1, 0)
        store_groups(target + 12 * x, work.ring_stride, _upper_rows(pixels))
        store_groups(target + 12 * x + 4 * work.ring_stride, work.ring_stride, _lower_rows(pixels))


@helper
def _resize_down(target: int, size: int, end: int, y: int, work: Plan) -> None:
    for at in range(0, size, 64):
        pixels = _filtered(work.down, y, work.ring + 4 * at, work.ring_stride, work.ring_rows - 1, 0)
        store_before(target + at, view(_unpacked_order(view(pixels, np.int32)), np.uint8), end)


@helper
def _resize_source_down(target: int, size: int, source: int, stride: int, y: int, work: Plan) -> None:
    for at in range(0, size, 64):
        store(target + at, _filtered(work.down, y, source + at, 2 * stride, -1, max(stride, 1)))


@helper
def _unpair(target: int, size: int, end: int, line: int, work: Plan) -> None:
    """Copy one row out of the ring."""
    values = work.ring + (line >> 1) * work.ring_stride
    for at in range(0, size, 16):
        pixels = load(values + 4 * at, np.uint32, 16) >> 16 * (line & 1)
        store_before(target + at, cast(pixels, np.uint8), end)
