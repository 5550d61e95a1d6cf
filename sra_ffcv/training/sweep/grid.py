"""The rows of a sweep, with each one's recipe and folders. Nothing here needs torch."""

import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.recipe_files import load_recipe, override, parse_value
from sra_ffcv.training.results import Results
from sra_ffcv.training.run_folder import RunFolder

MOST_RUNS = 100_000
_LONGEST_NAME = 120
_SPACES = "Separate the values by spaces, as in --vary depth 1 2 3"


@dataclasses.dataclass(frozen=True)
class Row:
    """`cells` are the varied keys with their values as they were typed."""

    cells: Mapping[str, str]
    recipe: Recipe
    within: Path
    seeds: int

    @property
    def label(self) -> str:
        return ", ".join(f"{key} {text}" for key, text in self.cells.items()) or "the recipe"

    @property
    def folder(self) -> Path:
        """Named by the row's own values, so that a grid can grow or be reordered and keep its runs."""
        exact = ",".join(f"{key}={text}" for key, text in sorted(self.cells.items()))
        plain = re.sub(r"[^\w=,.+-]+", "_", exact, flags=re.ASCII)[:_LONGEST_NAME]
        digest = hashlib.sha256(ascii(exact).encode()).hexdigest()[:8]
        return self.within / (plain if plain == exact else f"{plain}-{digest}")

    def runs(self) -> list[tuple[Recipe, RunFolder]]:
        seeds = range(self.recipe.seed, self.recipe.seed + self.seeds)
        return [(override(self.recipe, {"seed": n}), RunFolder(self.folder / f"seed-{n}")) for n in seeds]

    def results(self) -> Results:
        return Results([run for _, run in self.runs()])

    def moved(self, within: Path, holdout: float, seeds: int) -> Self:
        return type(self)(self.cells, override(self.recipe, {"holdout": holdout}), within, seeds)

    def check_folders(self) -> None:
        """Refuse now what the trainer would refuse hours from now, and a table of other settings' runs."""
        for recipe, run in self.runs():
            if run.info_file.exists() and (
                changes := recipe.differences(run.recipe().model_dump(mode="json"))
            ):
                raise InputError(
                    f"{run.path} holds another run: {'; '.join(changes)}. Choose another --out, or undo that"
                )


def grid(
    source: str,
    axes: Sequence[Sequence[str]],
    out: Path,
    seeds: int = 3,
    variants: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> list[Row]:
    """A row for each combination of values. An axis is a recipe key or `variant`, followed by its values."""
    overrides = overrides or {}
    values = _values(axes, overrides)
    if (count := whole_number("seeds", seeds) * math.prod(map(len, values.values()))) > MOST_RUNS:
        raise InputError(f"this grid has {count:,} runs, and the limit is {MOST_RUNS:,}")
    rows: dict[str, Row] = {}
    for combination in itertools.product(*values.values()):
        cells = dict(zip(values, combination, strict=True))
        row = Row(cells, _recipe(source, variants, overrides, cells), out, seeds)
        if (twin := rows.setdefault(row.recipe.model_dump_json(), row)) is not row:
            raise InputError(f"two rows have the same settings: {twin.label}; and {row.label}")
    return list(rows.values())


def _values(axes: Sequence[Sequence[str]], overrides: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    values: dict[str, Sequence[str]] = {}
    for name, *texts in axes:
        key = name.replace("-", "_")
        if not texts:
            raise InputError(f"--vary {name} has no values. {_SPACES}")
        # `variant basic,sra` and `magnitude 0.5,0.9` are valid single values, and would train one wrong row.
        if len(texts) == 1 and "," in texts[0] and not texts[0].lstrip().startswith(("[", "{")):
            raise InputError(f"--vary {name} {texts[0]} would be one row. {_SPACES}")
        if key == "seed":
            raise InputError("the table averages over seeds: give their number with --seeds, and not --vary")
        if key in values or key in overrides:
            raise InputError(f"{name} is varied, and given a second time")
        values[key] = texts
    return values


def _recipe(source: str, fixed: Sequence[str], overrides: Mapping[str, Any], cells: dict[str, str]) -> Recipe:
    varied = {key: parse_value(key, text) for key, text in cells.items() if key != "variant"}
    variants = [*fixed, *(cells["variant"].split(",") if "variant" in cells else ())]
    if "variant" in cells:
        # A row called basic would otherwise train with operators, if --depth was meant for the other rows.
        before, after = (load_recipe(source, variant=names).model_dump() for names in (fixed, variants))
        for key in overrides:
            if before.get(key) != after.get(key):
                flag = key.replace("_", "-")
                raise InputError(
                    f"--{flag} would undo what the variant {cells['variant']} sets. For some rows, put it in "
                    f"a variant file. For all of them, write --vary {flag} with that one value"
                )
    return load_recipe(source, variant=variants, **overrides, **varied)
