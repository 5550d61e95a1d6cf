"""From a JPEG's coefficients to RGB. The integers are libjpeg's accurate ones, so the pixels are Pillow's.

Neighbouring blocks form a run, with one block in each lane group of eight vectors.
"""

from typing import Any

import numpy as np

from sra_ffcv.kernels.decode_vectors import WIDTH, interleave, multiply_pairs, pack, rearrangement
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.memory import pointer
from sra_ffcv.kernels.shuffles import join_rgb
from sra_ffcv.kernels.vector import cast, load, multiply_high, splat, store, view

RUN, RUN_BYTES = WIDTH // 16, 8 * WIDTH
_SHORTS, _INTS = WIDTH // 2, WIDTH // 4  # Lanes of a vector.

# The inverse DCT's first four outputs, times 2^13 sqrt(8). The other four mirror them.
_FREQUENCIES = (0, 4, 2, 6, 1, 3, 5, 7)
_COSINES = np.array(
    [
        [8192, 8192, 10703, 4433, 11363, 9633, 6437, 2260],
        [8192, -8192, 4433, -10704, 9633, -2259, -11362, -6436],
        [8192, -8192, -4433, 10704, 6437, -11362, 2261, 9633],
        [8192, 8192, -10703, -4433, 2260, -6436, 9633, -11363],
    ],
    np.int16,
).view(np.int32)
_DOWN = np.repeat(_COSINES, _INTS, axis=1)  # For each output, four vectors that repeat a pair of weights.
_ACROSS = np.tile(_COSINES.T, RUN).copy()  # Four vectors, with a pair of weights for each output.


def _place(row: int, column: int) -> int:
    y, x = _FREQUENCIES.index(row), _FREQUENCIES.index(column)
    return (x // 4 * 4 + y // 2) * WIDTH + x % 4 * 4 + y % 2 * 2


# Where each coefficient lies, in bytes from its block's first: already paired for the pass down the columns.
_ZIGZAG = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[1 - sum(at) % 2]))
PLACES = np.array([_place(*at) for at in _ZIGZAG], np.uint16)

