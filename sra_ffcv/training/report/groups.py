"""Finds runs, and puts those that differ only in their seed together."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sra_ffcv.errors import InputError
from sra_ffcv.training.recipe import Machine, Recipe
from sra_ffcv.training.results import Results
from sra_ffcv.training.run_folder import RunFolder

# Precision and the micro-batch may change when a run continues, but they do change what is learned.
_IGNORED = {"seed", *Machine.model_fields} - {"precision", "micro_batch"}


@dataclasses.dataclass
class Group:
    """`settings` are the recipe's keys and the data's fingerprints. `runs` are by seed."""

    recipe: Recipe
    settings: dict[str, Any]
    runs: dict[int, RunFolder] = dataclasses.field(default_factory=dict)
    name: str = ""

    @functools.cached_property
    def results(self) -> Results:
        return Results([self.runs[seed] for seed in sorted(self.runs)])

    def curves(self, metric: str) -> np.ma.MaskedArray:
        """[runs, epochs], masked where a run has no value."""
        histories = self.results.histories
        values = np.full((len(histories), max(map(len, histories))), np.nan)
        for row, lines in zip(values, histories, strict=True):
            row[: len(lines)] = [line.get(metric) for line in lines]
        return np.ma.masked_invalid(values)


def find_groups(paths: Sequence[str | os.PathLike[str]]) -> list[Group]:
    """Each path is a run, or a folder with runs anywhere under it."""
    found: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths):
        if not path.is_dir():
            raise InputError(
                f"{path} is not the folder of a run" if path.exists() else f"{path} does not exist"
            )
        if not (folders := list(_runs_under(path, set()))):
            raise InputError(f"{path} holds no run: no folder in it has run.json and recipe.yaml")
        found |= {folder.resolve(): Path(os.path.abspath(folder)) for folder in folders}  # noqa: PTH100
    alike: dict[str, list[Group]] = {}
    for run in map(RunFolder, found.values()):
        recipe = run.recipe()
        settings = recipe.model_dump(mode="json", exclude=_IGNORED) | {"data": run.info()["fingerprints"]}
        groups = alike.setdefault(json.dumps(settings, sort_keys=True), [])
        # A repeat of a seed is no new sample, and would shrink the deviation.
        if (group := next((group for group in groups if recipe.seed not in group.runs), None)) is None:
            groups.append(group := Group(recipe, settings))
        group.runs[recipe.seed] = run
    groups = [group for groups in alike.values() for group in groups]
    _name(groups)
    return groups


def differing_keys(groups: Sequence[Group]) -> list[str]:
    first = groups[0].settings
    return [key for key in first if any(group.settings[key] != first[key] for group in groups)]


def _runs_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, since people gather runs with them."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    run = RunFolder(folder)
    if run.info_file.is_file() and run.recipe_file.is_file():
        yield folder
    for child in sorted(folder.iterdir()):
        if child.is_dir():
            yield from _runs_under(child, seen)


def _name(groups: list[Group]) -> None:
    """By the folder that a group has to itself, or else by its runs' folders."""
    owners: dict[Path, set[int]] = {}
    for number, group in enumerate(groups):
        for run in group.runs.values():
            for folder in (run.path, *run.path.parents):
                owners.setdefault(folder, set()).add(number)
    homes = []
    for number, group in enumerate(groups):
        paths = [run.path for run in group.runs.values()]
        shared = Path(os.path.commonpath(paths))
        if shared.name.startswith("seed-") and owners[shared.parent] == {number}:
            shared = shared.parent  # A sweep's row that has only one run so far.
        homes.append([shared] if owners[shared] == {number} else paths)
    root = os.path.commonpath([path.parent for home in homes for path in home])
    for group, home in zip(groups, homes, strict=True):
        group.name = ", ".join(str(path.relative_to(root)) for path in home)
