"""The table of operators. A new one is a kernel and a row here."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sra_ffcv.errors import one_of, real_number
from sra_ffcv.kernels import colour, geometry, histogram
from sra_ffcv.kernels.frame import KERNEL
from sra_ffcv.kernels.jit import by_address

ROUNDINGS = ("none", "truncate", "nearest")


@dataclass(frozen=True)
class Range:
    """How a magnitude m becomes an operator's argument: `start + m * (stop - start)`.

    Unless `signed`, the sign of m is ignored. A translation's range is a fraction of the image's side, or
    with `pixels` a distance. `rounding` makes the distance from `start` a whole number. The result is kept
    between `least` and `most`.
    """

    start: float
    stop: float
    signed: bool = False
    rounding: Literal["none", "truncate", "nearest"] = "none"
    pixels: bool = False
    least: float = -1e9
    most: float = 1e9

    def __post_init__(self) -> None:
        for name in "start", "stop", "least":
            real_number(f"a range's {name}", getattr(self, name))
        real_number("a range's most", self.most, least=self.least)
        one_of("rounding", self.rounding, ROUNDINGS)


class Operator(NamedTuple):
    kernel: Callable[..., None] | None
    range: Range  # The paper's.
    limits: tuple[float, float] = (-math.inf, math.inf)  # The arguments that the kernel can take.
    side: Literal["height", "width", None] = None  # What a translation is a fraction of.


_UNUSED, _FACTOR = Range(0, 0), Range(1, 1.9, signed=True)
_SHEARS, _FACTORS = (-geometry.MAX_SHEAR, geometry.MAX_SHEAR), (0, colour.MAX_FACTOR)
_DISTANCES = -geometry.MAX_SIDE - 1, geometry.MAX_SIDE + 1

TABLE = {
    "ShearX": Operator(geometry.shear_x, Range(0, 0.3, signed=True), _SHEARS),
    "ShearY": Operator(geometry.shear_y, Range(0, 0.3, signed=True), _SHEARS),
    "TranslateX": Operator(geometry.translate_x, Range(0, 0.45, signed=True), _DISTANCES, "width"),
    "TranslateY": Operator(geometry.translate_y, Range(0, 0.45, signed=True), _DISTANCES, "height"),
    "Rotate": Operator(geometry.rotate, Range(0, 30, signed=True)),  # degrees
    "Brightness": Operator(colour.brightness, _FACTOR, _FACTORS),
    "Color": Operator(colour.color, _FACTOR, _FACTORS),
    "Sharpness": Operator(colour.sharpness, _FACTOR, _FACTORS),
    "Contrast": Operator(colour.contrast, _FACTOR, _FACTORS),
    "Solarize": Operator(colour.solarize, Range(256, 0), (0, 256)),  # the threshold
    "Posterize": Operator(colour.posterize, Range(0, 4), (0, 8)),  # bits dropped
    "Equalize": Operator(histogram.equalize, _UNUSED),
    "AutoContrast": Operator(histogram.autocontrast, _UNUSED),
    "Identity": Operator(None, _UNUSED),
    # Not in the paper. timm's policies need them.
    "Invert": Operator(colour.invert, _UNUSED),
    "SolarizeAdd": Operator(colour.solarize_add, Range(0, 110), (0, 128)),  # added to values below 128
}
OPERATORS = tuple(TABLE)
IDENTITY = OPERATORS.index("Identity")
PAPER_OPERATORS = OPERATORS[: IDENTITY + 1]


@functools.cache
def compiled(name: str) -> Any:
    kernel = TABLE[name].kernel
    return kernel and by_address(kernel, KERNEL)
