"""The flags of every command that takes a recipe. They are the recipe's own fields."""

import argparse
import os
from typing import Any, Literal, get_args, get_origin

from sra_ffcv.training.recipe import SECTIONS, Recipe
from sra_ffcv.training.recipe_files import VARIANTS, load_recipe, names, parse_value
lazy from sra_ffcv.beton.header import training_beton


def add_recipe_and_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help="a built-in recipe's name, or a YAML file")
    parser.add_argument("--data", required=True, metavar="DATA_DIR", help="the folder that holds train.beton")


def add_recipe_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--variant",
        action="append",
        default=[],
        metavar="NAME",
        help=f"lay a YAML file or one of these over the recipe; may repeat: {', '.join(names(VARIANTS))}",
    )
    for section in SECTIONS:
        group = parser.add_argument_group(section.__doc__)
        add_flags(group, *section.model_fields)


def add_flags(parser: argparse._ActionsContainer, *keys: str) -> None:
    for key in keys:
        field = Recipe.model_fields[key]
        kind: dict[str, Any] = {"metavar": "X"}
        if field.annotation in (bool, bool | None):
            kind = {"action": argparse.BooleanOptionalAction}
        elif get_origin(field.annotation) is Literal:
            kind = {"metavar": "|".join(get_args(field.annotation))}
        flag = "--" + key.replace("_", "-")
        parser.add_argument(flag, default=argparse.SUPPRESS, help=field.description, **kind)


def overrides(args: argparse.Namespace) -> dict[str, Any]:
    """The recipe's keys that were given as flags."""
    return {
        key: parse_value(key, value) if isinstance(value, str) else value
        for key, value in vars(args).items()
        if key in Recipe.model_fields
    }


def recipe_from(args: argparse.Namespace) -> Recipe:
    return load_recipe(args.recipe, variant=args.variant, **overrides(args))


def check_data(args: argparse.Namespace) -> None:
    """Refuse a wrong --data before the slow imports. Several ranks meet first, so that all of them stop."""
    if os.environ.get("WORLD_SIZE", "1") == "1":
        training_beton(args.data)
