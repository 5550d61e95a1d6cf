"""Puts the page together."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from sra_ffcv.beton.progress import bar, printable
from sra_ffcv.training.report import charts
from sra_ffcv.training.report.details import Details
from sra_ffcv.training.report.groups import Group, differing_keys
from sra_ffcv.training.results import in_hours, validated_on


def build_page(
    groups: Sequence[Group], data: Path | None, details: int, hardest: int, features: int
) -> tuple[str, list[str]]:
    """The HTML, and a note for each part that had to be left out."""
    best = _worth_a_look(groups)[:details]
    closer = [
        Details(group, data, hardest, features) for group in bar("report", bool(best), best, leave=False)
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"form": format, "hours": in_hours, "setting": _setting}
    html = environment.get_template("page.html").render(
        rows=list(zip(groups, charts.palette(len(groups)), strict=True)),
        differing=differing_keys(groups),
        validation=[_validation(group) for group in groups],
        charts=_charts(groups),
        details=closer,
    )
    return html, [f"{printable(part.group.name)}: {note}" for part in closer for note in part.notes]


def _worth_a_look(groups: Sequence[Group]) -> list[Group]:
    """Those that apply operators, the most accurate first. Groups with scores have more to show, and lead."""
    augmented = [group for group in groups if group.recipe.depth or group.recipe.explore_depth]
    return sorted(
        (group for group in augmented if any(group.results.histories)),
        key=lambda group: ("refine" not in group.recipe.phases, -(group.results.final("val_top1").mean or 0)),
    )


def _charts(groups: Sequence[Group]) -> dict[str, str | None]:
    def of(metric: str) -> charts.Curves:
        return lambda group: group.curves(metric)

    def waiting(metric: str) -> charts.Curves:
        return lambda group: 100 * group.curves(metric) / group.curves("seconds")

    draw = functools.partial(charts.over_epochs, groups)
    return {
        "training": draw("training loss", of("explore_loss"), of("refine_loss")),
        "validation": draw("validation loss", of("val_loss")),
        "accuracy": draw("validation top-1 (%)", of("val_top1")),
        "score": draw("mean score", of("score_mean")),
        "rate": draw("learning rate", of("lr"), low=0),
        "speed": draw("images per second", of("images_per_second"), low=0),
        "wait": draw("waiting (% of the time)", waiting("data_wait"), waiting("refinement_wait"), low=0),
    }


def _validation(group: Group) -> str:
    runs = zip(group.results.runs, group.results.histories, strict=True)
    return next((validated_on(run, lines[-1]) for run, lines in runs if lines), "")


def _setting(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"train", "val"}:
        return "/".join(fingerprint[:6] for fingerprint in value.values() if fingerprint)
    return value if isinstance(value, str) else json.dumps(value)


def _visible(value: Any) -> Any:
    """A file's name can hold control characters, marks that reverse the text, and bytes that are no UTF-8."""
    plain = isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable()
    return printable(value) if plain else value
