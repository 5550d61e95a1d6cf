"""Turns a recipe's augmentation keys into the policy of each phase, and the score."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sra_ffcv.errors import InputError
from sra_ffcv.policy.buffer import MISBuffer
from sra_ffcv.policy.operators import PAPER_OPERATORS
from sra_ffcv.policy.policy import Policy
from sra_ffcv.policy.score import euclidean_score, magnitude_score
from sra_ffcv.training.recipe import Recipe

Magnitude = float | tuple[float, float]
PhasePolicy = Policy | None | Callable[[float], Policy | None]


def phase_policies(recipe: Recipe, num_samples: int) -> tuple[PhasePolicy, PhasePolicy]:
    """The policies of the two halves of a double batch. A recipe with one phase uses it for both."""
    phases = [
        _exploration(recipe) if phase == "explore" else policy(recipe, MISBuffer(num_samples, recipe.copies))
        for phase in recipe.phases
    ]
    return phases[0], phases[-1]


def policy(recipe: Recipe, magnitude: Magnitude | MISBuffer, depth: int | None = None) -> Policy | None:
    """None at depth 0, where no operator is applied."""
    depth = recipe.depth if depth is None else depth
    if depth == 0:
        return None
    own = recipe.own_magnitudes
    # A policy's magnitudes end at 1, so larger ones become fractions of stretched ranges.
    stretch = 1.0
    if isinstance(magnitude, MISBuffer):
        if max(own.values(), default=0) > 1:
            raise InputError("own_magnitudes above 1 would stretch the scores too: they need phases: explore")
    else:
        stretch = float(max(1, np.max(magnitude), *own.values()))
        magnitude = _plain(np.divide(magnitude, stretch))
    return Policy(
        depth=depth,
        magnitude=magnitude,
        operators=_operators(recipe),
        chance=recipe.chance,
        noise=recipe.noise / stretch,
        bins=recipe.bins,
        own_magnitudes={name: value / stretch for name, value in own.items()},
        ranges=recipe.ranges,
        stretch=stretch,
        fill=recipe.fill,
        interpolation=recipe.interpolation,
    )


def score_function(recipe: Recipe) -> Callable[..., Any]:
    if recipe.score == "euclidean":
        return euclidean_score
    return functools.partial(magnitude_score, epsilon=recipe.epsilon, gamma=recipe.gamma)


def _exploration(recipe: Recipe) -> PhasePolicy:
    first, last = recipe.magnitude, recipe.final_magnitude
    if last is None:
        return policy(recipe, first, recipe.explore_depth)

    def scheduled(epochs_done: float) -> Policy | None:
        done = min(epochs_done / recipe.epochs, 1)
        magnitude = np.multiply(first, 1 - done) + np.multiply(last, done)
        return policy(recipe, _plain(magnitude), recipe.explore_depth)

    scheduled(recipe.epochs)  # A wrong final magnitude must not wait for the last epoch to show.
    return scheduled


def _plain(magnitude: np.ndarray) -> Magnitude:
    return (float(magnitude[0]), float(magnitude[1])) if magnitude.ndim else float(magnitude)


def _operators(recipe: Recipe) -> list[str] | dict[str, float]:
    chosen = PAPER_OPERATORS if recipe.operators is None else recipe.operators
    for name in recipe.drop_operators:
        if name not in chosen:
            raise InputError(f"drop_operators names {name!r}, which is not among {', '.join(chosen)}")
    kept = [name for name in chosen if name not in recipe.drop_operators]
    return {name: chosen[name] for name in kept} if isinstance(chosen, dict) else kept
