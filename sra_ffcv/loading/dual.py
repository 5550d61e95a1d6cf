"""Exact Sample-aware RandAugment in any training loop."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Self

import numpy as np
import torch

from sra_ffcv.errors import InputError, one_of, whole_number
from sra_ffcv.loading import plan
from sra_ffcv.loading.base import BetonLoader, Data
from sra_ffcv.loading.device import IMAGENET_MEAN, IMAGENET_STD
from sra_ffcv.loading.feed import Feed
from sra_ffcv.loading.pages import ReadAhead
from sra_ffcv.loading.phases import Phase, schedule
from sra_ffcv.loading.pipeline import Pipeline
from sra_ffcv.loading.place import Place
from sra_ffcv.loading.prefetch import Prefetch
from sra_ffcv.loading.scoring import Score, Scorer, papers_score
from sra_ffcv.loading.watch import WeightWatch
from sra_ffcv.ops.decoders import CenterCropDecoder, RandomResizedCropDecoder
from sra_ffcv.ops.patches import Cutout, PadCrop
from sra_ffcv.policy.buffer import MISBuffer
from sra_ffcv.policy.crops import RandomResizedCrop

SCALE, RATIO = RandomResizedCrop.scale, RandomResizedCrop.ratio


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """About the batch that a DualLoader handed out last."""

    phase: str  # "explore" or "refine"
    epoch: int
    update: int  # Its number within the epoch.
    indices: np.ndarray  # The sample in each row.
    scores: np.ndarray | None  # Each row's score, if the update is scored.
    share: float  # The batch's fraction of its update, over all ranks.
    weight: float  # The factor for its mean loss: the share, times the ranks that DDP averages over.
    ends_update: bool
    data_wait: float  # Seconds spent waiting for the prefetch thread.
    refinement_wait: float  # Seconds from having the scores to having sent the augmented batch.


class DualLoader(BetonLoader):
    """Yields (images, labels), for exploration and refinement updates in turn. One `iter()` is one epoch.

    A refinement batch is scored by `model` when the loop asks for it, and not before. `batch_size` is per
    process. `update_size`, the samples per weight update over all ranks, sets gradient accumulation.
    docs/dual-loader.md describes every setting.
    """

    def __init__(
        self,
        data: Data,
        model: torch.nn.Module,
        batch_size: int = 256,
        resolution: int | None = None,
        seed: int = 0,
        *,
        update_size: int | None = None,
        indices: Any = None,
        order: str = "auto",
        crop: str = "auto",
        scale: tuple[float, float] = SCALE,
        ratio: tuple[float, float] = RATIO,
        interpolation: str = "bicubic",
        padding: int = 4,
        flip: bool = True,
        cutout: int = 0,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        explore: Phase = "uniform",
        refine: Phase = "score",
        depth: int = 2,
        epsilon: float = 2.0,
        gamma: float | None = None,
        score: Score | None = None,
        autocast: torch.dtype | None = None,
        copies: int = 1,
        threads: int | None = None,
        distributed: bool = True,
    ) -> None:
        super().__init__(data, indices, batch_size, resolution, mean, std, threads, distributed)
        self.seed, self.copies = whole_number("seed", seed, least=0), whole_number("copies", copies)
        self._update_size = None if update_size is None else whole_number("update_size", update_size)
        self.indices.sort()
        self._place = Place(self.beton, self.indices, self.seed, order)
        self._update_sizes()  # Refuses too few samples now, rather than at the first batch.
        self.mis_buffer = MISBuffer(len(self.beton), self.copies)
        self._schedules = {
            name: schedule(name, phase, depth, self.mis_buffer)
            for name, phase in zip(plan.PHASES, (explore, refine), strict=True)
        }
        score = score or papers_score(epsilon, gamma)
        self._scorer = Scorer(model, score, autocast, int(self.beton.labels[self.indices].max()))
        self._cutout = Cutout(cutout, seed=seed) if whole_number("cutout", cutout, least=0) else None
        padded = one_of("crop", crop, ("auto", "resized", "pad")) == "pad" or (crop == "auto" and self.small)
        if padded and (scale, ratio) != (SCALE, RATIO):
            raise InputError(
                'scale and ratio do not apply to a padded crop. To use them, pass crop="resized"'
            )
        self._pad_crop = PadCrop(padding, flip, seed=seed) if padded else None
        shared: dict[str, Any] = {"interpolation": interpolation, "threads": threads}
        self._pipeline = Pipeline(
            self.beton,
            CenterCropDecoder(self.resolution, self.resolution, **shared)
            if padded
            else RandomResizedCropDecoder(self.resolution, scale, ratio, flip=flip, seed=seed, **shared),
        )
        self._batch: Batch | None = None

    @property
    def batch(self) -> Batch:
        if self._batch is None:
            raise AttributeError("the loader has not handed out a batch yet")
        return self._batch

    @property
    def update_size(self) -> int:
        return self._update_size or self.batch_size * self.world_size

    @property
    def updates_per_epoch(self) -> int:
        return len(self._update_sizes())

    def __len__(self) -> int:
        """The batches in a whole epoch. Every rank has as many."""
        leg = plan.Leg(self.world_size, self.update_size, 0)
        return sum(plan.piece_count(size, leg, self.batch_size) for size in self._update_sizes())

    def _update_sizes(self) -> list[int]:
        return plan.update_sizes(self.num_samples, self.update_size, self.world_size)

    @property
    def epoch(self) -> int:
        """The epoch under way. It advances when its last batch is handed out."""
        return self._place.epoch

    @property
    def updates_done(self) -> int:
        """How many of this epoch's updates have been handed out whole."""
        return self._place.updates_done

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next `iter()`. A place just loaded within that epoch is kept."""
        epoch = whole_number("epoch", epoch, least=0)
        if epoch != self.epoch or self._place.entered:
            self.close()
            self._place.start_epoch(epoch)

    @property
    def sampler(self) -> Self:
        """Lightning, and loops written for DistributedSampler, call `loader.sampler.set_epoch`."""
        return self

    def state_dict(self) -> dict[str, Any]:
        """The place after the last whole update handed out, in plain types. It is the same on every rank."""
        return self._place.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` continue from a saved place, with any number of ranks."""
        self._place.load_state_dict(state)
        self.close()

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        self.close()
        # Looked up in each epoch, because frameworks move the model after its loader is built.
        ranks, like = self._ranks, self._scorer.typical_tensor()
        with torch.cuda.device_of(like):  # Ranks compare settings, and NCCL uses the current GPU.
            updates = self._place.enter(ranks, self.update_size, self.batch_size)
        feed = self._feed(updates, like)
        jobs = (
            functools.partial(feed.load, samples, policy)
            for update in updates
            for policy in [self._schedules[update.phase](feed.epoch + update.start / self.num_samples)]
            for samples in update.pieces
        )
        # Scoring takes all of an update's pieces at once.
        ahead = 2 + max(len(update.pieces) for update in updates)
        with self._begin() as iteration:
            prefetch = iteration.enter_context(closing(Prefetch(jobs, ahead, feed.transfer.bind_thread)))
            watch = iteration.enter_context(closing(WeightWatch(self._scorer.model)))
            for update in updates:
                for piece, ready in enumerate(feed.update(prefetch, len(update.pieces)), 1):
                    prefetch.check_open()
                    share = len(ready.indices) / (update.size * self.copies)
                    self._batch = batch = Batch(
                        phase=update.phase,
                        epoch=feed.epoch,
                        update=update.number,
                        indices=ready.indices,
                        scores=ready.scores,
                        share=share,
                        weight=share * ranks.size,
                        ends_update=piece == len(update.pieces),
                        data_wait=ready.data_wait,
                        refinement_wait=ready.refinement_wait,
                    )
                    if batch.ends_update:
                        self._place.finish(update)
                    watch.lend(scored=ready.scores is not None)
                    yield feed.transfer.receive(ready.upload)
                    watch.check(batch.ends_update)

    def _feed(self, updates: list[plan.Update], like: torch.Tensor) -> Feed:
        read_ahead = None
        if self._place.order == "pages":
            samples = np.concatenate([piece for update in updates for piece in update.pieces])
            read_ahead = ReadAhead(self.beton, self._pipeline.descriptor, samples)
        return Feed(
            epoch=self.epoch,
            seed=self.seed,
            copies=self.copies,
            threads=self.threads,
            labels=self.beton.labels,
            decode=self._pipeline.for_epoch(self.epoch),
            pad_crop=self._pad_crop,
            cutout=self._cutout,
            scorer=self._scorer,
            transfer=self._transfer(like.device, like.dtype),
            read_ahead=read_ahead,
        )
