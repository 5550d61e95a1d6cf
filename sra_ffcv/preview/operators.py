"""One picture under every operator, over magnitudes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from sra_ffcv.beton.pixels import as_viewed, open_image, pillow_settings
from sra_ffcv.errors import InputError, one_of, whole_number
from sra_ffcv.policy.apply import apply_operators
from sra_ffcv.policy.operators import OPERATORS
from sra_ffcv.preview.grid import Cell, Row, draw_grid


def operator_grid(
    picture: Path, names: Sequence[str], magnitudes: Sequence[float], size: int, **settings: Any
) -> Image.Image:
    """A column for each operator and a row for each magnitude. `settings` are those of `apply_operators`."""
    operators = np.array([[OPERATORS.index(one_of("operator", name, OPERATORS))] for name in names])
    images = np.stack([_square(picture, whole_number("size", size))] * len(names))
    rows = []
    for magnitude in magnitudes:
        results = apply_operators(images, operators, np.full(operators.shape, magnitude), **settings)
        rows.append(Row(f"{magnitude:g}", [Cell(pixels) for pixels in results]))
    return draw_grid(rows, names)


def _square(picture: Path, side: int) -> np.ndarray:
    data = picture.read_bytes()
    try:
        with pillow_settings():
            image = Image.fromarray(as_viewed(open_image(data), rotate=True))
            return np.asarray(ImageOps.fit(image, (side, side)))
    except (ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{picture} cannot be read: {error}") from error
