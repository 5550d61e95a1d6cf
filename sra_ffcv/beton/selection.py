"""Which classes and samples are stored, under which labels, and in what order."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from sra_ffcv.beton.progress import counted, some
from sra_ffcv.beton.sources.dataset import Dataset
from sra_ffcv.errors import InputError

_IMAGENET_CLASSES = 1000


def class_list(dataset: Dataset) -> list[str]:
    """One list for all splits, in the order of the labels."""
    found = {label for split in dataset.splits.values() for label in split.labels}
    if dataset.classes is not None:
        if unknown := sorted(found - set(dataset.classes)):
            raise InputError(f"the data set's own list of classes lacks {some(unknown)}. Remove those images")
        return dataset.classes
    if not all(name.isascii() and name.isdigit() and len(name) < 19 for name in found):
        return sorted(found)
    numbered: dict[int, str] = {}
    for name in sorted(found):
        if (other := numbered.setdefault(int(name), name)) != name:
            raise InputError(f"the classes {other} and {name} have the same number. Spell each one way")
    # Small numbers are labels, even with gaps. Years and product codes are only names.
    if max(numbered) < max(_IMAGENET_CLASSES, 2 * len(numbered)):
        return [numbered.get(number, str(number)) for number in range(max(numbered) + 1)]
    return [numbered[number] for number in sorted(numbered)]


def class_subset(classes: list[str], wanted: Sequence[str]) -> list[str]:
    known = set(classes)
    chosen = {name if name in known else unicodedata.normalize("NFC", name) for name in wanted}
    if not chosen:
        raise InputError("the list of classes to keep is empty")
    if unknown := sorted(chosen - known):
        raise InputError(f"there is no class {some(unknown)}. The classes are {some(classes, 10)}")
    return [name for name in classes if name in chosen]


def refuse_untrained(dataset: Dataset, classes: list[str]) -> None:
    if "train" not in dataset.splits:
        return
    untrained = set(classes) - set(dataset.splits["train"].labels)
    for name, split in dataset.splits.items():
        if extra := sorted(untrained.intersection(split.labels)):
            raise InputError(
                f"{name} has {counted(len(extra), 'class')} that train lacks: {some(extra)}. "
                "Check the spelling and that train is complete, or keep the other classes with --classes"
            )


def storage_order(labels: np.ndarray, per_class: int | None, seed: int) -> np.ndarray:
    """The positions of the samples to store, mixed. Those with label -1 are left out."""
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
    if per_class is not None:
        grouped = shuffled[np.argsort(labels[shuffled], kind="stable")]
        rank = np.arange(len(grouped)) - np.searchsorted(labels[grouped], labels[grouped])
        # Shuffled again, or the rare classes would gather at the end.
        shuffled = np.random.default_rng([seed, 1]).permutation(grouped[rank < per_class])
    as_given = np.sort(shuffled)
    return as_given if _is_mixed(labels[as_given], labels[shuffled]) else shuffled


def _is_mixed(labels: np.ndarray, shuffled: np.ndarray) -> bool:
    """Whether runs of every length hold nearly as many classes as they would after a shuffle.

    Such a source keeps its order, so it is read from front to back and its sample numbers stay valid.
    """

    def variety(order: np.ndarray, run: int) -> int:
        return len(np.unique(np.arange(len(order)) // run * (order.max() + 1) + order))

    runs = [2**power for power in range(1, len(labels).bit_length(), 2)]
    return all(variety(labels, run) >= 0.97 * variety(shuffled, run) for run in runs)
