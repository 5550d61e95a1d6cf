"""Moves bounding boxes with the pixels.

A box is (left, top, right, bottom) along pixel edges, so (0, 0, width, height) is the whole image. Its
outline goes through each operator and is cut at the image's border. The new box is the smallest around what
is left, so it does not grow from layer to layer, or cover a part of the object that has left the image.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.policy.apply import Renderer, apply_operators
from sra_ffcv.policy.draws import sample_keys
from sra_ffcv.policy.operators import OPERATORS
from sra_ffcv.policy.policy import Policy
from sra_ffcv.policy.ranges import arguments

Point = tuple[float, float]


class Boxed(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray  # float32 [kept, 4]
    kept: np.ndarray  # The rows of the given boxes that these are, to select labels by.


def augment_with_boxes(
    policy: Policy, image: Any, boxes: Any, *, index: int, epoch: int, seed: int = 0
) -> Boxed:
    """Apply the draws for sample `index` in this epoch to one uint8 [H, W, 3] image and its boxes."""
    seed, epoch, index = (
        whole_number(name, value, least=0)
        for name, value in (("seed", seed), ("epoch", epoch), ("index", index))
    )
    operators, magnitudes = policy.draw(sample_keys(seed, "boxes", epoch, [index]), [index])
    moved = policy.renderer.render(_batch(image), operators, magnitudes, out=None, threads=1)[0]
    return _with_boxes(moved, boxes, policy.renderer, operators, magnitudes)


def apply_with_boxes(image: Any, boxes: Any, operators: Any, magnitudes: Any, **settings: Any) -> Boxed:
    """`apply_operators`, with its keyword settings, for one image, its boxes and one row of operators."""
    moved = apply_operators(_batch(image), [operators], [magnitudes], threads=1, **settings)[0]
    renderer = Renderer(settings.get("ranges", "paper"), settings.get("stretch", 1.0), 0, "bilinear")
    return _with_boxes(moved, boxes, renderer, np.array([operators], np.int64), np.array([magnitudes], float))


def _batch(image: Any) -> np.ndarray:
    image = np.asarray(image)
    if image.ndim != 3 or image.shape[2] != 3:
        raise InputError(f"the image must have shape [height, width, 3], not {list(image.shape)}")
    return image[None]


def _with_boxes(
    image: np.ndarray, boxes: Any, renderer: Renderer, operators: np.ndarray, magnitudes: np.ndarray
) -> Boxed:
    height, width = image.shape[:2]
    values = arguments(renderer.table, operators, magnitudes, height, width)
    moves = [
        move
        for operator, value in zip(operators[0], values[0].tolist(), strict=True)
        if (move := _movement(OPERATORS[operator], value, width, height))
    ]
    moved, kept = [], []
    for row, (left, top, right, bottom) in enumerate(_checked(boxes).tolist()):
        outline = _cut([(left, top), (right, top), (right, bottom), (left, bottom)], width, height)
        for move in moves:
            outline = _cut([move(*point) for point in outline], width, height)
        # Less than a pixel is nothing, unless the object never was much more.
        if _area(outline) >= min(1, (right - left) * (bottom - top) / 2) > 0:
            xs, ys = zip(*outline, strict=True)
            moved.append((min(xs), min(ys), max(xs), max(ys)))
            kept.append(row)
    return Boxed(image, np.array(moved, np.float32).reshape(-1, 4), np.array(kept, np.int64))


def _checked(boxes: Any) -> np.ndarray:
    boxes = np.asarray(boxes)
    if not boxes.size:
        return np.empty((0, 4))
    if boxes.ndim != 2 or boxes.shape[1] != 4 or boxes.dtype.kind not in "iuf":
        raise InputError(f"boxes must be numbers of shape [boxes, 4], not {boxes.dtype} {list(boxes.shape)}")
    wrong = ~np.isfinite(boxes).all(axis=1) | (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    if wrong.any():
        raise InputError(
            f"box {wrong.argmax()} is {boxes[wrong.argmax()].tolist()}, not (left, top, right, bottom). "
            "For COCO's (left, top, width, height), add the corner to the size"
        )
    return boxes.astype(np.float64)


def _movement(operator: str, value: float, width: int, height: int) -> Callable[[float, float], Point] | None:
    """Where a point goes. The kernels say where a pixel comes from, which is the inverse."""
    cos, sin = math.cos(math.radians(value)), math.sin(math.radians(value))
    centre_x, centre_y = width / 2, height / 2
    return {
        "ShearX": lambda x, y: (x - value * y, y),
        "ShearY": lambda x, y: (x, y - value * x),
        "TranslateX": lambda x, y: (x - value, y),
        "TranslateY": lambda x, y: (x, y - value),
        "Rotate": lambda x, y: (
            centre_x + cos * (x - centre_x) + sin * (y - centre_y),
            centre_y - sin * (x - centre_x) + cos * (y - centre_y),
        ),
    }.get(operator)


def _cut(outline: list[Point], width: int, height: int) -> list[Point]:
    """The part of a convex outline that lies in the image: Sutherland and Hodgman's clipping."""
    for axis, border, inward in ((0, 0, 1), (0, width, -1), (1, 0, 1), (1, height, -1)):
        inside: list[Point] = []
        for start, stop in _edges(outline):
            before, after = inward * (start[axis] - border), inward * (stop[axis] - border)
            if before >= 0:
                inside.append(start)
            if before * after < 0:
                across = start[1 - axis] + (stop[1 - axis] - start[1 - axis]) * before / (before - after)
                inside.append((across, border) if axis else (border, across))
        outline = inside
    return outline


def _area(outline: list[Point]) -> float:
    return abs(sum(start[0] * stop[1] - stop[0] * start[1] for start, stop in _edges(outline))) / 2


def _edges(outline: list[Point]) -> list[tuple[Point, Point]]:
    return list(zip(outline, outline[1:] + outline[:1], strict=True))
