"""The files of a run. Reading them needs no torch."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import yaml
from filelock import FileLock, Timeout

from sra_ffcv.errors import InputError
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.recipe_files import load_recipe

FORMAT = 1
RECIPE_HEADER = "# The resolved recipe of this run. `sra-ffcv train` rewrites it.\n"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.recipe_file = self.path / "recipe.yaml"
        self.info_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.scores_file = self.path / "scores.npz"
        self.model_file = self.path / "model.pt"

    @property
    def finished(self) -> bool:
        return self.model_file.is_file()

    def recipe(self) -> Recipe:
        self.info()
        return load_recipe(self.recipe_file)

    def info(self) -> dict[str, Any]:
        """The data's folder, fingerprints and classes, and the channel statistics that the model expects."""
        if not self.info_file.is_file():
            raise InputError(f"{self.path} is not the folder of a run: it has no {self.info_file.name}")
        info = _parse(self.info_file.read_bytes(), self.info_file)
        check_format(info, self.info_file)
        return info

    def metrics(self) -> list[dict[str, Any]]:
        """One entry for each finished epoch."""
        lines = self.metrics_file.read_bytes().splitlines() if self.metrics_file.is_file() else []
        return [_parse(line, self.metrics_file) for line in lines if line.strip()]

    def scores(self) -> dict[str, np.ndarray] | None:
        """Each training sample's `latest` and `mean` score, NaN if it has none, and their `count`."""
        if not self.scores_file.is_file():
            return None
        with np.load(self.scores_file) as arrays:
            return dict(arrays)

    def lock(self) -> contextlib.AbstractContextManager[Any]:
        """Keep other runs out. The system frees the lock however this process ends."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, where the run's folder is needed")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another run is using {self.path}. Stop it, or choose another --out") from None

    def check_unused(self) -> None:
        """Refuse to start afresh over results, or over files that are not a run's."""
        taken = [path for path in (self.model_file, self.metrics_file, self.scores_file) if path.exists()]
        if self.recipe_file.exists():
            if not self.recipe_file.read_bytes().startswith(RECIPE_HEADER.encode()):
                taken.append(self.recipe_file)
        elif self.info_file.exists():
            taken.append(self.info_file)
        if taken:
            raise InputError(
                f"{self.path} holds {taken[0].name} but no checkpoint to continue from. Choose another --out"
            )

    def describe(self, recipe: Recipe, info: dict[str, Any]) -> None:
        settings = yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, default_flow_style=None)
        _write_text(self.recipe_file, RECIPE_HEADER + settings)
        _write_text(self.info_file, json.dumps({"format": FORMAT, **info}, indent=1) + "\n")

    def write_results(self, history: list[dict[str, Any]], scores: dict[str, np.ndarray] | None) -> None:
        """Both files are written whole from what a checkpoint holds, so no epoch is lost or doubled."""
        _write_text(self.metrics_file, "".join(json.dumps(line) + "\n" for line in history))
        if scores is not None:
            with replacing(self.scores_file) as file:
                np.savez(file, allow_pickle=False, **scores)


def check_format(content: dict[str, Any], path: Path) -> None:
    if (found := content.get("format")) != FORMAT:
        raise InputError(f"{path} has format {found}, and this version of sra-ffcv reads format {FORMAT}")


@contextlib.contextmanager
def replacing(path: Path, keep_as: Path | None = None) -> Iterator[BinaryIO]:
    """Write a file that takes its name only once it is whole and on disk. The old one becomes `keep_as`."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_as and path.exists():
            path.replace(keep_as)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _parse(text: bytes, path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(content := json.loads(text), dict):
            return content
    raise InputError(f"{path} is damaged: it is not the JSON that training wrote")
