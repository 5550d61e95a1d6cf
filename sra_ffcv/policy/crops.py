"""Which part of each image a decoder shows: torchvision's random resized crop, or its resize and centre crop.

Both give windows: int64 [N, 2, 6], for each image the fields of an `Axis` for its rows and for its columns.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.kernels.jit import entry, helper
from sra_ffcv.policy.draws import uniform

MAX_SIDE = 65_535  # A beton's own limit.
_ATTEMPTS = 10
_TOP, _LEFT, _FLIP = range(2 * _ATTEMPTS, 2 * _ATTEMPTS + 3)  # Slots, after each attempt's area and aspect.


def height_and_width(name: str, size: Any) -> tuple[int, int]:
    """A size given as one side or as (height, width)."""
    sides = tuple(size) if isinstance(size, tuple | list) or np.ndim(size) == 1 else (size, size)
    if len(sides) != 2:
        raise InputError(f"{name} must be one side or (height, width), not {size!r}")
    height, width = (whole_number(name, side) for side in sides)
    if max(height, width) > MAX_SIDE:
        raise InputError(f"{name} must be at most {MAX_SIDE:,} pixels, not {size!r}")
    return height, width


def _interval(name: str, bounds: Any) -> tuple[float, float]:
    values = tuple(bounds) if np.iterable(bounds) else ()
    if len(values) != 2 or not all(isinstance(value, Real) for value in values):
        raise InputError(f"{name} must be two numbers, (low, high), not {bounds!r}")
    if not (0 <= values[0] <= values[1] < math.inf and values[1] > 0):
        raise InputError(f"{name} must be (low, high) with 0 <= low <= high and high above 0, not {bounds!r}")
    return float(values[0]), float(values[1])


@dataclass(frozen=True)
class RandomResizedCrop:
    """`scale` bounds the crop's share of the image's area, and `ratio` its width over its height."""

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", _interval("scale", self.scale))
        object.__setattr__(self, "ratio", _interval("ratio", self.ratio))
        if self.scale[0] > 1:
            raise InputError(
                f"scale is a share of the image's area, so it cannot start above 1: {self.scale}"
            )
        if self.ratio[0] == 0:
            raise InputError(f"ratio must lie above 0, not {self.ratio}")
        if not isinstance(self.flip, bool | np.bool_):
            raise InputError(f"flip must be True or False, not {self.flip!r}")

    def windows(self, heights: Any, widths: Any, size: tuple[int, int], keys: np.ndarray) -> np.ndarray:
        sides = np.array((heights, widths), np.int64)
        return _random_windows(sides, size, keys, self.scale, self.ratio, bool(self.flip))


@helper
def _box(height: int, width: int, key: Any, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    """Top, left, height and width."""
    for attempt in range(_ATTEMPTS):
        area = height * width * (scale[0] + (scale[1] - scale[0]) * uniform(key, 2 * attempt))
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** uniform(key, 2 * attempt + 1)
        rows, columns = np.rint(math.sqrt(area / aspect)), np.rint(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = uniform(key, _TOP) * (height - rows + 1), uniform(key, _LEFT) * (width - columns + 1)
            return int(top), int(left), int(rows), int(columns)
    # No attempt fitted: take the largest central crop of an allowed shape.
    tall = max(int(np.rint(width / ratio[0])), 1) if width / height < ratio[0] else height
    wide = max(int(np.rint(height * ratio[1])), 1) if width / height > ratio[1] else width
    return (height - tall) // 2, (width - wide) // 2, tall, wide


@entry
def _random_windows(sides: Any, size: Any, keys: Any, scale: Any, ratio: Any, flip: bool) -> np.ndarray:
    windows = np.zeros((len(keys), 2, 6), np.int64)
    for at in range(len(keys)):
        box = _box(sides[0, at], sides[1, at], keys[at], scale, ratio)
        for axis in range(2):
            windows[at, axis, 0], windows[at, axis, 1] = box[axis], box[2 + axis]
            windows[at, axis, 2] = windows[at, axis, 4] = size[axis]
        windows[at, 1, 5] = flip and uniform(keys[at], _FLIP) < 0.5
    return windows


def centre_windows(
    heights: Any, widths: Any, size: tuple[int, int], resize: int | tuple[int, int]
) -> np.ndarray:
    """Resize to `resize`, which is the short side or (height, width), and keep the middle `size`."""
    sides = np.array((heights, widths), np.int64)
    if isinstance(resize, tuple):
        resized = np.array(resize)[:, None]
    else:
        resized = resize * sides // np.maximum(np.minimum(*sides), 1)
    counts = np.array(size)[:, None]
    spare = resized - counts
    windows = np.zeros((6, *sides.shape), np.int64)
    windows[1], windows[2], windows[4] = sides, resized, counts
    # torchvision rounds a margin's half to even, and rounds a border's half down.
    windows[3] = np.where(spare < 0, -(-spare // 2), np.rint(spare / 2))
    return np.ascontiguousarray(windows.T)
