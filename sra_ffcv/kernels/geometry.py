"""The operators that move pixels. See `frame` for the calling convention.

Positions are in 256ths of a pixel: the high bits pick a pixel and the low eight weigh its next neighbour.
"""

import math
from typing import Any

from sra_ffcv.kernels.frame import Frame, aligned, put
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.memory import copy, pointer, prefetch
from sra_ffcv.kernels.shuffles import drop_fourth
from sra_ffcv.kernels.vector import (
    cast,
    count_up,
    f32,
    gather,
    i32,
    load,
    multiply_high,
    splat,
    store,
    u8,
    u16,
    u32,
    u64,
    view,
    where,
)

MAX_SIDE = 16384  # Beyond it, float32 no longer holds the positions of `rotate` to a 256th of a pixel.
MAX_SHEAR = 4.0  # The shifts within one vector of `shear_y` must differ by less than 256 rows.


@helper
def position(pixels: float, frame: Frame) -> int:
    return math.floor(pixels + 0.5) << 8 if frame.nearest else math.floor(pixels * 256 + 0.5)


@helper
def mix(first: Any, second: Any, weight: Any) -> Any:
    """(1 - w) first + w second on 16-bit lanes, with `weight` and the result in 256ths."""
    return (first << 8) + (second - first) * weight


@helper
def with_rounding(mixed: Any) -> Any:
    """Make the high byte the nearest value. Ties go to even, or a shift of half a pixel would brighten."""
    return mixed + 127 + ((mixed >> 8) & 1)


@helper
def blend(first: Any, second: Any, weight: Any) -> Any:
    """`mix` on bytes, rounded."""
    # Even and odd bytes are masked apart, which is cheaper than widening them.
    a, b = view(first, u16), view(second, u16)
    even = with_rounding(mix(a & 255, b & 255, weight[0]))
    odd = with_rounding(mix(a >> 8, b >> 8, weight[1]))
    return view((even >> 8) | (odd & 0xFF00), u8)


@helper
def load_across(row: int, at: int, size: int, fill: Any) -> Any:
    """64 bytes from offset `at` of a row of `size` bytes, with the fill outside it."""
    start, stop = min(max(-at, 0), 64), min(max(size - at, 0), 64)
    return where(count_up(u8, 64) - start < stop - start, load(row + min(max(at, -64), size), u8, 64), fill)


@helper
def shift_rows(source: int, target: int, frame: Frame, offset: float, slope: float) -> None:
    """Output (x, y) reads (x + offset + slope y, y)."""
    row = 3 * frame.width
    for y in range(frame.height):
        shift = position(offset + slope * y, frame)
        whole, weight = 3 * (shift >> 8), splat(shift & 255, u16, 32)
        for at in range(0, row, 64):
            line, start = source + y * row, at + whole
            if 0 <= start <= row - 67:
                left, right = load(line + start, u8, 64), load(line + start + 3, u8, 64)
            else:
                fill = load(frame.fill + at, u8, 64)
                left, right = load_across(line, start, row, fill), load_across(line, start + 3, row, fill)
            put(target, y * row + at, blend(left, right, (weight, weight)), frame)


def shear_x(source: int, target: int, frame: Frame, slope: float) -> None:
    shift_rows(source, target, frame, slope / 2, slope)


def translate_x(source: int, target: int, frame: Frame, pixels: float) -> None:
    shift_rows(source, target, frame, pixels, 0.0)


@helper
def row_or_fill(source: int, frame: Frame, y: int) -> int:
    return source + 3 * frame.width * y if u64(y) < u64(frame.height) else frame.fill


def translate_y(source: int, target: int, frame: Frame, pixels: float) -> None:
    row = 3 * frame.width
    shift = position(pixels, frame)
    weight = splat(shift & 255, u16, 32)
    for y in range(frame.height):
        upper = row_or_fill(source, frame, y + (shift >> 8))
        lower = row_or_fill(source, frame, y + (shift >> 8) + 1)
        for at in range(0, row, 64):
            blended = blend(load(upper + at, u8, 64), load(lower + at, u8, 64), (weight, weight))
            put(target, y * row + at, blended, frame)


