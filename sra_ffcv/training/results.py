"""Runs of one setting, taken together over their seeds. Sweeps and reports both show these figures."""

import dataclasses
import functools
import statistics
from typing import Any

from sra_ffcv.training.run_folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Spread:
    """`deviation` is the sample's, with n - 1 in the divisor, so a single run has none."""

    values: tuple[float, ...]

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def __format__(self, form: str) -> str:
        return (
            " ± ".join(format(part, form) for part in (self.mean, self.deviation) if part is not None) or "-"
        )


class Results:
    """Reads each run once, so that all figures are of one moment while training goes on."""

    def __init__(self, runs: list[RunFolder]) -> None:
        self.runs = runs
        self.histories = [run.metrics() for run in runs]

    @functools.cached_property
    def last_lines(self) -> dict[RunFolder, dict[str, Any]]:
        """Of the finished runs. A run's best epoch would be a choice made on the validation data."""
        runs = zip(self.runs, self.histories, strict=True)
        return {run: lines[-1] for run, lines in runs if lines and len(lines) == run.recipe().epochs}

    @property
    def complete(self) -> bool:
        return len(self.last_lines) == len(self.runs)

    @property
    def count(self) -> str:
        return str(len(self.runs)) if self.complete else f"{len(self.last_lines)} of {len(self.runs)}"

    def final(self, metric: str) -> Spread:
        """Empty if any finished run has no value: a mean without the run that diverged would flatter."""
        values = tuple(line.get(metric) for line in self.last_lines.values())
        return Spread(() if None in values else values)  # type: ignore[arg-type]

    @property
    def device_hours(self) -> float:
        """Of all runs so far, validation included: each rank's time on its GPU, or on the CPU."""
        return sum(line["device_seconds"] for lines in self.histories for line in lines) / 3600


def in_hours(hours: float) -> str:
    return f"{hours:,.1f}" if hours >= 10 else f"{hours:.3f}"


def validated_on(run: RunFolder, line: dict[str, Any]) -> str:
    kind = "images of val.beton" if run.info()["fingerprints"]["val"] else "held-out training images"
    return f"{line['val_images']:,} {kind}"
