"""Other libraries' ranges, and the step from magnitudes to the arguments of kernels."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from sra_ffcv.errors import InputError, one_of, real_number
from sra_ffcv.kernels.jit import entry
from sra_ffcv.policy.operators import OPERATORS, ROUNDINGS, TABLE, Range

Ranges = str | Mapping[str, Range]

_SHEARS, _TRANSLATIONS = ("ShearX", "ShearY"), ("TranslateX", "TranslateY")
_ENHANCERS = "Brightness", "Color", "Sharpness", "Contrast"

# Each set lists what differs from the paper's. torchvision translates the other way.
RANGES: dict[str, dict[str, Range]] = {
    "paper": {},
    "torchvision": {
        **dict.fromkeys(_TRANSLATIONS, Range(0, -150 / 331, signed=True, rounding="truncate")),
        "Solarize": Range(255, 0),
        "Posterize": Range(0, 4, rounding="nearest"),
    },
    "wide": {
        **dict.fromkeys(_SHEARS, Range(0, 0.99, signed=True)),
        **dict.fromkeys(_TRANSLATIONS, Range(0, -32, signed=True, rounding="truncate", pixels=True)),
        "Rotate": Range(0, 135, signed=True),
        **dict.fromkeys(_ENHANCERS, Range(1, 1.99, signed=True)),
        "Solarize": Range(255, 0),
        "Posterize": Range(0, 6, rounding="nearest"),
    },
    "timm": {
        **dict.fromkeys(_ENHANCERS, Range(0.1, 1.9)),
        "Solarize": Range(0, 256, rounding="truncate"),
        "Posterize": Range(8, 4, rounding="truncate"),
        "SolarizeAdd": Range(0, 110, rounding="truncate"),
    },
    "timm-inc": {
        **dict.fromkeys(_ENHANCERS, Range(1, 1.9, signed=True, least=0.1)),
        "Solarize": Range(256, 0, rounding="truncate"),
        "Posterize": Range(4, 8, rounding="truncate"),
        "SolarizeAdd": Range(0, 110, rounding="truncate"),
    },
}
_START, _SPAN, _SIGNED, _ROUNDING, _SIDE, _LEAST, _MOST = range(7)
_TRUNCATE, _NEAREST = ROUNDINGS.index("truncate"), ROUNDINGS.index("nearest")


def range_table(ranges: Ranges = "paper", stretch: float = 1.0) -> np.ndarray:
    """A row of numbers for each operator, for `arguments`."""
    given = ranges if isinstance(ranges, Mapping) else RANGES[one_of("set of ranges", ranges, RANGES)]
    for name, chosen in given.items():
        if not isinstance(chosen, Range):
            raise InputError(f"the range of {name} must be a Range, not {chosen!r}")
        one_of("operator", name, OPERATORS)
    return _table(tuple(given.items()), real_number("stretch", stretch, 0, 100))


@functools.lru_cache(maxsize=64)
def _table(given: tuple[tuple[str, Range], ...], stretch: float) -> np.ndarray:
    rows = []
    for name, operator in TABLE.items():
        used = dict(given).get(name, operator.range)
        side = 0 if used.pixels else (None, "height", "width").index(operator.side)
        limits = np.clip([used.least, used.most], *operator.limits)
        span = (used.stop - used.start) * stretch
        rows.append([used.start, span, used.signed, ROUNDINGS.index(used.rounding), side, *limits])
    return np.array(rows, np.float64)


@entry
def arguments(
    table: np.ndarray, operators: np.ndarray, magnitudes: np.ndarray, height: int, width: int
) -> np.ndarray:
    """Each kernel's argument (a slope, pixels, degrees, a factor...) for checked int64 and float64 arrays."""
    values = np.empty(operators.shape)
    for image in range(operators.shape[0]):
        for layer in range(operators.shape[1]):
            row, magnitude = table[operators[image, layer]], magnitudes[image, layer]
            change = row[_SPAN] * (magnitude if row[_SIGNED] else abs(magnitude))
            change *= (1, height, width)[int(row[_SIDE])]
            if row[_ROUNDING] == _TRUNCATE:
                change = np.trunc(change + math.copysign(1e-9, change))  # 0.29 * 100 is 28.999...
            elif row[_ROUNDING] == _NEAREST:
                change = np.rint(change)
            values[image, layer] = min(max(row[_START] + change, row[_LEAST]), row[_MOST])
    return values
