"""The operators that stretch each channel by its own histogram. See `frame` for the calling convention."""

from typing import Any

from sra_ffcv.kernels.frame import Frame, channel_of_lane, last_run, put, to_bytes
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
    view,
    where,
)

_HISTOGRAMS = 3 * 1024 + 64  # The bytes of one set. The gap keeps its counters from aliasing the next set's.


@helper
def stretch_of(lows: Any, highs: Any, channel: int) -> tuple[int, int, int]:
    """The shift and two 16-bit factors that take a channel's range to 0..255, in 128ths."""
    own = channel_of_lane() == channel
    low, high = smallest(where(own, lows, splat(255, u8, 64))), largest(where(own, highs, splat(0, u8, 64)))
    if low == high:
        low, high = 0, 255
    spread = 65535 // (high - low)
    return low, spread, round(255 * 128 * 65536 / (spread * (high - low)))


@helper
def by_channel(red: int, green: int, blue: int) -> Any:
    channel = channel_of_lane()
    others = where(channel == 1, splat(green, u16, 64), splat(blue, u16, 64))
    return where(channel == 0, splat(red, u16, 64), others)


def autocontrast(source: int, target: int, frame: Frame, unused: float) -> None:
    size = 3 * frame.height * frame.width
    last, inside = last_run(source, size)
    lows = where(inside, load(last, u8, 64), splat(255, u8, 64))
    highs = where(inside, load(last, u8, 64), splat(0, u8, 64))
    for at in range(source, last, 63):
        lows, highs = min(lows, load(at, u8, 64)), max(highs, load(at, u8, 64))
    r, g, b = stretch_of(lows, highs, 0), stretch_of(lows, highs, 1), stretch_of(lows, highs, 2)
    low = cast(by_channel(r[0], g[0], b[0]), u8)
    # Even and odd bytes are masked apart, which is cheaper than widening them.
    spread, scale = view(by_channel(r[1], g[1], b[1]), u32), view(by_channel(r[2], g[2], b[2]), u32)
    even_spread, even_scale = cast(spread, u16), cast(scale, u16)
    odd_spread, odd_scale = cast(spread >> 16, u16), cast(scale >> 16, u16)
    for at in range(0, size, 63):
        above = view(load(source + at, u8, 64) - low, u16)
        even = multiply_high((above & 255) * even_spread, even_scale) + 64
        odd = multiply_high((above >> 8) * odd_spread, odd_scale) + 64
        put(target, at, view(((even >> 7) & 255) | ((odd << 1) & 0xFF00), u8), frame)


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
