"""Learns how often to draw each operator, between the epochs of an ordinary run."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sra_ffcv.errors import InputError
from sra_ffcv.policy.draws import sample_keys
from sra_ffcv.policy.patches import CutoutPolicy
from sra_ffcv.policy.policy import Policy
from sra_ffcv.training.bilevel import Weights, second_order_term
from sra_ffcv.training.data import Data, training_loader
from sra_ffcv.training.optimisation import learning_rate
from sra_ffcv.training.pixels import Pixels
from sra_ffcv.training.policies import PhasePolicy, phase_policies
from sra_ffcv.training.ranks import Ranks
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.step import Step

LEAST = 1e-6  # An operator's share never reaches 0, from which it could not recover.


class OperatorWeights:
    """Its only state is the last line of metrics, which `history` gives, so it resumes with the run."""

    def __init__(
        self,
        recipe: Recipe,
        data: Data,
        step: Step,
        ranks: Ranks,
        history: Callable[[], list[dict[str, Any]]],
    ) -> None:
        self._recipe, self._data, self._model, self._ranks, self._history = (
            recipe,
            data,
            step.model,
            ranks,
            history,
        )
        self._initial = _initial_chances(recipe)
        self._policies_after = functools.lru_cache(maxsize=1)(self._build_policies)
        self.policies = functools.partial(self._policy, 0), functools.partial(self._policy, 1)
        # These passes are in float32, which takes twice the memory of mixed precision.
        self._size = max(2, min(recipe.batch_size, recipe.micro_batch // 2))
        self._pixels = Pixels(recipe, step.model, data.val)
        plain = {"cutout": 0, "copies": 1, "micro_batch": self._size, "seed": recipe.seed + 2**32}
        self._crops = training_loader(recipe.model_copy(update=plain), data, step, (None, None))

    @property
    def chances(self) -> dict[str, float]:
        history = self._history()
        return history[-1]["operator_weights"] if history else self._initial

    def _build_policies(self, epochs_done: int) -> tuple[PhasePolicy, PhasePolicy]:
        weighted = self._recipe.model_copy(update={"operators": self.chances, "drop_operators": ()})
        return phase_policies(weighted, len(self._data.train))

    def _policy(self, half: int, epochs_done: float) -> Policy | None:
        return _at(self._policies_after(len(self._history()))[half], epochs_done)

    def learn(self, stopped: Callable[[], int]) -> dict[str, Any]:
        """Take the steps that fall in the epoch just trained. Every rank must call this."""
        recipe, epoch = self._recipe, len(self._history())
        chances = torch.tensor(list(self.chances.values()), dtype=torch.float64)
        total = torch.zeros_like(chances)
        for number in range(*(done * recipe.weight_steps // recipe.epochs for done in (epoch, epoch + 1))):
            # The loop then drops this result, and a continued run starts these steps again.
            if any(self._ranks.max(stopped())):
                break
            term = self._term(number, epoch + 0.5, chances).to(chances)
            term -= term @ chances
            # The term's size follows the rate, the model and the loss. Its direction is what counts.
            total += (term / term.square().mean().sqrt()).nan_to_num(0, 0, 0)
        moved = chances.log() - recipe.weight_rate * self._ranks.sum(total) / self._ranks.size
        chances = moved.softmax(0).clamp(min=LEAST)
        return {"operator_weights": dict(zip(self.chances, (chances / chances.sum()).tolist(), strict=True))}

    def _term(self, number: int, epochs_done: float, chances: Tensor) -> Tensor:
        recipe, pixels, device = self._recipe, self._pixels, self._ranks.device
        random = np.random.default_rng([recipe.seed, self._ranks.rank, number])
        with self._crops as loader:
            loader.set_epoch(number)
            images, labels = next(iter(loader))
            indices = loader.batch.indices
        policy = self._policy(0, epochs_done) or self._policy(1, epochs_done)
        assert policy and self._data.val_indices is not None
        keys = sample_keys(recipe.seed, "operator weights", number, indices)
        trials = list(
            trial_batches(policy, list(self.chances), pixels.restored(images), keys, indices, random)
        )
        cutout_keys = sample_keys(recipe.seed, "operator weights' cutout", number, indices)
        trials = [(CutoutPolicy(recipe.cutout).apply(batch, cutout_keys), tried) for batch, tried in trials]
        held_out = random.permutation(self._data.val_indices)[: self._size]
        seed = int(random.integers(2**62))

        def training_losses(weights: Weights) -> Iterator[Tensor]:
            for batch, tried in trials:
                torch.manual_seed(seed)  # Other dropout on each side would drown the difference.
                logits = self._forward(weights, pixels.normalised(batch))
                losses = functional.cross_entropy(
                    logits, labels, reduction="none", label_smoothing=recipe.label_smoothing
                )
                rows = functional.one_hot(torch.from_numpy(tried), len(chances)).to(device, torch.float64)
                yield losses.double() @ rows / len(batch)

        def validation_loss(weights: Weights) -> Tensor:
            truth = torch.from_numpy(self._data.val.labels[held_out]).to(device)
            return functional.cross_entropy(
                self._forward(weights, pixels.normalised(pixels.centres(held_out))), truth
            )

        weights: Weights = {
            name: weight for name, weight in self._model.named_parameters() if weight.requires_grad
        }
        rate = learning_rate(recipe, epochs_done)
        return second_order_term(weights, chances.to(device), training_losses, validation_loss, rate)

    def _forward(self, weights: Weights, images: Tensor) -> Tensor:
        """In training mode, on copies of BatchNorm's statistics."""
        buffers = {name: buffer.clone() for name, buffer in self._model.named_buffers()}
        return torch.func.functional_call(self._model, (weights, buffers), (images,))


def trial_batches(
    policy: Policy,
    names: list[str],
    images: np.ndarray,
    keys: np.ndarray,
    indices: np.ndarray,
    random: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As many batches as names, each with the position in `names` of the operator that each row tries.

    Every image tries every operator in one of its layers and keeps its other draws, so the losses differ by
    that operator alone. Each batch mixes the operators, or BatchNorm would undo much of what each one does.
    """
    rows = np.arange(len(images))
    layers = random.integers(policy.depth, size=len(images))
    operators, magnitudes = policy.draw(keys, indices)
    alone = [dataclasses.replace(policy, operators=[name]).draw(keys, indices) for name in names]
    own_operators, own_magnitudes = map(np.stack, zip(*alone, strict=True))
    for turn in range(len(names)):
        tried = (rows + turn) % len(names)
        operators[rows, layers] = own_operators[tried, rows, layers]
        magnitudes[rows, layers] = own_magnitudes[tried, rows, layers]
        yield policy.renderer.render(images, operators, magnitudes, None, None), tried


def _at(phase: PhasePolicy, epochs_done: float) -> Policy | None:
    return phase(epochs_done) if callable(phase) else phase


def _initial_chances(recipe: Recipe) -> dict[str, float]:
    explore, refine = (_at(phase, 0) for phase in phase_policies(recipe, 1))
    policy = explore or refine
    weights = +Counter(policy.operators if policy else ())
    if len(weights) < 2:
        raise InputError("to learn the operators' weights, a recipe needs a depth above 0 and two operators")
    return {name: weight / weights.total() for name, weight in weights.items()}
