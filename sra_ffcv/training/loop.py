"""The training loop. Every method of both papers runs through it: they differ in loader and loss alone."""

import itertools
import math
import os
import signal
import time
from typing import Any

import numpy as np
import torch

from sra_ffcv.beton.progress import bar, counted
from sra_ffcv.errors import InputError
from sra_ffcv.training.data import open_data, training_loader, validation_loader
from sra_ffcv.training.footprint import check_fits
from sra_ffcv.training.models import create_model
from sra_ffcv.training.operator_weights import OperatorWeights
from sra_ffcv.training.ranks import Ranks, join
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.record import Record
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.step import Step
from sra_ffcv.training.stopping import Stopped, StopRequest
from sra_ffcv.training.tally import Tally, fold_scores, summary
from sra_ffcv.training.validation import validate

SHOWN = {
    "explore_loss": "explore {:.3f}",
    "refine_loss": "refine {:.3f}",
    "score_mean": "score {:.2f}",
    "val_loss": "val {:.3f}",
    "val_top1": "top-1 {:.2f}",
    "val_top5": "top-5 {:.2f}",
    "images_per_second": "{:,.0f} images/s",
}


def train(
    recipe: Recipe, data_dir: str | os.PathLike[str], run_dir: str | os.PathLike[str]
) -> list[dict[str, Any]]:
    """Start or continue the run in `run_dir`, and return its metrics, one entry per epoch.

    On SIGTERM, SIGUSR1 or Ctrl-C it writes a checkpoint and raises `Stopped`.
    """
    stop = StopRequest()
    with join(recipe) as ranks, Record(RunFolder(run_dir), recipe, open_data(recipe, data_dir)) as record:
        if changes := record.differences(ranks.on_first(lambda: record.identity)):
            raise InputError(f"rank {ranks.rank} was started differently from rank 0, where {changes}")
        checkpoint = ranks.on_first(record.open)
        if checkpoint.get("finished"):
            ranks.say(f"The run in {record.folder.path} is already finished.")
            return checkpoint["history"]
        try:
            return Training(record, ranks, stop).run(checkpoint)
        except torch.OutOfMemoryError:
            raise InputError("the GPU is out of memory. A lower --micro-batch keeps the batch size") from None
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise InputError(
                "BatchNorm needs two images in a pass. Raise --batch-size or --micro-batch"
            ) from None


