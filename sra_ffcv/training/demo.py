"""Converts scikit-learn's handwritten digits, trains on them, and draws what the model was shown."""

import itertools
import os
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch.nn import functional
from torchvision.utils import save_image

from sra_ffcv.beton.writer import write_beton
from sra_ffcv.training.data import open_data, training_loader
from sra_ffcv.training.loop import train
from sra_ffcv.training.models import channel_statistics, load_model
from sra_ffcv.training.ranks import Ranks
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.step import Step

COLUMNS, ZOOM = 16, 3


def demo(recipe: Recipe, out: str | os.PathLike[str]) -> None:
    data, run, picture = (Path(out).expanduser() / name for name in ("digits", "run", "augmented.png"))
    write_digits(data)
    last = train(recipe, data, run)[-1]
    draw_batches(recipe, data, RunFolder(run), picture)
    print(f"Accuracy: {last['val_top1']:.1f}% of {last['val_images']} held-out digits.")
    print(f"Saved {picture}: an exploration batch above, and a refinement batch below.")


def write_digits(folder: Path) -> None:
    """Every fifth digit is for validation. Betons of an earlier demo are kept."""
    digits = load_digits()
    images = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    held_out = np.arange(len(images)) % 5 == 0
    for name, chosen in (("train.beton", ~held_out), ("val.beton", held_out)):
        if not (folder / name).exists():
            write_beton(folder / name, list(zip(images[chosen], digits.target[chosen], strict=True)))


def draw_batches(recipe: Recipe, data: Path, run: RunFolder, picture: Path) -> None:
    step = Step(recipe, load_model(run), Ranks(torch.device("cpu")))
    with training_loader(recipe, open_data(recipe, data), step) as loader:
        batches = torch.cat([images for images, _ in itertools.islice(loader, 2)])
    mean, std = torch.tensor(channel_statistics(recipe, step.model)).view(2, 3, 1, 1)
    save_image(
        functional.interpolate(batches * std + mean, scale_factor=ZOOM), picture, nrow=COLUMNS, pad_value=1
    )
