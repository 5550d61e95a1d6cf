"""Times the parts of a recipe's training, alone and together, on the user's data and machine."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from sra_ffcv.beton.progress import bar
from sra_ffcv.loading.dual import Batch, DualLoader
from sra_ffcv.loading.scoring import Scorer
from sra_ffcv.machine import available_cores
from sra_ffcv.training.data import Data, open_data, training_loader, validation_loader
from sra_ffcv.training.models import create_model
from sra_ffcv.training.policies import score_function
from sra_ffcv.training.ranks import Ranks
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.step import Step
from sra_ffcv.training.validation import validate

BUSY = 0.95  # From this share of the speed on cached batches, the loader is not worth tuning.
VALIDATION_BATCHES = 4


class Work(NamedTuple):
    """One batch's part in a measurement. `samples` counts those of all ranks."""

    samples: float
    ends_update: bool = True
    data_wait: float = 0.0
    refinement_wait: float = 0.0


class Timing(NamedTuple):
    """Medians, and each round's images per second. The waits are fractions of the time."""

    images_per_second: float
    data_wait: float
    refinement_wait: float
    rounds: tuple[float, ...] = ()


Loop = Callable[[], Generator[Work]]  # It runs until it is closed.


def bench(
    recipe: Recipe,
    data_dir: str | os.PathLike[str],
    ranks: Ranks,
    seconds: float = 3,
    rounds: int = 3,
    peers: Mapping[str, Loop] | None = None,
) -> dict[str, Any]:
    """Run each loop for about `seconds`, `rounds` times in turn, and return the medians with a verdict."""
    data = open_data(recipe, data_dir)
    samples = np.arange(len(data.train)) if data.train_indices is None else data.train_indices
    # An epoch's short last batches are rare in a run, and each new shape makes a GPU tune its kernels.
    whole = len(samples) - len(samples) % (2 * recipe.batch_size) or len(samples)
    data = dataclasses.replace(data, train_indices=samples[:whole])
    model = create_model(recipe, data.num_classes, starting_weights=False)
    # The rate does not change the time, and with this one a repeated batch cannot make the model diverge.
    step = Step(recipe.model_copy(update={"lr": 1e-12}), model, ranks)
    timings = compare({**_loops(recipe, data, step), **(peers or {})}, ranks, seconds, rounds)
    rates = {name: timing.images_per_second for name, timing in timings.items()}
    rates["validation"], val_samples = _validation_rate(recipe, data, step, ranks)
    epoch = len(samples) / rates["together"] + val_samples / rates["validation"]
    return {
        "model": recipe.model,
        "resolution": recipe.resolution,
        "batch_size": recipe.batch_size,
        "device": torch.cuda.get_device_name(ranks.device) if ranks.device.type == "cuda" else "CPU",
        "precision": str(step.autocast or torch.float32).removeprefix("torch."),
        "ranks": ranks.size,
        "threads": recipe.threads or available_cores(),
        "images_per_second": rates,
        "spread": {name: float(np.ptp(timings[name].rounds)) / rates[name] for name in timings if rounds > 1},
        # Within a round, the two ran one after the other, at nearly the same speed of the machine.
        "share_of_cached": float(np.median(np.divide(timings["together"].rounds, timings["cached"].rounds))),
        "data_wait": timings["together"].data_wait,
        "refinement_wait": timings["together"].refinement_wait,
        "bottleneck": bottleneck(timings),
        "epochs": recipe.epochs,
        "epoch_seconds": epoch,
        "run_seconds": epoch * recipe.epochs,
    }


def bottleneck(timings: Mapping[str, Timing]) -> str:
    loader, cached, together = (timings[name] for name in ("loader", "cached", "together"))
    # At worst the loader and the step take turns. Any loss beyond that is the machine's noise.
    in_turns = loader.images_per_second / (loader.images_per_second + cached.images_per_second)
    lost = 1 - max(together.images_per_second / cached.images_per_second, in_turns)
    if lost <= 1 - BUSY:
        return "step"
    if loader.images_per_second < cached.images_per_second:
        return "loader"
    return "refinement" if together.refinement_wait > lost / 2 else "cores"


