"""The operators that change values and leave pixels in place. See `frame` for the calling convention."""

from typing import Any

from sra_ffcv.kernels.frame import Frame, channel_of_lane, last_run, put, to_bytes
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.memory import copy
from sra_ffcv.kernels.shuffles import LOOKS_UP_AT_ONCE, join_rgb, look_up, split_rgb
from sra_ffcv.kernels.vector import (
    cast,
    count_up,
    f32,
    i16,
    i32,
    load,
    multiply_high,
    splat,
    store,
    total,
    u8,
    u16,
    u32,
    view,
    where,
)

RED, GREEN, BLUE = 0.299, 0.587, 0.114
MAX_FACTOR = 8.0  # An enhancer's factor must fit `enhance`'s 16-bit lanes.


@helper
def widened(address: int) -> Any:
    return cast(load(address, u8, 64), i16)


@helper
def enhance(values: Any, difference: Any, gain: float) -> Any:
    """values + gain * difference, rounded and clamped. `difference` is in 128ths."""
    return to_bytes(values + ((multiply_high(difference, round(gain * 4096)) + 4) >> 3))


@helper
def enhance_from(base: float, source: int, target: int, frame: Frame, factor: float) -> None:
    for at in range(0, 3 * frame.height * frame.width, 64):
        values = widened(source + at)
        put(target, at, enhance(values, (values << 7) - round(base * 128), factor - 1), frame)


def brightness(source: int, target: int, frame: Frame, factor: float) -> None:
    enhance_from(0.0, source, target, frame, factor)


@helper
def luma_of(sums: Any) -> float:
    channel, wide, none = channel_of_lane(), cast(sums, u32), splat(0, u32, 64)
    wide = where(count_up(u8, 64) < 63, wide, none)
    red, green = total(where(channel == 0, wide, none)), total(where(channel == 1, wide, none))
    return RED * red + GREEN * green + BLUE * (total(wide) - red - green)


@helper
def mean_luma(source: int, pixels: int) -> float:
    last, inside = last_run(source, 3 * pixels)
    luma = luma_of(cast(where(inside, load(last, u8, 64), splat(0, u8, 64)), u16))
    for start in range(source, last, 63 * 256):  # As many as 16-bit sums hold.
        sums = splat(0, u16, 64)
        for at in range(start, min(start + 63 * 256, last), 63):
            sums += cast(load(at, u8, 64), u16)
        luma += luma_of(sums)
    return luma / pixels


def contrast(source: int, target: int, frame: Frame, factor: float) -> None:
    enhance_from(mean_luma(source, frame.height * frame.width), source, target, frame, factor)


@helper
def share_of_luma(channel: Any, weight: float) -> Any:
    """weight * channel, in 128ths."""
    return view(multiply_high(view(channel << 7, u16), round(weight * 65536)), i16)


def color(source: int, target: int, frame: Frame, factor: float) -> None:
    size = 3 * frame.height * frame.width
    for at in range(0, size, 96):
        red, green, blue = split_rgb(load(source + at, u8, 96))
        r, g, b = cast(red, i16), cast(green, i16), cast(blue, i16)
        luma = share_of_luma(r, RED) + share_of_luma(g, GREEN) + share_of_luma(b, BLUE) + 1
        red = enhance(r, (r << 7) - luma, factor - 1)
        green = enhance(g, (g << 7) - luma, factor - 1)
        blue = enhance(b, (b << 7) - luma, factor - 1)
        put(target, at, join_rgb(red, green, blue), frame)


def sharpness(source: int, target: int, frame: Frame, factor: float) -> None:
    row = 3 * frame.width
    last = row * (frame.height - 1)
    for start in range(row, last, 2048):
        stop = min(start + 2048, last)
        sums = frame.scratch + 2 * (3 - start)  # Of three rows, for the byte at each offset.
        for at in range(start - 3, stop + 3, 64):
            store(
                sums + 2 * at, widened(source + at - row) + widened(source + at) + widened(source + at + row)
            )
        for at in range(start, stop, 64):
            values, middle = widened(source + at), sums + 2 * at
            around = load(middle - 6, i16, 64) + load(middle, i16, 64) + load(middle + 6, i16, 64)
            # The blur is (around + 4 values) / 13, so values - blur is (9 values - around) / 13.
            put(target, at, enhance(values, (values * 9 - around) << 4, (factor - 1) * 8 / 13), frame)
    copy(target, source, row)
    copy(target + last, source + last, row)
    for at in range(row, last, row):
        copy(target + at, source + at, 3)
        copy(target + at + row - 3, source + at + row - 3, 3)


def solarize(source: int, target: int, frame: Frame, threshold: float) -> None:
    size = 3 * frame.height * frame.width
    if threshold > 255:
        copy(target, source, size)
        return
    first = int(threshold) + (int(threshold) < threshold)
    for at in range(0, size, 64):
        values = load(source + at, u8, 64)
        put(target, at, where(values >= first, 255 - values, values), frame)


def solarize_add(source: int, target: int, frame: Frame, addition: float) -> None:
    size = 3 * frame.height * frame.width
    for at in range(0, size, 64):
        values = load(source + at, u8, 64)
        put(target, at, where(values < 128, values + round(addition), values), frame)


def invert(source: int, target: int, frame: Frame, unused: float) -> None:
    size = 3 * frame.height * frame.width
    for at in range(0, size, 64):
        put(target, at, 255 - load(source + at, u8, 64), frame)


@helper
def posterized(values: Any, step: float) -> Any:
    steps = cast(cast(cast(values, i32), f32) * (1 / step), i32)
    return to_bytes(cast(cast(steps, f32) * step + 0.5, i32))


def posterize(source: int, target: int, frame: Frame, dropped_bits: float) -> None:
    size, step = 3 * frame.height * frame.width, 2.0**dropped_bits
    if LOOKS_UP_AT_ONCE:
        for at in range(0, 256, 32):
            store(frame.scratch + at, posterized(count_up(u8, 32) + at, step))
        for at in range(0, size, 64):
            put(target, at, look_up(frame.scratch, load(source + at, u8, 64)), frame)
    else:
        for at in range(0, size, 32):
            put(target, at, posterized(load(source + at, u8, 32), step), frame)
