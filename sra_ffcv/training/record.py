"""What rank 0 reads from a run's folder and writes to it."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from sra_ffcv.errors import InputError
from sra_ffcv.training.checkpoints import Checkpoints, save_tensors
from sra_ffcv.training.data import Data
from sra_ffcv.training.models import channel_statistics, plain_weights
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.run_folder import RunFolder


class Record(contextlib.ExitStack):
    """Holds the folder's lock and TensorBoard's file from `open` until it is closed."""

    def __init__(self, folder: RunFolder, recipe: Recipe, data: Data) -> None:
        super().__init__()
        self.folder, self.recipe, self.data = folder, recipe, data
        self._checkpoints = Checkpoints(folder.path)
        self.identity = {"recipe": recipe.model_dump(mode="json"), "fingerprints": data.fingerprints}

    def open(self) -> dict[str, Any]:
        """The checkpoint to continue from: empty for a new run, and only `history` for a finished one."""
        folder = self.folder
        self.enter_context(folder.lock())
        if folder.finished and folder.info_file.exists():
            state = {**folder.info(), "recipe": folder.recipe().model_dump(mode="json")}
            found = {"history": folder.metrics(), "finished": True}
        elif (checkpoint := self._checkpoints.load()) is not None:
            state = found = checkpoint
        else:
            folder.check_unused()
            return {}
        if changes := self.differences(state):
            raise InputError(
                f"{folder.path} holds another run: {changes}. Choose another --out, or undo that"
            )
        return found

    def differences(self, other: dict[str, Any]) -> str:
        changes = self.recipe.differences(other["recipe"])
        for name, now in self.data.fingerprints.items():
            if (before := other["fingerprints"][name]) != now:
                how = "had other content" if before and now else "was used" if before else "was not used"
                changes.append(f"{name}.beton {how}")
        return "; ".join(changes)

    def begin(self, model: torch.nn.Module, checkpoint: dict[str, Any]) -> None:
        data = self.data
        mean, std = channel_statistics(self.recipe, model)
        info = {
            "data": str(data.train.path.parent.absolute()),
            "fingerprints": data.fingerprints,
            "mean": mean,
            "std": std,
            "num_classes": data.num_classes,
            "classes": data.classes,
        }
        self.folder.describe(self.recipe, info)
        if checkpoint:
            self._write_results(checkpoint)
        # Points beyond the checkpoint are from an epoch that will be repeated.
        repeated = len(checkpoint.get("history", ())) + 1
        self._board = self.enter_context(SummaryWriter(self.folder.path / "tensorboard", purge_step=repeated))

    def save(self, state: dict[str, Any], ends_epoch: bool) -> None:
        if ends_epoch:
            self._plot(state["history"][-1])
        self._checkpoints.save({**self.identity, **state})
        if ends_epoch:
            self._write_results(state)

    def finish(self, model: torch.nn.Module) -> None:
        save_tensors(plain_weights(model), self.folder.model_file)

    def _write_results(self, state: dict[str, Any]) -> None:
        scores = state["scores"] and {name: tensor.numpy() for name, tensor in state["scores"].items()}
        self.folder.write_results(state["history"], scores)

    def _plot(self, line: dict[str, Any]) -> None:
        for name, value in line.items():
            if name != "epoch" and isinstance(value, int | float):
                self._board.add_scalar(name, value, line["epoch"])
        if counts := line["score_histogram"]:
            edges = np.linspace(0, 1, len(counts) + 1)
            middles = (edges[:-1] + edges[1:]) / 2
            moments = sum(counts), line["score_mean"] * sum(counts), np.dot(counts, middles**2)
            self._board.add_histogram_raw("scores", 0, 1, *moments, edges[1:].tolist(), counts, line["epoch"])
        self._board.flush()
