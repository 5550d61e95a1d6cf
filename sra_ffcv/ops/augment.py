"""FFCV operations that apply a policy to uint8 RGB images."""

import dataclasses
from typing import Any

import numpy as np
from ffcv.pipeline.state import State

from sra_ffcv.errors import InputError
from sra_ffcv.ops.base import KeyedOperation
from sra_ffcv.policy.buffer import MISBuffer
from sra_ffcv.policy.policy import Magnitude, Policy, checked_policy
from sra_ffcv.policy.presets import trivial_augment


class Augment(KeyedOperation):
    """Any policy as an FFCV operation. Between epochs, `policy` or `magnitude` may be replaced."""

    def __init__(self, policy: Any, *, seed: int | None = None, stream: str | None = None) -> None:
        super().__init__(seed, stream)
        self.policy = checked_policy(policy)

    @property
    def magnitude(self) -> Magnitude:
        return self.policy.magnitude

    @magnitude.setter
    def magnitude(self, magnitude: Magnitude) -> None:
        self.policy = dataclasses.replace(self.policy, magnitude=magnitude)

    def apply(
        self,
        images: np.ndarray,
        indices: Any,
        epoch: int,
        out: np.ndarray | None = None,
        threads: int | None = None,
        urgent: bool = False,
        copies: Any = None,
    ) -> np.ndarray:
        """What the operation makes of these samples in this epoch, without a loader."""
        return self.policy.apply(
            images, self.keys(epoch, indices, copies), indices, out, threads, urgent, copies
        )

    def process(
        self,
        source: Any,
        out: np.ndarray,
        indices: np.ndarray,
        copies: np.ndarray,
        epoch: int,
        threads: int | None,
    ) -> None:
        self.apply(source, indices, epoch, out, threads, copies=copies)

    def declare_state_and_memory(self, previous_state: State) -> tuple[State, Any]:
        name, shape = type(self).__name__, tuple(map(int, previous_state.shape or ()))
        if not previous_state.jit_mode:
            raise InputError(
                f"{name} works on NumPy images: put it before ToTensor and other torch operations"
            )
        if previous_state.dtype != np.uint8 or len(shape) != 3 or shape[2] != 3:
            raise InputError(
                f"{name} needs uint8 images of shape (H, W, 3), not {np.dtype(previous_state.dtype)} "
                f"of shape {shape}: put it after the image decoder and before any normalisation"
            )
        scores = getattr(self.policy, "magnitude", None)
        if isinstance(scores, MISBuffer) and len(scores) < len(self.metadata):
            raise InputError(
                f"the MISBuffer has {len(scores):,} samples, but the beton has {len(self.metadata):,}"
            )
        return self.declare(previous_state, shape)


class RandAugment(Augment):
    """`depth` random operators per image. It takes every setting of `Policy`."""

    def __init__(
        self,
        depth: int = 2,
        magnitude: Magnitude = 0.3,
        *,
        seed: int | None = None,
        stream: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(Policy(depth, magnitude, **settings), seed=seed, stream=stream)


class TrivialAugment(Augment):
    """One random operator at a random magnitude, on the wide ranges. It takes every setting of `Policy`."""

    def __init__(self, *, seed: int | None = None, stream: str | None = None, **settings: Any) -> None:
        super().__init__(trivial_augment(**settings), seed=seed, stream=stream)


class SingleOperator(Augment):
    """One named operator, applied with a chance, in a random direction unless `signs=False`."""

    def __init__(
        self,
        operator: str,
        magnitude: Magnitude = 0.3,
        chance: float = 1.0,
        *,
        seed: int | None = None,
        stream: str | None = None,
        **settings: Any,
    ) -> None:
        policy = Policy(1, magnitude, [operator], chance, **settings)
        super().__init__(policy, seed=seed, stream=operator if stream is None else stream)
