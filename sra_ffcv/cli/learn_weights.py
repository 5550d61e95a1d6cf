"""`sra-ffcv learn-weights`"""

import argparse
import os

import yaml

from sra_ffcv.cli.recipe_flags import add_recipe_and_data, add_recipe_flags, check_data, overrides
from sra_ffcv.errors import InputError
from sra_ffcv.training.recipe_files import load_recipe
from sra_ffcv.training.run_folder import RunFolder, replacing
lazy from sra_ffcv.training.loop import train

DEFAULTS = {"weight_steps": 200, "holdout": 0.1}
HEADER = "# Operator weights from `sra-ffcv learn-weights`. Give this file to --variant.\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RECIPE --data DATA_DIR --out RUN_DIR [options]"
    parser.epilog = "--weight-steps is {weight_steps} and --holdout {holdout}, unless set.".format(**DEFAULTS)
    add_recipe_and_data(parser)
    parser.add_argument(
        "--out", required=True, metavar="RUN_DIR", help="the run's folder; a run in it continues"
    )
    add_recipe_flags(parser)


def run(args: argparse.Namespace) -> None:
    from_files = load_recipe(args.recipe, variant=args.variant)
    defaults = {key: getattr(from_files, key) or value for key, value in DEFAULTS.items()}
    recipe = load_recipe(args.recipe, variant=args.variant, **defaults | overrides(args))
    if not recipe.weight_steps:
        raise InputError("--weight-steps must be at least 1")
    check_data(args)

    weights = train(recipe, args.data, args.out)[-1]["operator_weights"]
    if os.environ.get("RANK", "0") != "0":
        return
    path = RunFolder(args.out).path / "operator-weights.yaml"
    with replacing(path) as file:
        file.write(
            (HEADER + yaml.safe_dump({"operators": weights, "drop_operators": []}, sort_keys=False)).encode()
        )
    for name in sorted(weights, key=weights.get, reverse=True):
        print(f"  {name:<14}{weights[name]:.3f}")
    print(f"The operators' weights are in {path}")
