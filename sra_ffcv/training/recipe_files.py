"""Finds recipes, and lays bases, variants and overrides over one another."""

import difflib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from sra_ffcv.errors import InputError, one_line
from sra_ffcv.training.recipe import Recipe

# An installation has them inside the package, and a clone beside it.
RECIPES = next(root / "pipelines" for root in Path(__file__).parents[1:3] if (root / "pipelines").is_dir())
VARIANTS = RECIPES / "variants"


def names(folder: Path = RECIPES) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))


def summaries(folder: Path) -> dict[str, str]:
    """Each file's first line, which says what it is."""
    return {
        name: (folder / f"{name}.yaml").read_text().splitlines()[0].lstrip("# ") for name in names(folder)
    }


def load_recipe(
    source: str | os.PathLike[str], /, *, variant: str | Sequence[str] = (), **overrides: Any
) -> Recipe:
    """Read a recipe by name or path, then apply each variant, then the overrides."""
    variants = [variant] if isinstance(variant, str) else variant
    files = [_find(source, RECIPES, "recipe"), *(_find(name, VARIANTS, "variant") for name in variants)]
    recipe = Recipe()
    for where, layer in (layer for file in files for layer in _layers(file)):
        recipe = override(recipe, layer, f"{where}: ")
    return override(recipe, overrides)


def parse_value(key: str, text: str) -> Any:
    """The value of a flag. Lists, tables and null are YAML; the recipe converts everything else."""
    if text.lower() in ("null", "none"):
        return None
    return _parse(text, key) if text.lstrip().startswith(("[", "{")) else text


def override(below: Recipe, layer: Mapping[str, Any], where: str = "") -> Recipe:
    """Apply one layer. Settings that depend on its keys follow, unless it gives them too."""
    given_way: dict[str, Any] = {"warmup_epochs": 0}  # for now: the new length is not known yet
    if "epsilon" in layer:
        given_way["gamma"] = None
    if layer.get("weights"):
        given_way["pretrained"] = False
    above = _validate({**below.model_dump(), **given_way, **layer}, where)
    longest_warmup = below.warmup_epochs if above.epochs == below.epochs else above.epochs / 6
    follow = {
        "lr": below.lr * (above.batch_size / below.batch_size),
        "warmup_epochs": min(below.warmup_epochs, longest_warmup),
    }
    return above.model_copy(update={key: value for key, value in follow.items() if key not in layer})


def _validate(values: dict[str, Any], where: str) -> Recipe:
    for key in values:
        if key not in Recipe.model_fields:
            raise InputError(f"{where}unknown recipe key {key!r}.{_hint(key, Recipe.model_fields)}")
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not first["loc"]:
            raise InputError(where + cause) from None
        key = str(first["loc"][0])
        meaning = Recipe.model_fields[key].description
        raise InputError(f"{where}{key} cannot be {values[key]!r}: {cause} ({meaning})") from None


def _hint(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def _find(source: object, folder: Path, kind: str, beside: Path = Path()) -> Path:
    """A built-in name wins over a file of that very name, which `./name` reaches."""
    if str(source) in names(folder):
        return folder / f"{source}.yaml"
    path = beside / Path(str(source)).expanduser()
    if not path.is_file():
        hint = _hint(Path(str(source)).stem, names(folder)) or " `sra-ffcv train --list` names them."
        raise InputError(f"{source} is neither a file nor a built-in {kind}.{hint}")
    return path


def _layers(path: Path, within: tuple[Path, ...] = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    if path.resolve() in within:
        raise InputError(f"{path} is its own base")
    layer = _parse(path.read_bytes(), path) or {}
    if not isinstance(layer, dict):
        raise InputError(f"{path} must hold lines of `key: value`")
    layer = {str(key).replace("-", "_"): value for key, value in layer.items()}
    for key, folder, kind in (("base", RECIPES, "recipe"), ("variant", VARIANTS, "variant")):
        sources = layer.pop(key, [])
        for source in sources if isinstance(sources, list) else [sources]:
            yield from _layers(_find(source, folder, kind, path.parent), (*within, path.resolve()))
    yield path, layer


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """PyYAML lets the last of two equal keys win in silence."""
        keys = [str(key.value).replace("-", "_") for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{twice[0]} is given twice")
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, where: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{where} is not valid YAML: {one_line(error)}") from None
