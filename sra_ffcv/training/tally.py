"""Adds up an epoch's losses, scores and times. All are sums, so ranks and restarts combine by adding."""

import math
from typing import Any

import numpy as np
import torch

from sra_ffcv.loading.dual import Batch
from sra_ffcv.training.ranks import Ranks

BINS = 20
EXPLORE, REFINE = 0, 1


class Tally:
    def __init__(self, num_samples: int, ranks: Ranks) -> None:
        self._ranks = ranks
        self._losses = torch.zeros(2, dtype=torch.float64, device=ranks.device)
        # The GPU fills this copy when it gets there, so reading it never waits.
        self._losses_so_far = torch.zeros(2, dtype=torch.float64, pin_memory=ranks.device.type == "cuda")
        times = ("training_seconds", "seconds", "device_seconds", "data_wait", "refinement_wait")
        self._sums: dict[str, np.ndarray] = {
            **{name: np.zeros(()) for name in times},
            "images": np.zeros(2),
            "histogram": np.zeros(BINS, np.int64),
            "scores": np.zeros(num_samples, np.float32),
            "scored": np.zeros(num_samples, np.int32),
        }

    def add(self, loss: torch.Tensor, batch: Batch) -> None:
        sums = self._sums
        phase = EXPLORE if batch.scores is None else REFINE
        self._losses[phase].add_(loss, alpha=len(batch.indices))
        self._losses_so_far.copy_(self._losses, non_blocking=True)
        sums["images"][phase] += len(batch.indices)
        sums["data_wait"] += batch.data_wait / self._ranks.size
        sums["refinement_wait"] += batch.refinement_wait / self._ranks.size
        if batch.scores is not None:
            sums["histogram"] += np.histogram(batch.scores, BINS, (0, 1))[0]
            np.add.at(sums["scores"], batch.indices, batch.scores)
            np.add.at(sums["scored"], batch.indices, 1)

    def add_time(self, seconds: float, training: bool) -> None:
        self._sums["device_seconds"] += seconds
        self._sums["seconds"] += seconds / self._ranks.size
        self._sums["training_seconds"] += training * seconds / self._ranks.size

    def loss_so_far(self) -> float:
        """This rank's mean loss, which on a GPU lags by the batches still in flight."""
        return float(self._losses_so_far.sum()) / max(self._sums["images"].sum(), 1)

    def totals(self) -> dict[str, torch.Tensor]:
        """The sums over all ranks. Every rank must call this."""
        own = {"losses": self._losses} | {name: torch.from_numpy(array) for name, array in self._sums.items()}
        return {name: self._ranks.sum(tensor) for name, tensor in own.items()}

    def restore(self, totals: dict[str, torch.Tensor]) -> None:
        if self._ranks.first:
            self._losses.copy_(totals["losses"])
            self._losses_so_far.copy_(totals["losses"])
            for name, array in self._sums.items():
                array[...] = totals[name].numpy()


def summary(totals: dict[str, torch.Tensor]) -> dict[str, Any]:
    """The training part of a line of metrics.jsonl."""
    losses, images = totals["losses"], totals["images"]
    return {
        "train_loss": _mean(losses.sum(), images.sum()),
        "explore_loss": _mean(losses[EXPLORE], images[EXPLORE]),
        "refine_loss": _mean(losses[REFINE], images[REFINE]),
        "score_mean": _mean(totals["scores"].sum(dtype=torch.float64), images[REFINE]),
        "score_histogram": totals["histogram"].tolist() if images[REFINE] else None,
        "images_per_second": _mean(images.sum(), totals["training_seconds"]),
        **{
            name: float(totals[name])
            for name in ("seconds", "device_seconds", "data_wait", "refinement_wait")
        },
    }


def fold_scores(
    earlier: dict[str, torch.Tensor] | None, totals: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor] | None:
    """Add an epoch to each sample's `latest` score, its `mean`, and the `count` of epochs that scored it."""
    scored = totals["scored"] > 0
    if not scored.any():
        return earlier
    now = totals["scores"] / totals["scored"]
    nothing = torch.full_like(now, math.nan)
    earlier = earlier or {"latest": nothing, "mean": nothing, "count": torch.zeros_like(totals["scored"])}
    count = earlier["count"] + scored
    mean = (earlier["mean"].nan_to_num() * earlier["count"] + now.nan_to_num()) / count
    return {"latest": torch.where(scored, now, earlier["latest"]), "mean": mean, "count": count}


def _mean(total: torch.Tensor, count: torch.Tensor) -> float | None:
    return float(total / count) if count else None
