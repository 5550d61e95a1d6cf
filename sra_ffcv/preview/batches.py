"""The first images of a recipe's first two updates, as its model receives them."""

import itertools
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from sra_ffcv.preview.grid import Cell, Row, draw_grid
from sra_ffcv.training.data import open_data, training_loader
from sra_ffcv.training.models import channel_statistics, create_model, load_model
from sra_ffcv.training.ranks import join
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.recipe_files import override
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.step import Step

COLUMNS, ROWS = 8, 2  # For each update.


def batch_grid(recipe: Recipe, data_dir: str | Path, run: RunFolder | None = None) -> Image.Image:
    """Scores are printed where a run, `weights` or `pretrained` gives the model something to go on."""
    one_piece = min(recipe.batch_size, recipe.micro_batch)
    recipe = override(recipe, {"batch_size": one_piece, "compile": False})
    data, rows = open_data(recipe, data_dir), []
    model = load_model(run, recipe.resolution) if run else create_model(recipe, data.num_classes)
    trained = bool(run or recipe.weights or recipe.pretrained)
    mean, std = map(torch.tensor, channel_statistics(recipe, model))
    with join(recipe) as ranks, training_loader(recipe, data, Step(recipe, model, ranks)) as loader:
        for number, (images, labels) in enumerate(itertools.islice(loader, 2)):
            shown = images[: COLUMNS * ROWS].float().cpu().permute(0, 2, 3, 1)
            pixels = ((shown * std + mean) * 255).round().clamp(0, 255).byte().numpy()
            scores: Any = loader.batch.scores if trained else None
            cells = [
                Cell(image, _caption(data.classes, label, None if scores is None else scores[at]))
                for at, (image, label) in enumerate(zip(pixels, labels.tolist(), strict=False))
            ]
            title = recipe.phases[number % len(recipe.phases)]
            rows += [Row(title, cells[at : at + COLUMNS]) for at in range(0, len(cells), COLUMNS)]
    return draw_grid(rows)


def _caption(classes: list[str] | None, label: int, score: float | None) -> str:
    name = " ".join(classes[label].split()) if classes else f"class {label}"
    return name if score is None else f"{name}\nscore {score:.2f}"
