"""Opens a data folder, splits it, and builds a recipe's loaders."""

import dataclasses
import os

import numpy as np
import torch

from sra_ffcv.beton.header import training_beton
from sra_ffcv.beton.progress import some
from sra_ffcv.beton.reader import Beton
from sra_ffcv.errors import InputError
from sra_ffcv.loading.dual import DualLoader
from sra_ffcv.loading.validation import ValidationLoader
from sra_ffcv.training.models import channel_statistics
from sra_ffcv.training.policies import PhasePolicy, phase_policies, score_function
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.step import Step

DEFAULT_HOLDOUT = 0.1


@dataclasses.dataclass(frozen=True)
class Data:
    """`val` is `train` itself when a part of it is held out. Indices of None stand for every sample."""

    train: Beton
    val: Beton
    train_indices: np.ndarray | None
    val_indices: np.ndarray | None

    @property
    def num_classes(self) -> int:
        return self.train.num_classes

    @property
    def classes(self) -> list[str] | None:
        return self.train.classes

    @property
    def fingerprints(self) -> dict[str, str | None]:
        return {
            "train": self.train.fingerprint,
            "val": None if self.val is self.train else self.val.fingerprint,
        }


def open_data(recipe: Recipe, folder: str | os.PathLike[str]) -> Data:
    train = Beton(training_beton(folder))
    if train.num_classes < 2:
        raise InputError(f"{train.path} has one class, and training needs at least two")
    # A dangling link must be reported, not taken for an absent file.
    if os.path.lexists(path := train.path.with_name("val.beton")) and not recipe.holdout:
        val = Beton(path)
        _check_same_classes(train, val)
        return Data(train, val, *split(train.labels, 0, recipe.subset))
    return Data(train, train, *split(train.labels, recipe.holdout or DEFAULT_HOLDOUT, recipe.subset))


def split(labels: np.ndarray, holdout: float, subset: float) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Training and held-out samples, both stratified. The run's seed has no say, so runs can be compared."""
    if not holdout and subset == 1:
        return None, None
    order, classes = _stratified_order(labels), len(np.unique(labels))
    # The order starts with one sample of each class, and those train, unless there are no others.
    spare = len(order) - classes or len(order) - 1
    held = min(max(1, round(holdout * len(order))), spare) if holdout else 0
    rest = len(order) - held
    kept = min(max(classes, round(subset * rest)), rest)
    return np.sort(order[:kept]), np.sort(order[rest:]) if held else None


def _stratified_order(labels: np.ndarray) -> np.ndarray:
    """An order of all samples in which every beginning and every end holds the classes in proportion."""
    # NumPy freezes RandomState's stream, so a newer NumPy cannot move the split under a paused run.
    shuffled = np.random.RandomState(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, starts, counts = np.unique(labels[by_class], return_index=True, return_counts=True)
    place = np.arange(len(labels)) - np.repeat(starts, counts)
    depth = np.empty(len(labels))
    depth[by_class] = np.where(place == 0, 0, (place + 0.5) / np.repeat(counts, counts))
    return shuffled[np.argsort(depth[shuffled], kind="stable")]


def _check_same_classes(train: Beton, val: Beton) -> None:
    if train.classes and val.classes:
        # A list may end early: without names, the classes run up to the largest label.
        if moved := [name for i, name in enumerate(val.classes) if train.classes[i : i + 1] != [name]]:
            raise InputError(
                f"{val.path} and {train.path.name} number their classes differently ({some(moved)}). "
                "Convert both splits in one command"
            )
    elif (label := val.labels.max()) >= train.num_classes:
        raise InputError(
            f"{val.path} has label {label}, but {train.path.name} has {train.num_classes} classes"
        )


def training_loader(
    recipe: Recipe, data: Data, step: Step, policies: tuple[PhasePolicy, PhasePolicy] | None = None
) -> DualLoader:
    explore, refine = policies or phase_policies(recipe, len(data.train))
    mean, std = channel_statistics(recipe, step.model)
    return DualLoader(
        data.train,
        step.scorer,
        batch_size=recipe.micro_batch,
        resolution=recipe.resolution,
        seed=recipe.seed,
        update_size=recipe.batch_size,
        indices=data.train_indices,
        order=recipe.order,
        crop="pad" if recipe.crop == "padded" else "resized",
        padding=recipe.padding,
        flip=recipe.flip,
        cutout=recipe.cutout,
        mean=mean,
        std=std,
        explore=explore,
        refine=refine,
        score=score_function(recipe),
        autocast=step.autocast,
        copies=recipe.copies,
        threads=recipe.threads,
    )


def validation_loader(
    recipe: Recipe, beton: Beton, indices: np.ndarray | None, model: torch.nn.Module, device: torch.device
) -> ValidationLoader:
    mean, std = channel_statistics(recipe, model)
    return ValidationLoader(
        beton,
        device,
        batch_size=min(recipe.micro_batch, recipe.batch_size),
        resolution=recipe.resolution,
        resize=recipe.val_resize,
        interpolation=recipe.val_interpolation,
        indices=indices,
        mean=mean,
        std=std,
        threads=recipe.threads,
    )
