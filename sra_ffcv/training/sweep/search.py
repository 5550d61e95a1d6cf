"""RandAugment's search: the grid competes on held-out training data, and the winner trains on all of it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sra_ffcv.errors import InputError
from sra_ffcv.training.results import in_hours
from sra_ffcv.training.sweep.grid import Row

HOLDOUT = 0.1


def search(
    rows: Sequence[Row],
    seeds: int,
    data: Path,
    finish: Callable[[Sequence[Row]], None],
    say: Callable[[str], None],
) -> None:
    """`finish` brings rows as far as it can, and prints their table. The search itself runs `seeds` seeds."""
    if not rows[0].cells:
        raise InputError(
            "a search needs rows to choose from, such as --vary depth 1 2 3 --vary magnitude 0.5 0.9"
        )
    if "holdout" in rows[0].cells:
        raise InputError(
            "a search compares its rows on the same held-out images, so holdout cannot be varied"
        )
    out, holdout = rows[0].within, rows[0].recipe.holdout or HOLDOUT
    candidates = [row.moved(out / "search", holdout, seeds) for row in rows]
    finish(candidates)
    results = [row.results() for row in candidates]
    if not all(result.complete for result in results):
        say("The best row is chosen when all of these runs have finished.")
        return
    _, best = max(zip(results, rows, strict=True), key=lambda pair: pair[0].final("val_top1").mean or 0)
    cost = in_hours(sum(result.device_hours for result in results))
    say(f"\nThe best row is {best.label}. The search took {cost} device hours.")
    if (data / "val.beton").exists():
        finish([best.moved(out / "final", 0, best.seeds)])
    else:
        say(f"{data} has no val.beton, so no unseen images are left to measure that choice on.")
