"""The operators that stretch each channel by its own histogram. See `frame` for the calling convention."""

from typing import Any

from sra_ffcv.kernels.frame import Frame, channels_from, put, to_bytes
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.memory import clear, pointer
from sra_ffcv.kernels.shuffles import CAN_LOOK_UP, join_rgb, look_up, running_sum, split_rgb
from sra_ffcv.kernels.vector import (
    cast,
    count_up,
    f64,
    i32,
    largest,
    load,
    multiply_high,
    smallest,
    splat,
    store,
    u8,
    u16,
    u32,
)

_HISTOGRAMS = 3 * 1024 + 64  # The bytes of one set. The gap keeps its counters from aliasing the next set's.


@helper
def stretch_of(lows: Any, highs: Any) -> tuple[int, int, int]:
    """The shift and two 16-bit factors that take a channel's range to 0..255, in 128ths."""
    low, high = smallest(lows), largest(highs)
    if low == high:
        low, high = 0, 255
    spread = 65535 // (high - low)
    return low, spread, round(255 * 128 * 65536 / (spread * (high - low)))


@helper
def stretched(channel: Any, stretch: tuple[int, int, int]) -> Any:
    low, spread, scale = stretch
    return cast((multiply_high(cast(channel - low, u16) * spread, scale) + 64) >> 7, u8)


def autocontrast(source: int, target: int, frame: Frame, unused: float) -> None:
    pixels = frame.height * frame.width
    black, white = splat(0, u8, 64), splat(255, u8, 64)
    lows, highs = (white, white, white), (black, black, black)
    for at in range(0, pixels, 64):
        r, g, b = channels_from(source, at, pixels, white)
        lows = min(lows[0], r), min(lows[1], g), min(lows[2], b)
        r, g, b = channels_from(source, at, pixels, black)
        highs = max(highs[0], r), max(highs[1], g), max(highs[2], b)
    red, green, blue = (
        stretch_of(lows[0], highs[0]),
        stretch_of(lows[1], highs[1]),
        stretch_of(lows[2], highs[2]),
    )
    for at in range(0, 3 * pixels, 96):
        r, g, b = split_rgb(load(source + at, u8, 96))
        put(target, at, join_rgb(stretched(r, red), stretched(g, green), stretched(b, blue)), frame)


@helper
def equalizing_table(table: int, histogram: int, pixels: int) -> None:
    counts = pointer(histogram, i32)
    top = 255
    while counts[top] == 0:
        top -= 1
    step = (pixels - counts[top]) // 255
    if step == 0:
        store(table, count_up(u8, 256))
        return
    carried = step // 2
    for at in range(0, 256, 16):
        here = load(histogram + 4 * at, i32, 16)
        sums, added = running_sum(here)
        below = cast(sums - here + carried, f64)
        store(table + at, to_bytes(cast((below + 0.5) * (1 / step), i32)))
        carried += added


@helper
def count_pixel(counts: Any, values: Any, at: int) -> None:
    r, g, b = values[at], values[at + 1], values[at + 2]
    counts[r] += 1
    counts[256 + g] += 1
    counts[512 + b] += 1


@helper
def count_values(histograms: int, source: int, pixels: int) -> None:
    """Neighbours are often equal, and then wait on one counter. So odd pixels are counted apart."""
    clear(histograms, 2 * _HISTOGRAMS)
    values, even, odd = pointer(source, u8), pointer(histograms, u32), pointer(histograms + _HISTOGRAMS, u32)
    for at in range(0, 3 * pixels - 3, 6):
        count_pixel(even, values, at)
        count_pixel(odd, values, at + 3)
    if pixels & 1:
        count_pixel(even, values, 3 * pixels - 3)
    for at in range(histograms, histograms + 3072, 64):
        store(at, load(at, u32, 16) + load(at + _HISTOGRAMS, u32, 16))


@helper
def apply_tables(tables: int, source: int, target: int, frame: Frame) -> None:
    size = 3 * frame.height * frame.width
    if CAN_LOOK_UP:
        for at in range(0, size, 192):
            r, g, b = split_rgb(load(source + at, u8, 192))
            put(
                target,
                at,
                join_rgb(look_up(tables, r), look_up(tables + 256, g), look_up(tables + 512, b)),
                frame,
            )
    else:
        table, values, results = pointer(tables, u8), pointer(source, u8), pointer(target, u8)
        for at in range(0, size, 3):
            red, green, blue = table[values[at]], table[256 + values[at + 1]], table[512 + values[at + 2]]
            results[at], results[at + 1], results[at + 2] = red, green, blue


def equalize(source: int, target: int, frame: Frame, unused: float) -> None:
    pixels = frame.height * frame.width
    tables, histograms = frame.scratch, frame.scratch + 768
    count_values(histograms, source, pixels)
    for channel in range(3):
        equalizing_table(tables + 256 * channel, histograms + 1024 * channel, pixels)
    apply_tables(tables, source, target, frame)
