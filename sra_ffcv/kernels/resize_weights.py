"""Which source pixels make each resized pixel, and with what weights. The arithmetic is Pillow's."""

from typing import Any, NamedTuple

import numpy as np

from sra_ffcv.kernels.decode_vectors import reciprocal
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.memory import pointer
from sra_ffcv.kernels.vector import cast, count_up, load, splat, store, where

BILINEAR, BICUBIC = 1, 2  # Each filter's reach, in pixels.
# Pillow's weights have 22 fractional bits. The first digit holds 14 of them and the second the other 8.
FIRST_DIGIT_BITS, DIGIT_BITS = 14, 8
_LANES = 8
PAIR_STEP = 4 * _LANES  # Bytes from one pair of an output's weights to the next.


class Axis(NamedTuple):
    """Resize the `length` pixels from `start` to `resized` pixels, and keep `kept` of them from `offset`.

    Kept pixels that lie outside the resized ones are black.
    """

    start: int
    length: int
    resized: int
    offset: int
    kept: int
    flip: bool


class Weights(NamedTuple):
    """Source pixels are taken in pairs, counted from the start of the axis's `span`."""

    firsts: int  # Address of an int32 per output: its first pair.
    counts: int  # Address of an int32 per output: how many pairs it has.
    values: int
    pairs: int  # No output has more.
    digits: int
    end: int  # The first address that the tables leave free.


@helper
def _reach(axis: Axis, kernel: int) -> float:
    return 0.5 if axis.length == axis.resized else kernel * max(axis.length / axis.resized, 1.0)


@helper
def span(axis: Axis, kernel: int) -> tuple[int, int]:
    """The first source pixel that the kept pixels read, and the one past the last."""
    scale, reach = axis.length / axis.resized, _reach(axis, kernel)
    first, last = max(axis.offset, 0), min(axis.offset + axis.kept, axis.resized) - 1
    low = max(int((first + 0.5) * scale - reach + 0.5), 0)
    return axis.start + low, axis.start + min(int((last + 0.5) * scale + reach + 0.5), axis.length)


@helper
def lay_out(axis: Axis, kernel: int, exact: bool, address: int) -> Weights:
    pairs = min(int(_reach(axis, kernel)), axis.length // 2) + 2
    # Where hundreds of pixels share one output, 14 bits leave too little to each.
    digits = 2 if exact or pairs > 64 else 1
    column = 4 * (axis.kept + 15 & -16)
    values = address + 2 * column
    return Weights(address, address + column, values, pairs, digits, values + column * digits * pairs)


@helper
def weights_of(weights: Weights, output: int, digit: int) -> int:
    """The address of an output's first pair of int16 weights."""
    block = (output >> 3) * weights.digits + digit
    return weights.values + block * weights.pairs * PAIR_STEP + 4 * (output & 7)


@helper
def taps_of(weights: Weights, output: int) -> tuple[np.int64, np.int64]:
    """An output's first pair of source pixels, and its number of pairs."""
    first, count = pointer(weights.firsts, np.int32)[output], pointer(weights.counts, np.int32)[output]
    return np.int64(first), np.int64(count)


@helper
def spare_bytes(weights: Weights) -> int:
    return 2 * weights.pairs * 8 * _LANES


@helper
def fill(weights: Weights, axis: Axis, kernel: int, spare: int) -> None:
    """Compute the tables, eight outputs at a time. `spare` is the address of `spare_bytes` bytes."""
    scale, reach = axis.length / axis.resized, _reach(axis, kernel)
    narrowing = 1.0 / max(scale, 1.0)
    origin = span(axis, kernel)[0] - axis.start
    zero = splat(0.0, np.float64, _LANES)
    for output in range(0, axis.kept, _LANES):
        lanes = min(count_up(np.int32, _LANES) + output, axis.kept - 1)
        wanted = (axis.kept - 1 - lanes if axis.flip else lanes) + axis.offset
        place = min(max(wanted, 0), axis.resized - 1)
        centre = (cast(place, np.float64) + 0.5) * scale
        low = max(cast(centre - reach + 0.5, np.int32), 0)
        high = min(cast(centre + reach + 0.5, np.int32), axis.length)
        first = low - origin >> 1
        store(weights.firsts + 4 * output, first)
        store(weights.counts + 4 * output, (high - origin + 1 >> 1) - first)

        total = zero
        for tap in range(2 * weights.pairs):
            source = first * 2 + (origin + tap)
            x = (cast(source, np.float64) - centre + 0.5) * narrowing
            x = max(x, 0.0 - x)
            if kernel == BILINEAR:
                weight = max(1.0 - x, 0.0)
            else:
                far = where(x < 2.0, (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5, zero)
                weight = where(x < 1.0, (1.5 * x - 2.5) * x * x + 1.0, far)
            weight = where((source >= low) & (source < high), weight, zero)
            store(spare + 8 * _LANES * tap, weight)
            total += weight

        unit = where(wanted == place, reciprocal(total) * float(1 << FIRST_DIGIT_BITS + DIGIT_BITS), zero)
        for pair in range(weights.pairs):
            even = _rounded(load(spare + 16 * _LANES * pair, np.float64, _LANES) * unit)
            odd = _rounded(load(spare + 16 * _LANES * pair + 8 * _LANES, np.float64, _LANES) * unit)
            for digit in range(weights.digits):
                shift = DIGIT_BITS * (1 - digit)
                even_digit, odd_digit = even + (1 << shift >> 1) >> shift, odd + (1 << shift >> 1) >> shift
                at = weights_of(weights, output, digit) + PAIR_STEP * pair
                store(at, even_digit & 0xFFFF | odd_digit << 16)
                even, odd = even - (even_digit << shift), odd - (odd_digit << shift)


@helper
def _rounded(values: Any) -> Any:
    return cast(where(values < 0.0, values - 0.5, values + 0.5), np.int32)
