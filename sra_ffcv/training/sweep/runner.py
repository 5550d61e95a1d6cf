"""Trains the runs of a grid, one after another."""

import contextlib
import functools
import gc
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from sra_ffcv.errors import InputError
from sra_ffcv.training.data import open_data
from sra_ffcv.training.loop import train
from sra_ffcv.training.models import timm_name
from sra_ffcv.training.policies import phase_policies
from sra_ffcv.training.ranks import Ranks
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.sweep.grid import Row


def _check(rows: Sequence[Row], data: Path) -> None:
    """Find in seconds the mistakes that would otherwise show when their row's turn comes."""
    opened = {}
    for row in rows:
        timm_name(row.recipe.model)
        phase_policies(row.recipe, 1)
        if (holdout := row.recipe.holdout) not in opened:
            opened[holdout] = open_data(row.recipe, data).fingerprints
        for _, run in row.runs():
            if run.info_file.exists() and run.info()["fingerprints"] != opened[holdout]:
                raise InputError(f"{run.path} was trained on other data than {data}. Choose another --out")


def train_rows(rows: Sequence[Row], data: Path, ranks: Ranks) -> list[str]:
    """Finish every run that no other sweep is training, and return the errors of those that failed.

    Each row gets its first seed before any gets its second, so that a rough table comes early.
    """
    _check(rows, data)
    queue = [run for same_seed in zip(*(row.runs() for row in rows), strict=True) for run in same_seed]
    failures = []
    for number, (recipe, run) in enumerate(queue, start=1):
        with contextlib.ExitStack() as held:
            if not ranks.on_first(functools.partial(_claim, run, held)):
                continue
            ranks.say(f"\nRun {number} of {len(queue)}: {run.path}")
            try:
                train(recipe, data, run.path)
            except InputError as error:
                if ranks.size > 1:  # The other ranks may know nothing of it, and still be in that run.
                    raise
                print(f"This run failed: {error}", file=sys.stderr)
                failures.append(f"{run.path}: {error}")
        gc.collect()  # The next model needs the GPU memory that this one's reference cycles hold.
    return failures


def _claim(run: RunFolder, held: contextlib.ExitStack) -> bool:
    if run.finished:
        return False
    try:
        held.enter_context(FileLock(run.path / ".sweep-lock").acquire(blocking=False))
    except Timeout:
        print(f"Leaving {run.path} to the sweep that is training it.", flush=True)
        return False
    return True