class Training:
    def __init__(self, record: Record, ranks: Ranks, stop: StopRequest) -> None:
        self.recipe, self.data = record.recipe, record.data
        self.record, self.ranks, self.stop = record, ranks, stop
        self.history: list[dict[str, Any]] = []
        self.scores: dict[str, torch.Tensor] | None = None
        self.tally = Tally(len(self.data.train), ranks)

    def run(self, checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
        recipe, data, ranks = self.recipe, self.data, self.ranks
        model = create_model(recipe, data.num_classes, starting_weights=not checkpoint)
        self.step = Step(recipe, model, ranks)
        self.learner = None
        if recipe.weight_steps:
            self.learner = OperatorWeights(recipe, data, self.step, ranks, lambda: self.history)
        with (
            training_loader(
                recipe, data, self.step, self.learner.policies if self.learner else None
            ) as self.loader,
            validation_loader(recipe, data.val, data.val_indices, model, ranks.device) as self.val_loader,
            self.stop,
        ):
            check_fits(self.step, min(recipe.batch_size, self.loader.num_samples // 2) // ranks.size)
            ranks.on_first(lambda: self.record.begin(model, checkpoint))
            self._introduce()
            if checkpoint:
                self._restore(checkpoint)
            self._clock = self._saved_at = time.monotonic()
            while len(self.history) < recipe.epochs:
                # A run that stopped after an epoch's last update has only its validation left.
                if self.loader.epoch == len(self.history):
                    self._train_epoch()
                self._end_epoch()
            ranks.on_first(lambda: self.record.finish(self.step.result))
        ranks.say(f"Finished. The weights are in {self.record.folder.model_file}")
        return self.history

    def _train_epoch(self) -> None:
        loader, title = self.loader, f"epoch {self.loader.epoch + 1}/{self.recipe.epochs}"
        self._reseed()
        extent: dict[str, Any] = {"total": loader.updates_per_epoch, "initial": loader.updates_done}
        with bar(title, self.ranks.first, leave=False, delay=0.1, unit=" updates", **extent) as progress:
            for images, labels in loader:
                self.tally.add(
                    self.step(images, labels, loader.batch, loader.updates_per_epoch), loader.batch
                )
                if loader.batch.ends_update:
                    progress.set_postfix_str(f"loss {self.tally.loss_so_far():.3f}", refresh=False)
                    progress.update()
                    self._count_time(training=True)
                    self._save_or_stop_if_due()
                    self._reseed()

    def _end_epoch(self) -> None:
        learned = self.learner.learn(lambda: self.stop.number) if self.learner else {}
        batches = itertools.takewhile(lambda _: not self.stop.number, self.val_loader)
        measured = validate(self.step.result, batches, self.ranks, self.step.autocast)
        self._count_time(training=False)
        self._save_or_stop_if_due()  # This leaves if a signal cut any rank's validation short.
        totals = self._checked_totals()
        line = {"epoch": len(self.history) + 1, **measured, **summary(totals), **learned}
        self.history.append(line | {"lr": self.step.lr, "ranks": self.ranks.size})
        self.scores = fold_scores(self.scores, totals)
        self.tally = Tally(len(self.data.train), self.ranks)
        self._save(None)
        self._count_time(training=False)
        figures = [form.format(line[name]) for name, form in SHOWN.items() if line[name] is not None]
        self.ranks.say("  ".join([f"epoch {line['epoch']}/{self.recipe.epochs}", *figures]))

    def _save_or_stop_if_due(self) -> None:
        """Signals and clocks differ between ranks, so they agree first, and all act after the same update."""
        overdue = time.monotonic() - self._saved_at >= 60 * self.recipe.checkpoint_minutes
        diverged = not math.isfinite(self.tally.loss_so_far())
        number, due = self.ranks.max(self.stop.number, overdue or diverged)
        if number or due:
            self._save(self._checked_totals())
        if number:
            self.ranks.say(
                f"\nStopped by {signal.Signals(number).name}. The same command continues this run."
            )
            raise Stopped(number)

    def _checked_totals(self) -> dict[str, torch.Tensor]:
        """Every checkpoint passes through here, so none holds a diverged model."""
        totals = self.tally.totals()
        if any(self.ranks.max(not (totals["losses"].isfinite().all() and self.step.is_finite()))):
            raise InputError(
                f"the loss or the weights are no longer finite in epoch {len(self.history) + 1}. "
                "Checkpoints are from before that. Continue in another --precision, "
                "or start again with a lower --lr and a new --out"
            )
        return totals

    def _save(self, unfinished_epoch: dict[str, torch.Tensor] | None) -> None:
        state = {
            **self.step.state_dict(),
            "loader": self.loader.state_dict(),
            "history": self.history,
            "scores": self.scores,
            "tally": unfinished_epoch,
        }
        self.ranks.on_first(lambda: self.record.save(state, ends_epoch=unfinished_epoch is None))
        self._saved_at = time.monotonic()

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        self.step.load_state_dict(checkpoint)
        self.loader.load_state_dict(checkpoint["loader"])
        self.history, self.scores = checkpoint["history"], checkpoint["scores"]
        if checkpoint["tally"]:
            self.tally.restore(checkpoint["tally"])
        checkpoint.clear()  # Callers still hold it, and it would stay in every rank's memory.
        done = f"{counted(self.loader.epoch, 'epoch')} and {counted(self.loader.updates_done, 'update')}"
        self.ranks.say(f"Continuing after {done}.")

    def _reseed(self) -> None:
        """Dropout and Shake-Shake depend on the place in the run alone, so no generator needs saving."""
        place = [self.recipe.seed, self.ranks.rank, self.loader.epoch, self.loader.updates_done]
        seed = int(np.random.SeedSequence(place).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _count_time(self, training: bool) -> None:
        earlier, self._clock = self._clock, time.monotonic()
        self.tally.add_time(self._clock - earlier, training)

    def _introduce(self) -> None:
        recipe, data, ranks = self.recipe, self.data, self.ranks
        precision = str(self.step.autocast or torch.float32).removeprefix("torch.")
        ranks.say(
            f"Training {recipe.model} on {self.loader.num_samples:,} images of {data.num_classes:,} classes, "
            f"{recipe.batch_size:,} per update, at a peak rate of {recipe.lr:g}: "
            f"{counted(ranks.size, 'rank')}, {ranks.device.type}, {precision}."
        )
        if data.val is data.train:
            reason = "" if recipe.holdout else "There is no val.beton. "
            ranks.say(f"{reason}{self.val_loader.num_samples:,} training images are held out for validation.")
