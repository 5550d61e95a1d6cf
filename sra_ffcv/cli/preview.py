"""`sra-ffcv preview`"""

import argparse
from pathlib import Path
from typing import Any

lazy from PIL import Image

from sra_ffcv.cli.recipe_flags import add_recipe_flags, overrides
from sra_ffcv.errors import InputError
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.recipe_files import load_recipe, override
lazy from sra_ffcv.policy.operators import PAPER_OPERATORS
lazy from sra_ffcv.preview.batches import batch_grid
lazy from sra_ffcv.preview.operators import operator_grid
lazy from sra_ffcv.training.run_folder import RunFolder

_LOOKS = "ranges", "fill", "interpolation"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PICTURE | RECIPE --data DATA_DIR | RUN_DIR [options]"
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a picture to show every operator on; or a recipe or a run's folder, to show its batches",
    )
    parser.add_argument("--data", metavar="DATA_DIR", help="the folder that holds train.beton")
    parser.add_argument("--out", type=Path, default="preview.png", help="default: preview.png")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.add_argument(
        "--magnitudes",
        type=float,
        nargs="+",
        default=[-1, -0.5, 0, 0.5, 1],
        metavar="M",
        help="a picture's rows. --operators, --resolution, --ranges, --fill and --interpolation apply too",
    )
    add_recipe_flags(parser)


def run(args: argparse.Namespace) -> None:
    if args.out.exists() and not args.overwrite:
        raise InputError(f"{args.out} exists. Pass --overwrite to replace it, or another --out")
    if Image.registered_extensions().get(args.out.suffix.lower()) not in ("PNG", "JPEG", "WEBP"):
        raise InputError(f"--out must end in .png, .jpg or .webp, not {args.out.name}")
    source = Path(args.source).expanduser()
    if (source / "recipe.yaml").is_file():
        sheet = _of_run(source, args)
    elif args.data:
        sheet = batch_grid(load_recipe(args.source, variant=args.variant, **overrides(args)), args.data)
    elif source.is_file() and source.suffix not in (".yaml", ".yml"):
        sheet = _of_picture(source, args)
    else:
        raise InputError(f"{source} is neither a picture nor a run's folder. A recipe needs --data")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(args.out, quality=90)
    print(f"wrote {args.out}")


def _of_run(folder: Path, args: argparse.Namespace) -> Any:
    if args.variant:
        raise InputError("--variant applies to a recipe, not to a run")
    stored = RunFolder(folder)
    here = {"device": "auto", "precision": "auto", "threads": None}
    recipe = override(stored.recipe(), {**here, **overrides(args)})
    return batch_grid(recipe, args.data or stored.info()["data"], stored)


def _of_picture(picture: Path, args: argparse.Namespace) -> Any:
    given = overrides(args)
    if unused := [*given.keys() - {"operators", "resolution", *_LOOKS}] + ["variant"] * bool(args.variant):
        raise InputError(f"--{unused[0].replace('_', '-')} applies to a recipe, not to a picture")
    recipe = override(Recipe(), {"resolution": 96, **given})
    looks = {key: getattr(recipe, key) for key in _LOOKS}
    names = list(recipe.operators or PAPER_OPERATORS)
    return operator_grid(picture, names, args.magnitudes, recipe.resolution, **looks)
