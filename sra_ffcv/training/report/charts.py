"""The page's pictures. Users' names never enter one: legends are part of the page."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from sra_ffcv.training.report.groups import Group

THUMBNAIL = 160
_FEW_EPOCHS = 12
Curves = Callable[[Group], np.ma.MaskedArray]


def palette(count: int) -> list[str]:
    shades = (
        colormaps["tab10"](range(count))
        if count <= 10
        else colormaps["turbo"](np.linspace(0.05, 0.95, count))
    )
    return [colors.to_hex(shade) for shade in shades]


def over_epochs(groups: Sequence[Group], label: str, *lines: Curves, low: float | None = None) -> str | None:
    """Each group's mean, in a band from its lowest run to its highest. A second line is dashed."""
    axes = _axes("epoch", label)
    for group, colour in zip(groups, palette(len(groups)), strict=True):
        for line, style in zip(lines, ("-", "--"), strict=False):
            if (values := line(group)).count():
                epochs = np.arange(1, values.shape[1] + 1)
                marker = "." if len(epochs) <= _FEW_EPOCHS else ""  # A line through one point is invisible.
                axes.plot(epochs, values.mean(0), style, color=colour, marker=marker, linewidth=1.4)
                axes.fill_between(epochs, values.min(0), values.max(0), color=colour, alpha=0.18, linewidth=0)
    axes.grid(alpha=0.25)
    axes.set_ylim(bottom=low)
    return _drawn(axes) if axes.lines else None


def score_distribution(group: Group) -> str | None:
    counts: dict[int, Any] = {}
    for lines in group.results.histories:
        for line in lines:
            if line["score_histogram"]:
                counts[line["epoch"]] = counts.get(line["epoch"], 0) + np.array(line["score_histogram"])
    if not counts:
        return None
    shares = np.array([100 * counts[epoch] / counts[epoch].sum() for epoch in sorted(counts)])
    axes = _axes("epoch", "score")
    extent = 0.5, len(shares) + 0.5, 0, 1
    # Late in a run most scores share the top bin, which would leave the others blank on a linear scale.
    shading = {"cmap": "Blues", "norm": colors.PowerNorm(0.5, vmin=0), "interpolation": "nearest"}
    image = axes.imshow(shares.T, origin="lower", aspect="auto", extent=extent, **shading)
    axes.figure.colorbar(image, label="% of scored images")
    return _drawn(axes)


def scatter(original: np.ndarray, augmented: np.ndarray, shades: Sequence[str]) -> str:
    axes = Figure((7, 5.5), layout="constrained").subplots()
    size = float(np.clip(14_000 / len(original), 4, 30))
    axes.scatter(original[:, 0], original[:, 1], s=size, c=shades, alpha=0.55, linewidths=0)
    axes.scatter(augmented[:, 0], augmented[:, 1], s=size, c=shades, marker="x", linewidths=0.7)
    axes.set_axis_off()
    return _drawn(axes)


def thumbnail(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    # Small images are enlarged, and JPEG's flaws with them.
    kind = "png" if max(pixels.shape) < THUMBNAIL else "jpeg"
    image.save(file, kind, quality=88)
    return _address(file, kind)


def _axes(across: str, up: str) -> Any:
    axes = Figure((4.6, 3.1), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _drawn(axes: Any) -> str:
    file = io.BytesIO()
    axes.figure.savefig(file, format="png", dpi=160)
    return _address(file, "png")


def _address(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
