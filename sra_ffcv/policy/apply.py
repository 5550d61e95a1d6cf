"""Applies given operators at given magnitudes. It needs only NumPy and Numba."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from sra_ffcv.errors import InputError, one_of
from sra_ffcv.kernels.chain import run_chains
from sra_ffcv.kernels.jit import entry
from sra_ffcv.policy.images import Colour, rgb, source_and_target
from sra_ffcv.policy.operators import OPERATORS, compiled
from sra_ffcv.policy.ranges import Ranges, arguments, range_table


def apply_operators(
    images: np.ndarray,
    operators: Any,
    magnitudes: Any,
    out: np.ndarray | None = None,
    threads: int | None = None,
    *,
    ranges: Ranges = "paper",
    stretch: float = 1.0,
    fill: Colour = 0,
    interpolation: str = "bilinear",
) -> np.ndarray:
    """Apply `OPERATORS[operators[i, d]]` at `magnitudes[i, d]` to `images[i]`, for each layer d in turn.

    `images` is uint8 [N, H, W, 3], and so is the result. Magnitudes lie in [-1, 1], and the sign is the
    direction. `out` may be `images`. `threads` defaults to the cores that the process may use.
    """
    renderer = Renderer(ranges, stretch, fill, interpolation)
    operators, magnitudes = np.asarray(operators), np.asarray(magnitudes)
    if operators.ndim != 2 or operators.shape != magnitudes.shape:
        raise InputError(
            "operators and magnitudes must both have shape [images, depth], "
            f"not {list(operators.shape)} and {list(magnitudes.shape)}"
        )
    if operators.size and (operators.dtype.kind not in "iu" or magnitudes.dtype.kind not in "iuf"):
        raise InputError(
            f"operators must be indices into OPERATORS and magnitudes numbers, not {operators.dtype} "
            f"and {magnitudes.dtype}"
        )
    operators, magnitudes = operators.astype(np.int64, "C"), magnitudes.astype(np.float64, "C")
    if (at := _first_wrong(operators.ravel(), magnitudes.ravel(), len(OPERATORS))) >= 0:
        if not 0 <= (wrong := operators.flat[at]) < len(OPERATORS):
            raise InputError(f"unknown operator {wrong}: OPERATORS has indices 0 to {len(OPERATORS) - 1}")
        raise InputError(f"a magnitude must be a number from -1 to 1, not {magnitudes.flat[at]}")
    return renderer.render(images, operators, magnitudes, out, threads)


@entry
def _first_wrong(operators: np.ndarray, magnitudes: np.ndarray, known: int) -> int:
    for at in range(len(operators)):
        if not (0 <= operators[at] < known and abs(magnitudes[at]) <= 1):
            return at
    return -1


class Renderer:
    """Checked settings of how operators look, with the step from draws to pixels."""

    def __init__(
        self,
        ranges: Ranges,
        stretch: float,
        fill: Colour,
        interpolation: str,
        used: Collection[str] = OPERATORS,
    ) -> None:
        self.table, self.fill, self.used = range_table(ranges, stretch), rgb(fill), tuple(used)
        self.nearest = one_of("interpolation", interpolation, ("bilinear", "nearest")) == "nearest"

    def render(
        self,
        images: np.ndarray,
        operators: np.ndarray,
        magnitudes: np.ndarray,
        out: np.ndarray | None,
        threads: int | None,
        urgent: bool = False,
    ) -> np.ndarray:
        images, out = source_and_target(images, out, len(operators))
        values = arguments(self.table, operators, magnitudes, images.shape[1], images.shape[2])
        run_chains(
            images, out, _addresses(self.used)[operators], values, self.fill, self.nearest, threads, urgent
        )
        return out


@functools.cache
def _addresses(used: tuple[str, ...]) -> np.ndarray:
    kernels = [compiled(name) if name in used else None for name in OPERATORS]
    return np.array([kernel.address if kernel else 0 for kernel in kernels], np.int64)
