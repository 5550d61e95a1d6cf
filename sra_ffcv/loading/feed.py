"""Turns an epoch's planned updates into batches: the steps of Algorithm 1, and which of them run ahead."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sra_ffcv.errors import InputError
from sra_ffcv.loading.device import Transfer, Upload, fetch
from sra_ffcv.loading.pages import ReadAhead
from sra_ffcv.loading.phases import scores_of
from sra_ffcv.loading.prefetch import Prefetch
from sra_ffcv.loading.scoring import Scorer
from sra_ffcv.ops.augment import Augment
from sra_ffcv.policy.buffer import MISBuffer
from sra_ffcv.policy.policy import Policy


class Loaded(NamedTuple):
    """What the prefetch thread made of one piece. `crops` is the host's copy, kept if it is to be scored."""

    indices: np.ndarray
    policy: Policy | None
    upload: Upload
    crops: np.ndarray | None


class Ready(NamedTuple):
    indices: np.ndarray
    upload: Upload
    scores: np.ndarray | None
    data_wait: float
    refinement_wait: float


@dataclasses.dataclass
class Feed:
    epoch: int
    seed: int
    copies: int
    threads: int | None
    labels: np.ndarray
    decode: Callable[[np.ndarray, np.ndarray], None]
    pad_crop: Augment | None
    cutout: Augment | None
    scorer: Scorer
    transfer: Transfer
    read_ahead: ReadAhead | None

    def __post_init__(self) -> None:
        self._decoded = np.empty(0, np.uint8)  # The prefetch thread's own, and never uploaded.

    def load(self, samples: np.ndarray, policy: Policy | None) -> Loaded:
        """All that needs no model. This runs on the prefetch thread."""
        if self.read_ahead:
            self.read_ahead.advance(len(samples))
        indices = np.tile(samples, self.copies)
        images = self.transfer.empty(len(indices))
        scored = scores_of(policy) is not None
        operations = [self.pad_crop] if scored else [self.pad_crop, self._augment(policy), self.cutout]
        if len(self._decoded) < len(indices):
            self._decoded = np.empty(images.shape, np.uint8)
        decoded = self._decoded[: len(indices)] if any(operations) else images.numpy()
        self.decode(indices, decoded)
        self._apply(operations, decoded, images.numpy(), indices, urgent=False)
        upload = self.transfer.send(images, self.labels[indices])
        return Loaded(indices, policy, upload, images.numpy() if scored else None)

    def update(self, prefetch: Prefetch[Loaded], pieces: int) -> Iterator[Ready]:
        """One update's batches. The model must hold the weights that the update before it left."""
        finished: list[Ready] = []
        finish: Callable[[], Ready] | None = None
        for _ in range(pieces):
            loaded, waited = prefetch.take()
            if (buffer := scores_of(loaded.policy)) is None:
                yield Ready(loaded.indices, loaded.upload, None, waited, 0.0)
                continue
            scores = fetch(self.scorer(*self.transfer.receive(loaded.upload)))
            if finish:  # The CPU augments the piece before, while the GPU scores this one.
                finished.append(finish())
            finish = functools.partial(self._refine, loaded, buffer, scores, waited)
        while finished:
            yield finished.pop(0)
        if finish:  # And the last piece, while the GPU trains on the others.
            yield finish()

    def _refine(
        self, loaded: Loaded, buffer: MISBuffer, wait_for_scores: Callable[[], np.ndarray], waited: float
    ) -> Ready:
        indices, policy, _, crops = loaded
        assert crops is not None
        # The GPU is idle once the scores are here, so what does not need them comes first.
        images = self.transfer.empty(len(indices))
        operations = [self._augment(policy), self.cutout]
        scores, began = np.empty(0), 0.0

        def fill() -> None:
            nonlocal scores, began
            scores, began = wait_for_scores(), time.perf_counter()
            if not np.isfinite(scores).all():
                raise InputError(
                    f"the model's output is not finite in epoch {self.epoch}: training has diverged"
                )
            buffer[indices] = scores
            self._apply(operations, crops, images.numpy(), indices, urgent=True)

        upload = self.transfer.send(images, self.labels[indices], fill)
        return Ready(indices, upload, scores, waited, time.perf_counter() - began)

    def _augment(self, policy: Policy | None) -> Augment | None:
        # RandAugment's stream, so that a seed gives the same pixels here as in a stock loader.
        return Augment(policy, seed=self.seed, stream="RandAugment") if policy else None

    def _apply(
        self,
        operations: list[Augment | None],
        source: np.ndarray,
        out: np.ndarray,
        indices: np.ndarray,
        urgent: bool,
    ) -> None:
        copies = np.arange(len(indices)) // (len(indices) // self.copies)
        for operation in filter(None, operations):
            operation.apply(source, indices, self.epoch, out, self.threads, urgent, copies)
            source = out
