"""A sweep's results, as a Markdown table and as a spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from sra_ffcv.training.results import in_hours, validated_on
from sra_ffcv.training.run_folder import replacing
from sra_ffcv.training.sweep.grid import Row

METRICS = {"val_top1": ("top-1", ".2f"), "val_top5": ("top-5", ".2f"), "val_loss": ("loss", ".3f")}


def markdown(rows: Sequence[Row]) -> str:
    lines = [[*rows[0].cells, "seeds", *(title for title, _ in METRICS.values()), "device hours"]]
    for row in rows:
        results = row.results()
        figures = [format(results.final(metric), form) for metric, (_, form) in METRICS.items()]
        cells = [re.sub(r"([\\|<\[`*])", r"\\\1", " ".join(text.split())) for text in row.cells.values()]
        lines.append([*cells, results.count, *figures, in_hours(results.device_hours)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines)


def caption(rows: Sequence[Row]) -> str:
    """Says which images the figures are of, as the runs recorded it."""
    sources = {validated_on(run, line) for row in rows for run, line in row.results().last_lines.items()}
    where = f", on {' or '.join(sorted(sources))}" if sources else ""
    return f"Mean ± standard deviation over seeds, after the last epoch{where}. Hours are summed over seeds."


def save(rows: Sequence[Row]) -> Path:
    """Write results.csv beside the rows' folders."""
    path, text = rows[0].within / "results.csv", io.StringIO()
    sheet = csv.writer(text)
    titles = [f"{metric}_{part}" for metric in METRICS for part in ("mean", "deviation")]
    sheet.writerow([*rows[0].cells, "seeds", *titles, "device_hours"])
    with FileLock(path.with_name(".results-lock")):  # Several processes may share a sweep.
        for row in rows:
            results = row.results()
            figures = [
                part for spread in map(results.final, METRICS) for part in (spread.mean, spread.deviation)
            ]
            cells = map(_no_formula, row.cells.values())
            sheet.writerow([*cells, len(results.last_lines), *figures, results.device_hours])
        with replacing(path) as file:
            file.write(text.getvalue().encode("utf-8-sig", "backslashreplace"))
    return path


def _no_formula(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
