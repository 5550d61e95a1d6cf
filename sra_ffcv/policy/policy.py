"""A policy says which operators each sample gets, and how strongly."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sra_ffcv.errors import InputError, one_of, real_number, whole_number
from sra_ffcv.kernels.jit import entry, helper
from sra_ffcv.policy.apply import Renderer
from sra_ffcv.policy.buffer import MISBuffer
from sra_ffcv.policy.draws import normal, uniform
from sra_ffcv.policy.images import Colour
from sra_ffcv.policy.operators import IDENTITY, OPERATORS, PAPER_OPERATORS
from sra_ffcv.policy.patches import CutoutPolicy, PadCropPolicy
from sra_ffcv.policy.ranges import Ranges

Magnitude = float | str | tuple[float, float] | MISBuffer

_OPERATOR, _CHANCE, _SIGN, _MAGNITUDE, _NOISE, _SLOTS = 0, 1, 2, 3, 4, 6  # The draws of one layer.
_NO_SCORES = np.empty(0, np.float32)


@dataclass(frozen=True)
class Policy:
    """`depth` operators per image. docs/operations.md describes each setting.

    `magnitude` is a fraction of each operator's range: a number, a `(low, high)` pair or `"uniform"` to draw
    one for each layer, or a `MISBuffer` to give all of a sample's layers its score.
    """

    depth: int = 2
    magnitude: Magnitude = 0.3
    operators: Sequence[str] | Mapping[str, float] | None = None
    chance: float = 1.0
    noise: float = 0.0
    bins: int | None = None
    own_magnitudes: Mapping[str, float] = field(default_factory=dict)
    repeats: bool = True
    signs: bool = True
    ranges: Ranges = "paper"
    stretch: float = 1.0
    fill: Colour = 0
    interpolation: str = "bilinear"
    renderer: Renderer = field(init=False, repr=False, compare=False)
    _draws: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        weights, depth = _weights(self.operators), whole_number("depth", self.depth, least=0)
        used = [name for name, weight in zip(OPERATORS, weights, strict=True) if weight]
        if not self.repeats and depth > len(used):
            raise InputError(f"depth {depth} without repeats needs more than {len(used)} operators")
        own = np.full(len(OPERATORS), np.nan)
        for name, magnitude in self.own_magnitudes.items():
            own[_index(name)] = real_number(f"the magnitude of {name}", magnitude, 0, 1)
        settings = (
            *_bounds(self.magnitude),
            real_number("noise", self.noise, least=0),
            real_number("chance", self.chance, 0, 1),
            0.0 if self.bins is None else float(whole_number("bins", self.bins, least=2)),
        )
        renderer = Renderer(self.ranges, self.stretch, self.fill, self.interpolation, used)
        object.__setattr__(self, "renderer", renderer)
        object.__setattr__(
            self, "_draws", (depth, weights, own, settings, bool(self.repeats), bool(self.signs))
        )

    def draw(
        self, keys: np.ndarray, indices: Any = None, copies: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Operators and signed magnitudes, both [samples, depth]. Only a `MISBuffer` needs the indices."""
        scores = _NO_SCORES
        if isinstance(self.magnitude, MISBuffer):
            if indices is None or len(indices) != len(keys):
                raise InputError("a MISBuffer needs the index of each sample")
            scores = self.magnitude.read(indices, copies)
        return _draw(keys, scores, *self._draws)

    def apply(
        self,
        images: np.ndarray,
        keys: np.ndarray,
        indices: Any = None,
        out: np.ndarray | None = None,
        threads: int | None = None,
        urgent: bool = False,
        copies: Any = None,
    ) -> np.ndarray:
        return self.renderer.render(images, *self.draw(keys, indices, copies), out, threads, urgent)


def checked_policy(policy: Any) -> Any:
    if not isinstance(policy, (Policy, CutoutPolicy, PadCropPolicy)):
        raise InputError(
            f"expected a policy, such as Policy(2, 0.3) or timm_policy('rand-m9'), not {policy!r}"
        )
    return policy


def _index(name: str) -> int:
    return OPERATORS.index(one_of("operator", name, OPERATORS))


def _weights(operators: Sequence[str] | Mapping[str, float] | None) -> np.ndarray:
    operators = (
        PAPER_OPERATORS if operators is None else [operators] if isinstance(operators, str) else operators
    )
    weights = np.zeros(len(OPERATORS))
    for name in operators:
        weight = operators[name] if isinstance(operators, Mapping) else 1
        weights[_index(name)] += real_number(f"the weight of {name}", weight, least=0)
    if not weights.any():
        raise InputError("operators must name at least one operator with a weight above zero")
    return weights / weights.max()


def _bounds(magnitude: Magnitude) -> tuple[float, float]:
    if isinstance(magnitude, MISBuffer) or (isinstance(magnitude, str) and magnitude == "uniform"):
        return 0.0, 1.0
    try:
        low, high = magnitude if isinstance(magnitude, (tuple, list)) else (magnitude, magnitude)
        low = real_number("magnitude", low, 0, 1)
        return low, real_number("magnitude", high, low, 1)
    except ValueError:
        raise InputError(
            "magnitude must be a fraction from 0 to 1 (torchvision's 9 is 9 / 30), a (low, high) pair "
            f"of them, 'uniform' or a MISBuffer, not {magnitude!r}"
        ) from None


@helper
def _pick(ends: np.ndarray, draw: float) -> int:
    """`ends` is the running sum of the weights."""
    chosen, point = 0, draw * ends[-1]
    for index in range(len(ends)):
        chosen += ends[index] <= point
    return min(chosen, len(ends) - 1)


@helper
def _add_up(ends: np.ndarray, weights: np.ndarray, taken: np.ndarray) -> None:
    total = 0.0
    for index in range(len(weights)):
        weight = weights[index]
        for operator in taken:
            weight *= operator != index
        total += weight
        ends[index] = total


@entry
def _draw(
    keys: np.ndarray,
    scores: np.ndarray,
    depth: int,
    weights: np.ndarray,
    own: np.ndarray,
    settings: tuple[float, ...],
    repeats: bool,
    signs: bool,
) -> tuple[np.ndarray, np.ndarray]:
    low, high, noise, chance, bins = settings
    operators, magnitudes = np.empty((len(keys), depth), np.int64), np.empty((len(keys), depth))
    ends, taken = np.empty(len(weights)), np.empty(depth, np.int64)
    _add_up(ends, weights, taken[:0])
    for sample, key in enumerate(keys):
        for layer in range(depth):
            slot = _SLOTS * layer
            if not repeats:
                _add_up(ends, weights, taken[:layer])
            operator = taken[layer] = _pick(ends, uniform(key, slot + _OPERATOR))
            if not math.isnan(own[operator]):
                magnitude = own[operator]
            elif len(scores) and not math.isnan(scores[sample]):
                magnitude = scores[sample]
            else:
                draw = uniform(key, slot + _MAGNITUDE)
                magnitude = low + (high - low) * (math.floor(draw * bins) / (bins - 1) if bins else draw)
            if noise:
                magnitude = min(max(magnitude + noise * normal(key, slot + _NOISE), 0.0), 1.0)
            operators[sample, layer] = operator if uniform(key, slot + _CHANCE) < chance else IDENTITY
            magnitudes[sample, layer] = (
                -magnitude if signs and uniform(key, slot + _SIGN) < 0.5 else magnitude
            )
    return operators, magnitudes