def compare(loops: Mapping[str, Loop], ranks: Ranks, seconds: float, rounds: int) -> dict[str, Timing]:
    """The loops take turns, because a shared machine's speed drifts. All ranks must call this together."""
    rows: dict[str, list[np.ndarray]] = {name: [] for name in loops}
    doubles: dict[str, int] = {}
    for _, name in bar("timing", ranks.first, list(itertools.product(range(rounds), loops)), leave=False):
        if name not in doubles:  # This also compiles whatever the loop needs.
            doubles[name] = max(1, math.floor(seconds / _run(loops[name], 1, ranks)[0]))
        elapsed, done = _run(loops[name], doubles[name], ranks)
        rows[name].append(np.sum(done, axis=0) / elapsed)
    timings = {}
    for name, per_second in rows.items():
        rate, _, data_wait, refinement_wait = np.median(per_second, axis=0).tolist()
        timings[name] = Timing(rate, data_wait, refinement_wait, tuple(row[0] for row in per_second))
    return timings


def _run(loop: Loop, doubles: int, ranks: Ranks) -> tuple[float, list[Work]]:
    """Time that many double batches, after one that starts the prefetching."""
    with contextlib.closing(loop()) as batches:
        list(_updates(batches, 2))
        return _timed(lambda: list(_updates(batches, 2 * doubles)), ranks)


def _timed(work: Callable[[], Any], ranks: Ranks) -> tuple[float, Any]:
    """The slowest rank's seconds, so that all ranks draw the same conclusions from them."""
    synchronize = torch.get_device_module(ranks.device).synchronize
    synchronize()
    began = time.perf_counter_ns()
    result = work()
    synchronize()
    return ranks.max(time.perf_counter_ns() - began)[0] / 1e9, result


def _updates(batches: Iterator[Work], count: int) -> Iterator[Work]:
    while count:
        yield (work := next(batches))
        count -= work.ends_update


class _NoModel(torch.nn.Module):
    def __init__(self, classes: int, device: torch.device) -> None:
        super().__init__()
        self.logits = torch.nn.Buffer(torch.zeros(classes, device=device))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.logits.expand(len(images), -1)


def _loops(recipe: Recipe, data: Data, step: Step) -> dict[str, Loop]:
    no_step = copy.copy(step)
    no_step.scorer = _NoModel(data.num_classes, step.device)
    alone, loader = training_loader(recipe, data, no_step), training_loader(recipe, data, step)
    plain = training_loader(recipe.model_copy(update={"phases": ("explore",)}), data, step)
    train = functools.partial(step, updates_per_epoch=loader.updates_per_epoch)
    scorer = Scorer(step.scorer, score_function(recipe), step.autocast, highest_label=0)
    kept = _double_batch(alone)

    def cached(training: bool) -> Generator[Work]:
        for images, labels, batch in itertools.cycle(kept):
            if batch.scores is not None:
                scorer(images, labels)
            if training:
                train(images, labels, batch)
            yield _work(batch, loader)

    loops: dict[str, Loop] = {
        "loader": lambda: from_loader(alone, lambda *_: None),
        "cached": lambda: cached(training=True),
        "together": lambda: from_loader(loader, train),
    }
    if "refine" in recipe.phases:
        loops |= {"randaugment": lambda: from_loader(plain, train), "scoring": lambda: cached(training=False)}
    return loops


def from_loader(
    loader: DualLoader, train: Callable[[torch.Tensor, torch.Tensor, Batch], Any]
) -> Generator[Work]:
    with loader:
        while True:
            for images, labels in loader:
                train(images, labels, loader.batch)
                yield _work(loader.batch, loader)


def _work(batch: Batch, loader: DualLoader) -> Work:
    samples = len(batch.indices) / loader.copies * loader.world_size
    return Work(samples, batch.ends_update, batch.data_wait, batch.refinement_wait)


def _double_batch(loader: DualLoader) -> list[tuple[torch.Tensor, torch.Tensor, Batch]]:
    """An epoch's first two updates. Batches of one size share their tensors, to spare the GPU's memory."""
    by_size: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    batches: Iterable[Any] = itertools.takewhile(lambda _: loader.batch.update < 2, loader)
    with loader:
        return [(*by_size.setdefault(len(tensors[1]), tensors), loader.batch) for tensors in batches]


def _validation_rate(recipe: Recipe, data: Data, step: Step, ranks: Ranks) -> tuple[float, int]:
    with validation_loader(recipe, data.val, data.val_indices, step.model, ranks.device) as loader:
        for count in 1, VALIDATION_BATCHES:  # The first pass warms up.
            batches = itertools.islice(loader, count)
            elapsed, result = _timed(
                functools.partial(validate, step.result, batches, ranks, step.autocast), ranks
            )
    return result["val_images"] / elapsed, loader.num_samples