def shear_y(source: int, target: int, frame: Frame, slope: float) -> None:
    """Each column has its own shift, but a vector spans few whole shifts: it is merged from those rows."""
    row = 3 * frame.width
    room = aligned(row) + 64
    weights, shifts, previous = frame.scratch, frame.scratch + room, frame.scratch + 2 * room
    spans = pointer(frame.scratch + 3 * room, i32)
    for x in range(frame.width):
        shift = position(slope * (x + 0.5), frame)
        store(weights + 3 * x, splat(shift & 255, u8, 4))
        store(shifts + 3 * x, splat(shift >> 8, u8, 4))  # The low byte tells near shifts apart.
    for at in range(0, row, 64):
        first = position(slope * (at // 3 + 0.5), frame) >> 8
        last = position(slope * (min(at + 63, row - 1) // 3 + 0.5), frame) >> 8
        spans[at // 32], spans[at // 32 + 1] = min(first, last), max(first, last)
    for y in range(-1, frame.height):
        for at in range(0, row, 64):
            least, most = spans[at >> 5], spans[(at >> 5) + 1]
            prefetch(source + (y + 4 + most) * row + at + 63)  # The CPU does not foresee a slanted path.
            own = load(shifts + at, u8, 64)
            lower = load(row_or_fill(source, frame, y + 1 + least) + at, u8, 64)
            for shift in range(least + 1, most + 1):
                lower = where(
                    own == shift, load(row_or_fill(source, frame, y + 1 + shift) + at, u8, 64), lower
                )
            if y >= 0:
                weight = load(weights + at, u16, 32)
                blended = blend(load(previous + at, u8, 64), lower, (weight & 255, weight >> 8))
                put(target, y * row + at, blended, frame)
            store(previous + at, lower)


@helper
def add_border(canvas: int, source: int, frame: Frame) -> int:
    """Copy an image inside a pixel of fill, with one more below it. Return the canvas's row size."""
    row = 3 * frame.width
    stride = row + 3  # One pixel is both the end of a row and the start of the next.
    for y in range(-1, frame.height + 2):
        line, start = row_or_fill(source, frame, y), canvas + (y + 1) * stride
        copy(start, frame.fill, 4)
        for at in range(0, row, 64):
            store(start + 3 + at, load(line + at, u8, 64))
    return stride


@helper
def mix_down(upper: Any, lower: Any, weight: Any) -> Any:
    """Blend two results of `mix`, still in 256ths, with the half that rounds. `weight` is in 65536ths."""
    return upper - multiply_high(upper, weight) + multiply_high(lower, weight) + 128


@helper
def bilinear(canvas: int, stride: int, offsets: int, fractions: Any) -> Any:
    """16 RGBX pixels. `fractions` holds the weights along x and y in bytes 0 and 1 of each 32-bit lane."""
    both = view(fractions | (fractions << 16), u16)
    across, down = both & 255, both & 0xFF00
    upper, lower = gather(canvas, offsets, u64, 16), gather(canvas + stride, offsets, u64, 16)
    a, b = view(cast(upper, u32), u16), view(cast(upper >> 24, u32), u16)
    c, d = view(cast(lower, u32), u16), view(cast(lower >> 24, u32), u16)
    even = mix_down(mix(a & 255, b & 255, across), mix(c & 255, d & 255, across), down)
    odd = mix_down(mix(a >> 8, b >> 8, across), mix(c >> 8, d >> 8, across), down)
    return view((even >> 8) | (odd & 0xFF00), u8)


def rotate(source: int, target: int, frame: Frame, degrees: float) -> None:
    height, width = frame.height, frame.width
    row = 3 * width
    offsets, fractions = frame.scratch, frame.scratch + aligned(4 * width)
    canvas = fractions + aligned(4 * width)
    stride = add_border(canvas, source, frame)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
    rounding = 128.0 if frame.nearest else 0.5
    for y in range(height):
        # Where the row's first pixel lies on the canvas. Positions off the image are clamped to the border.
        start_x = 256 * (1 + centre_x - cos * centre_x - sin * (y - centre_y)) + rounding
        start_y = 256 * (1 + centre_y - sin * centre_x + cos * (y - centre_y)) + rounding
        xs = count_up(f32, 16)
        for x in range(0, width, 16):
            from_x = cast(min(max(xs * (256 * cos) + start_x, 0), 256 * (width + 1)), i32)
            from_y = cast(min(max(xs * (256 * sin) + start_y, 0), 256 * (height + 1)), i32)
            store(offsets + 4 * x, (from_y >> 8) * stride + (from_x >> 8) * 3)
            store(fractions + 4 * x, (from_x & 255) | ((from_y & 255) << 8))
            xs += 16
        for x in range(0, width, 16):
            if frame.nearest:
                pixels = view(gather(canvas, offsets + 4 * x, u32, 16), u8)
            else:
                pixels = bilinear(canvas, stride, offsets + 4 * x, load(fractions + 4 * x, u32, 16))
            put(target, y * row + 3 * x, drop_fourth(pixels), frame)