_pair_0, _pair_1, _pair_2, _pair_3 = (rearrangement([2 * at, 2 * at + 1] * 4, period=8) for at in range(4))
_upper_row, _lower_row = (
    rearrangement(16 * block + start + x for block in range(RUN) for x in (0, 1, 2, 3, 7, 6, 5, 4))
    for start in (0, 8)
)
_alternate = rearrangement((lane // 2 + lane % 2 * 8 for lane in range(16)), period=16)


@helper
def block_address(runs: int, block: int) -> int:
    return runs + (block & -RUN) * 128 + (block & RUN - 1) * 16


@helper
def spread_quantisers(target: int, definition: int) -> None:
    """Lay out a table of quantisers like a run of blocks."""
    for at in range(64):
        for block in range(RUN):
            pointer(target + 16 * block + PLACES[at], np.int16)[0] = pointer(definition, np.uint8)[at]


@helper
def _take(coefficients: int, quantisers: int) -> Any:
    values = load(coefficients, np.int16, _SHORTS)
    store(coefficients, splat(0, np.int16, _SHORTS))
    return values * load(quantisers, np.int16, _SHORTS)


@helper
def _take_columns(at: int, quantisers: int) -> Any:
    return (
        _take(at, quantisers),
        _take(at + WIDTH, quantisers + WIDTH),
        _take(at + 2 * WIDTH, quantisers + 2 * WIDTH),
        _take(at + 3 * WIDTH, quantisers + 3 * WIDTH),
    )


@helper
def _mirrored_outputs(pairs: Any, weights: int, offset: int, shift: int) -> Any:
    even = multiply_pairs(pairs[0], load(weights, np.int16, _SHORTS)) + (offset + (1 << shift - 1))
    even += multiply_pairs(pairs[1], load(weights + WIDTH, np.int16, _SHORTS))
    odd = multiply_pairs(pairs[2], load(weights + 2 * WIDTH, np.int16, _SHORTS))
    odd += multiply_pairs(pairs[3], load(weights + 3 * WIDTH, np.int16, _SHORTS))
    return even + odd >> shift, even - odd >> shift


@helper
def _across(row: Any) -> Any:
    pairs = _pair_0(row), _pair_1(row), _pair_2(row), _pair_3(row)
    front, back = _mirrored_outputs(pairs, np.int64(_ACROSS.ctypes.data), 128 << 18, 18)
    return pack(front, back)


@helper
def inverse_dct(target: int, stride: int, runs: int, blocks: int, quantisers: int) -> None:
    """Write a row of blocks as eight rows of bytes, and leave their coefficients at zero."""
    for run in range(runs, runs + 128 * blocks, RUN_BYTES):
        even, odd = _take_columns(run, quantisers), _take_columns(run + 4 * WIDTH, quantisers + 4 * WIDTH)
        for y in range(4):
            weights = np.int64(_DOWN.ctypes.data) + 4 * WIDTH * y
            front, back = _mirrored_outputs(even, weights, 0, 11), _mirrored_outputs(odd, weights, 0, 11)
            rows = pack(_across(pack(front[0], back[0])), _across(pack(front[1], back[1])))
            store(target + y * stride, _upper_row(rows))
            store(target + (7 - y) * stride, _lower_row(rows))
        target += 8 * RUN


@helper
def _even_and_odd(address: int) -> Any:
    values = load(address, np.int16, _SHORTS)
    return values & 255, values >> 8 & 255


@helper
def _between_rows(near: int, far: int) -> Any:
    return cast(load(near, np.uint8, _SHORTS), np.int16) * 3 + cast(load(far, np.uint8, _SHORTS), np.int16)


@helper
def _chroma(near: int, far: int, x: int, wide: int) -> Any:
    """Even and odd pixels' values about zero. Subsampled ones take 3/4 from the nearer neighbour each way."""
    if wide == 1:
        even, odd = _even_and_odd(near + x)
        return even - 128, odd - 128
    near, far = near + (x >> 1), far + (x >> 1)
    middle = _between_rows(near, far) * 3
    even, odd = middle + _between_rows(near - 1, far - 1), middle + _between_rows(near + 1, far + 1)
    return even, odd


@helper
def _rgb(luma: Any, blue: Any, red: Any) -> Any:
    """Y + 1.402 Cr, Y - 0.34414 Cb - 0.71414 Cr and Y + 1.772 Cb, with fractions of 16 bits."""
    weights = view(splat(18734 << 16 | -22554 & 0xFFFF, np.int32, _INTS), np.int16)
    front, back = interleave(blue, red)
    green = pack(multiply_pairs(front, weights) + 32768 >> 16, multiply_pairs(back, weights) + 32768 >> 16)
    return (
        luma + red + (multiply_high(red + red, 26345) + 1 >> 1),
        luma - red + green,
        luma + blue + blue + (multiply_high(blue + blue, -14942) + 1 >> 1),
    )


@helper
def colour_row(
    target: int, pixels: int, luma: int, near: int, far: int, apart: int, wide: int, tall: int
) -> None:
    """`near` and `far` are the two closest rows of Cb. Cr lies `apart` bytes after Cb."""
    roundings = ((4, 8), (8, 7))[tall - 1]
    for x in range(0, pixels, WIDTH):
        lumas = _even_and_odd(luma + x)
        blue, red = _chroma(near, far, x, wide), _chroma(near + apart, far + apart, x, wide)
        if wide == 2:
            blue = blue[0] + (roundings[0] - 2048) >> 4, blue[1] + (roundings[1] - 2048) >> 4
            red = red[0] + (roundings[0] - 2048) >> 4, red[1] + (roundings[1] - 2048) >> 4
        even, odd = _rgb(lumas[0], blue[0], red[0]), _rgb(lumas[1], blue[1], red[1])
        channels = pack(even[0], odd[0]), pack(even[1], odd[1]), pack(even[2], odd[2])
        store(
            target + 3 * x,
            join_rgb(_alternate(channels[0]), _alternate(channels[1]), _alternate(channels[2])),
        )


@helper
def grey_row(target: int, pixels: int, luma: int) -> None:
    for x in range(0, pixels, WIDTH):
        values = load(luma + x, np.uint8, WIDTH)
        store(target + 3 * x, join_rgb(values, values, values))
