"""What every operator's kernel is given.

A kernel is `kernel(source, target, frame, value)`: it reads one packed RGB image at the address `source`
and writes another at `target`. It may read up to SLACK bytes on either side of the source, so that it needs
no scalar tail, but it writes nothing outside the target and the frame's scratch.
"""

from typing import Any, NamedTuple

from numba import types

from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.memory import prefetch
from sra_ffcv.kernels.vector import cast, count_up, lanes_of, store_before, u8

SLACK = 256


class Frame(NamedTuple):
    height: int
    width: int
    nearest: int  # Whether geometry samples the nearest pixel, or else bilinearly.
    fill: int  # The address of a row of the fill colour that goes on for SLACK bytes past the image's width.
    scratch: int  # The address of `scratch_size` bytes, aligned to 64.
    upcoming: int  # The address of an image that will be needed soon, and that `put` fetches into the cache.


_ADDRESS = types.int64
KERNEL = types.void(_ADDRESS, _ADDRESS, types.NamedUniTuple(types.int64, 6, Frame), types.float64)


@helper
def aligned(size: int) -> int:
    return (size + 63) & ~63


@helper
def scratch_size(height: int, width: int) -> int:
    """Room for an image with a border, a few tables per column, and histograms."""
    return aligned(3 * (height + 3) * (width + 3) + 32 * width + 8192)


@helper
def put(target: int, at: int, vector: Any, frame: Frame) -> None:
    """Store bytes at an offset in the target image, leaving out those past its end."""
    store_before(target + at, vector, target + 3 * frame.height * frame.width)
    for line in range(0, lanes_of(vector), 64):
        prefetch(frame.upcoming + at + line)
        prefetch(target + at + line + 2048)


@helper
def channel_of_lane() -> Any:
    """0, 1, 2, 0, ... A loop that steps by 63 bytes keeps each lane on one channel, with no shuffle."""
    return count_up(u8, 64) % 3


@helper
def last_run(source: int, size: int) -> tuple[int, Any]:
    """Where the last step of 63 bytes starts, and which lanes lie inside the image there."""
    start = (size - 1) // 63 * 63
    return source + start, count_up(u8, 64) < size - start


@helper
def to_bytes(vector: Any) -> Any:
    """Clamp signed lanes to 0..255."""
    return cast(min(max(vector, 0), 255), u8)
