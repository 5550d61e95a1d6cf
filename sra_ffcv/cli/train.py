"""`sra-ffcv train`"""

import argparse
from typing import Any

from sra_ffcv.cli.recipe_flags import add_recipe_and_data, add_recipe_flags, check_data, recipe_from
from sra_ffcv.training.recipe_files import RECIPES, VARIANTS, summaries
lazy from sra_ffcv.training.loop import train


class ListRecipes(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        for title, folder in (("Recipes", RECIPES), ("Variants", VARIANTS)):
            print(f"{title}, in {folder}:")
            for name, summary in summaries(folder).items():
                print(f"  {name:<29}{summary}")
        parser.exit()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RECIPE --data DATA_DIR --out RUN_DIR [options]"
    add_recipe_and_data(parser)
    parser.add_argument(
        "--out", required=True, metavar="RUN_DIR", help="the run's folder; a run in it continues"
    )
    parser.add_argument("--list", action=ListRecipes, nargs=0, help="list the recipes and variants, and exit")
    add_recipe_flags(parser)


def run(args: argparse.Namespace) -> None:
    recipe = recipe_from(args)
    check_data(args)

    train(recipe, args.data, args.out)
