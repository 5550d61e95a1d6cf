"""Measures a run's model, or a pretrained one of timm's, on validation data."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset

from sra_ffcv.beton.progress import bar, some
from sra_ffcv.beton.reader import Beton
from sra_ffcv.errors import InputError
from sra_ffcv.training.data import open_data, validation_loader
from sra_ffcv.training.models import create_model, load_model, timm_name
from sra_ffcv.training.ranks import join
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.recipe_files import override
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.step import autocast_type, place
from sra_ffcv.training.validation import validate


def evaluate(
    source: str | os.PathLike[str], data: str | os.PathLike[str] | None = None, **overrides: Any
) -> dict[str, Any]:
    """Loss, top-1 and top-5 of a run's folder or a timm name, on a beton or a data folder.

    A run's own validation data is the default. `overrides` are recipe keys, such as `resolution`.
    """
    path = Path(source).expanduser()
    run = RunFolder(path.parent if path.is_file() and path.name == "model.pt" else path)
    model: Any
    if run.path.exists():
        # The machine that trained it may have had a GPU, and this one none.
        recipe = override(run.recipe(), {"device": "auto", "precision": "auto", "threads": None, **overrides})
        beton, indices = _validation_data(data or run.info()["data"], run)
        model, classes = load_model(run, recipe.resolution), run.info()["classes"]
    else:
        recipe = override(_published_recipe(str(source)), overrides)
        if data is None:
            raise InputError(f"{source} is a pretrained model, so --data must say what to measure it on")
        beton, indices = _validation_data(data, None)
        model = create_model(recipe, None)
        classes = ImageNetInfo(subset).label_names() if (subset := infer_imagenet_subset(model)) else None
    outputs = _output_of_each_label(beton, classes, model.num_classes)
    with join(recipe) as ranks, validation_loader(recipe, beton, indices, model, ranks.device) as loader:
        outputs = outputs.to(ranks.device)
        progress = bar("evaluate", ranks.first, loader, leave=False)
        batches = ((images, outputs[labels]) for images, labels in progress)
        autocast = autocast_type(recipe.precision, ranks.device)
        return validate(place(model, ranks.device), batches, ranks, autocast)


def _published_recipe(name: str) -> Recipe:
    """The preprocessing that timm gives for a model's weights."""
    recipe = Recipe(model=name, pretrained=True, micro_batch=64)
    try:
        config = timm.models.get_pretrained_cfg(timm_name(recipe.model))
    except (InputError, RuntimeError) as error:
        raise InputError(f"{name} is not the folder of a run, and {error}") from None
    if config is None or not config.has_weights:
        raise InputError(f"timm lists no pretrained weights for {name}")
    side = config.input_size[-1]
    settings = {
        "resolution": side,
        "val_crop": min(side / math.floor(side / config.crop_pct), 1),  # timm rounds the resize down.
        "val_interpolation": "bilinear" if config.interpolation == "bilinear" else "bicubic",
    }
    return override(recipe, settings)


def _validation_data(data: str | os.PathLike[str], run: RunFolder | None) -> tuple[Beton, np.ndarray | None]:
    path = Path(data).expanduser()
    if not path.is_dir():
        return Beton(path), None
    if run and (trained_on := run.info()["fingerprints"])["val"] is None and (path / "train.beton").exists():
        own = open_data(run.recipe(), path)
        if own.fingerprints == trained_on:
            return own.val, own.val_indices
    if not os.path.lexists(path / "val.beton"):
        raise InputError(f"{path} has no val.beton. To measure on another beton, give that file as --data")
    return Beton(path / "val.beton"), None


def _output_of_each_label(beton: Beton, classes: list[str] | None, num_outputs: int) -> torch.Tensor:
    """Match classes by name, so that data with only some of the model's classes is measured correctly."""
    named = [names for names in (beton.classes, classes) if names and not all(map(str.isdecimal, names))]
    if beton.classes and classes and beton.classes != classes:
        output = {name: number for number, name in enumerate(classes)}
        unknown = [name for label in np.unique(beton.labels) if (name := beton.classes[label]) not in output]
        if not unknown:
            return torch.tensor([output.get(name, -1) for name in beton.classes])
        # ImageNet's order is standard, whether a data set calls its classes by words or by WordNet ids.
        if len(named) == 2 and not (beton.num_classes == 1000 and classes == ImageNetInfo().label_names()):
            raise InputError(f"{beton.path} has classes that the model does not know: {some(unknown)}")
    if beton.num_classes > num_outputs or (beton.num_classes < num_outputs and len(named) == 1):
        raise InputError(
            f"{beton.path} has {beton.num_classes:,} classes and the model {num_outputs:,}, "
            "with no names in common to match them by"
        )
    return torch.arange(num_outputs)
