"""A closer look at one group: its scores, its hardest samples and its features."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sra_ffcv.errors import InputError
from sra_ffcv.training.data import Data, open_data
from sra_ffcv.training.policies import phase_policies
from sra_ffcv.training.report import charts
from sra_ffcv.training.report.features import Viewer, chosen_samples, embed
from sra_ffcv.training.report.groups import Group
from sra_ffcv.training.results import Spread
from sra_ffcv.training.run_folder import RunFolder


@dataclasses.dataclass
class Sample:
    index: int
    score: float
    name: str | None = None
    label: str | None = None
    picture: str | None = None
    predicted: str | None = None


class Details:
    """A part that needs missing data or weights is left out, and `notes` says why."""

    def __init__(self, group: Group, folder: Path | None, hardest: int, features: int) -> None:
        self.group, self.notes = group, list[str]()
        self.distribution = charts.score_distribution(group)
        self.weights = _learned_weights(group)
        self.hardest = hardest_samples(group.results.runs, hardest)
        self.features: dict[str, Any] | None = None
        results = group.results
        self.run, lines = max(
            zip(results.runs, results.histories, strict=True), key=lambda pair: len(pair[1])
        )
        recipe = group.recipe
        if self.weights:
            recipe = recipe.model_copy(
                update={"operators": lines[-1]["operator_weights"], "drop_operators": ()}
            )
        if not (self.hardest or features):
            return
        with self._part("Names, pictures and features are left out"):
            data = _same_data(self.run, folder)
            self._name_samples(data)
            with self._part("Predictions and features are left out"):
                viewer = Viewer(self.run, data)
                self._predict(viewer, data)
                phase = phase_policies(recipe, len(data.train))[-1]
                if features and (policy := phase(len(lines)) if callable(phase) else phase):
                    indices = chosen_samples(data, features)
                    self.features = _figure(data, indices, *embed(*viewer.features(indices, policy)))

    @contextlib.contextmanager
    def _part(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self.notes.append(f"{consequence}: {error}")

    def _name_samples(self, data: Data) -> None:
        names = data.train.names() if self.hardest else None
        for sample in self.hardest:
            sample.name = names[sample.index] if names else None
            sample.label = _class_name(data, data.train.labels[sample.index])
            sample.picture = charts.thumbnail(data.train.image(sample.index))

    def _predict(self, viewer: Viewer, data: Data) -> None:
        if self.hardest:
            labels = viewer.predictions(np.array([sample.index for sample in self.hardest]))
            for sample, label in zip(self.hardest, labels, strict=True):
                sample.predicted = _class_name(data, label)


def hardest_samples(runs: list[RunFolder], count: int) -> list[Sample]:
    """Those with the lowest mean score, over all epochs and runs that scored them."""
    scored = [scores for run in runs if (scores := run.scores()) is not None]
    if not scored:
        return []
    times = np.sum([scores["count"] for scores in scored], axis=0)
    sums = np.sum([np.nan_to_num(scores["mean"]) * scores["count"] for scores in scored], axis=0)
    # In a short run, an image that was scored only in the first epoch would pass for a hard one.
    known = np.flatnonzero(times > np.median(times[times > 0]) / 2)
    means = sums[known] / times[known]
    return [Sample(int(known[at]), float(means[at])) for at in means.argsort(kind="stable")[:count]]


def _same_data(run: RunFolder, folder: Path | None) -> Data:
    """Other data would put the wrong pictures to the scores."""
    info = run.info()
    folder = folder or Path(info["data"])
    if not (folder / "train.beton").exists():
        raise InputError(f"{folder} has no train.beton. --data says where the data is now")
    data = open_data(run.recipe(), folder)
    if data.fingerprints != info["fingerprints"]:
        raise InputError(f"{folder} holds other data than this run used. --data says where that is now")
    return data


def _class_name(data: Data, label: int) -> str:
    return data.classes[label] if data.classes else str(label)


def _figure(data: Data, indices: np.ndarray, original: np.ndarray, augmented: np.ndarray) -> dict[str, Any]:
    labels, positions = np.unique(data.train.labels[indices], return_inverse=True)
    colours = charts.palette(len(labels))
    return {
        "picture": charts.scatter(original, augmented, [colours[position] for position in positions]),
        "count": len(indices),
        "legend": [(_class_name(data, label), colour) for label, colour in zip(labels, colours, strict=True)],
        "classes": data.num_classes,
    }


def _learned_weights(group: Group) -> list[tuple[str, Spread]]:
    learned: dict[str, list[float]] = {}
    for lines in filter(None, group.results.histories):
        for name, weight in lines[-1].get("operator_weights", {}).items():
            learned.setdefault(name, []).append(weight)
    spreads = [(name, Spread(tuple(weights))) for name, weights in learned.items()]
    return sorted(spreads, key=lambda pair: -(pair[1].mean or 0))
