"""`sra-ffcv demo`"""

import argparse

from sra_ffcv.cli.recipe_flags import add_flags, overrides
from sra_ffcv.training.recipe_files import load_recipe
lazy from sra_ffcv.demo import demo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", default="demo", help="the folder for its data, run and picture (default: demo)"
    )
    add_flags(parser, "epochs", "seed", "threads")


def run(args: argparse.Namespace) -> None:
    recipe = load_recipe("demo", **overrides(args))

    demo(recipe, args.out)
