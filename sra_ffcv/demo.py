"""Converts scikit-learn's handwritten digits, trains on them, and draws what the model was shown."""

import os
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from sra_ffcv.beton.writer import write_beton
from sra_ffcv.preview.batches import batch_grid
from sra_ffcv.training.loop import train
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.run_folder import RunFolder


def demo(recipe: Recipe, out: str | os.PathLike[str]) -> None:
    data, run, picture = (Path(out).expanduser() / name for name in ("digits", "run", "augmented.png"))
    write_digits(data)
    last = train(recipe, data, run)[-1]
    batch_grid(recipe, data, RunFolder(run)).save(picture)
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
