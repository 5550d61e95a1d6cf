"""The scoring pass: step 2 of Algorithm 1."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from sra_ffcv.errors import InputError, real_number
from sra_ffcv.policy.score import magnitude_score

Score = Callable[[Any, torch.Tensor], torch.Tensor]


@dataclasses.dataclass
class Scorer:
    """Scores crops in training mode and without gradients, as the paper's authors do."""

    model: nn.Module
    score: Score
    autocast: torch.dtype | None
    highest_label: int

    def __post_init__(self) -> None:
        if not isinstance(self.model, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not {type(self.model).__name__}")
        if not callable(self.score):
            raise InputError(f"score must be a function of (output, labels), not {self.score!r}")
        if self.autocast not in (None, torch.bfloat16, torch.float16):
            raise InputError(f"autocast must be torch.bfloat16, torch.float16 or None, not {self.autocast!r}")
        # A pass through DDP broadcasts buffers, and without gradients makes the next pass skip that.
        if isinstance(wrapper := getattr(self.model, "_orig_mod", self.model), DistributedDataParallel):
            self.model = wrapper.module
        # timm's models state their classes, so the first exploration step need not trip over a label.
        if isinstance(classes := getattr(self.model, "num_classes", None), int) and classes:
            self._check_classes(classes)

    def typical_tensor(self) -> torch.Tensor:
        """A tensor on the device, and of the type, in which the model takes its images."""
        tensors = itertools.chain(self.model.parameters(), self.model.buffers())
        return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))

    def _check_classes(self, classes: int) -> None:
        if self.highest_label >= classes:
            raise InputError(
                f"the data has label {self.highest_label}, outside the model's {classes} classes"
            )

    def __call__(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        # Inside a caller's autocast, weights cached here without gradients would be reused for training.
        precision = torch.autocast(
            images.device.type, self.autocast, enabled=self.autocast is not None, cache_enabled=False
        )
        with torch.no_grad():
            with _training_mode(self.model), precision:
                output = self.model(images)
            if isinstance(logits := _logits(output), torch.Tensor):
                self._check_classes(logits.shape[-1])
            scores = torch.as_tensor(self.score(output, labels)).float()
        if scores.shape != labels.shape:
            raise InputError(f"score must give one number per image, not a shape of {list(scores.shape)}")
        return scores


def papers_score(epsilon: float, gamma: float | None) -> Score:
    epsilon = real_number("epsilon", epsilon, least=0)
    gamma = None if gamma is None else real_number("gamma", gamma, least=0)

    def score(output: Any, labels: torch.Tensor) -> torch.Tensor:
        if not isinstance(logits := _logits(output), torch.Tensor):
            raise InputError(
                f"there are no logits in the {type(output).__name__} that the model returned. "
                "Pass score=, a function of (output, labels)"
            )
        return magnitude_score(logits, labels, epsilon, gamma)

    return score


def _logits(output: Any) -> Any:
    """Inception returns a tuple that starts with them, and Hugging Face's models a mapping."""
    if isinstance(output, Mapping):
        return output.get("logits")
    return output[0] if isinstance(output, tuple | list) else output


@contextlib.contextmanager
def _training_mode(model: nn.Module) -> Iterator[None]:
    """A model that is training is left alone, so that layers frozen on purpose stay frozen."""
    modes = [] if model.training else [(module, module.training) for module in model.modules()]
    if modes:
        model.train()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
