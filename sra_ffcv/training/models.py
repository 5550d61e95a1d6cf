"""Builds a recipe's model through timm, and loads a run's."""

import difflib
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

import sra_ffcv.training.networks  # noqa: F401  (registers the papers' networks with timm)
from sra_ffcv.errors import InputError, one_line
from sra_ffcv.training.checkpoints import Checkpoints
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.run_folder import RunFolder


def create_model(recipe: Recipe, num_classes: int | None, starting_weights: bool = True) -> nn.Module:
    """Without `starting_weights` nothing is read or downloaded, for a caller that has weights of its own."""
    name = timm_name(recipe.model)
    options: dict[str, Any] = {
        "drop_rate": recipe.dropout or None,
        "drop_path_rate": recipe.drop_path or None,
    }
    pretrained = recipe.pretrained and starting_weights
    torch.manual_seed(recipe.seed)
    try:
        if (config := timm.models.get_pretrained_cfg(name)) and config.fixed_input_size:
            options["img_size"] = recipe.resolution
        model = timm.create_model(name, pretrained=pretrained, num_classes=num_classes, **options)
    except Exception as error:  # timm's models and the hub's client raise errors of many kinds.
        action = "fetch the pretrained" if pretrained else "build"
        raise InputError(f"timm cannot {action} {name}: {one_line(error):.300}") from error
    if recipe.weights and starting_weights:
        _load_weights(model, Path(recipe.weights).expanduser(), new_head=True)
    return model


def timm_name(name: str) -> str:
    """Refuse a name that timm lacks. Those with a source, as `hf-hub:`, are left for timm to find."""
    if ":" not in name and not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models())
        raise InputError(
            f"timm has no model {name!r}" + (f". Did you mean {' or '.join(close)}?" * bool(close))
        )
    return name


def channel_statistics(recipe: Recipe, model: nn.Module) -> tuple[tuple[float, ...], tuple[float, ...]]:
    config = getattr(model, "pretrained_cfg", {})
    mean = recipe.mean or config.get("mean", IMAGENET_DEFAULT_MEAN)
    std = recipe.std or config.get("std", IMAGENET_DEFAULT_STD)
    return tuple(mean), tuple(std)


def load_model(run: RunFolder, resolution: int | None = None) -> nn.Module:
    """A run's model in evaluation mode: the final one, or its last checkpoint's while it is unfinished."""
    model: Any = create_model(run.recipe(), run.info()["num_classes"], starting_weights=False)
    if run.finished:
        _load_weights(model, run.model_file, new_head=False)
    elif checkpoint := Checkpoints(run.path).load():
        model.load_state_dict(checkpoint["average"] or checkpoint["model"])
    else:
        raise InputError(f"{run.path} has no model yet: its run has not written a checkpoint")
    if resolution not in (None, run.recipe().resolution) and hasattr(model, "set_input_size"):
        model.set_input_size(img_size=(resolution, resolution))  # A transformer resamples its positions.
    return model.eval()


def plain_weights(model: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}


def _load_weights(model: Any, path: Path, new_head: bool) -> None:
    """With `new_head`, a classifier for another number of classes is left out."""
    if not path.is_file():
        raise InputError(f"{path} is not a file of weights" if path.exists() else f"{path} does not exist")
    try:
        weights = dict(timm.models.load_state_dict(str(path), weights_only=True))
    except Exception as error:  # A damaged archive or pickle raises errors of many kinds.
        raise InputError(f"{path} is not a readable state dict: {one_line(error):.100}") from error
    own = model.state_dict()
    unfit = [name for name in own if getattr(weights.get(name), "shape", None) != own[name].shape]
    if new_head and unfit:
        classifiers = model.pretrained_cfg.get("classifier") or ()
        head = tuple(f"{name}." for name in ([classifiers] if isinstance(classifiers, str) else classifiers))
        weights.update({name: own[name] for name in own if name.startswith(head)})
        unfit = [name for name in unfit if not name.startswith(head)]
    if unfit := unfit + [name for name in weights if name not in own]:
        raise InputError(f"{path} is for another model: {len(unfit)} tensors do not fit, such as {unfit[0]}")
    model.load_state_dict(weights)
