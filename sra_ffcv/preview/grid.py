"""Lays out captioned images in a grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

GAP, LINE = 4, 16
SMALLEST = 96  # Smaller images are enlarged by a whole factor, so that captions fit.


class Cell(NamedTuple):
    pixels: np.ndarray
    caption: str = ""


class Row(NamedTuple):
    title: str
    cells: Sequence[Cell]


def draw_grid(rows: Sequence[Row], headings: Sequence[str] = ()) -> Image.Image:
    """Titles stand left of the rows, headings above the columns, and captions under the cells."""
    font, cells = ImageFont.load_default(LINE - 4), [cell for row in rows for cell in row.cells]
    zoom = -(-SMALLEST // max(cells[0].pixels.shape[:2]))
    height, width = (zoom * side for side in cells[0].pixels.shape[:2])
    left, top = 2 * GAP + round(max(font.getlength(row.title) for row in rows)), GAP + LINE * bool(headings)
    down = height + GAP + LINE * max(len(cell.caption.splitlines()) for cell in cells)
    size = left + (width + GAP) * max(len(row.cells) for row in rows), top + down * len(rows)
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for column, heading in enumerate(headings):
        pen.text((left + column * (width + GAP) + width // 2, GAP), heading, "black", font, "ma")
    for number, row in enumerate(rows):
        y = top + number * down
        pen.text((left - GAP, y + height // 2), row.title, "black", font, "rm")
        for column, cell in enumerate(row.cells):
            x = left + column * (width + GAP)
            sheet.paste(Image.fromarray(cell.pixels.repeat(zoom, 0).repeat(zoom, 1)), (x, y))
            for line, text in enumerate(cell.caption.splitlines()):
                text = text[:width]
                while font.getlength(text) > width:
                    text = text[:-1]
                pen.text((x, y + height + line * LINE), text, "black", font)
    return sheet
