"""`sra-ffcv sweep`"""

import argparse
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from sra_ffcv.cli.recipe_flags import add_recipe_and_data, add_recipe_flags, check_data, overrides
from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.training.sweep import table
from sra_ffcv.training.sweep.grid import Row, grid
from sra_ffcv.training.sweep.search import search
lazy from sra_ffcv.training.ranks import join
lazy from sra_ffcv.training.sweep.runner import train_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RECIPE --data DATA_DIR --out SWEEP_DIR [--vary KEY VALUE...]... [options]"
    add_recipe_and_data(parser)
    parser.add_argument(
        "--out", required=True, metavar="SWEEP_DIR", help="the folder of all runs; a sweep in it continues"
    )
    parser.add_argument(
        "--vary",
        action="append",
        nargs="+",
        default=[],
        metavar=("KEY", "VALUE"),
        help="a recipe key or `variant`, and its values; may repeat, for every combination",
    )
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs per row, from --seed up (3)")
    parser.add_argument(
        "--search",
        action="store_true",
        help="compare the rows on --holdout of the training set (0.1), then train the best on all of it",
    )
    parser.add_argument("--search-seeds", type=int, metavar="N", help="runs per row of a search (as --seeds)")
    parser.add_argument("--show", action="store_true", help="print the table so far, and train nothing")
    add_recipe_flags(parser)


def run(args: argparse.Namespace) -> None:
    data, out = Path(args.data).expanduser(), Path(args.out).expanduser()
    if out.is_file() or (out / "run.json").exists():
        raise InputError(
            f"{out} is a {'file' if out.is_file() else 'run'}. Choose another --out for the sweep"
        )
    rows = grid(args.recipe, args.vary, out, args.seeds, args.variant, overrides(args))
    if args.search_seeds is not None and not args.search:
        raise InputError("--search-seeds needs --search")
    seeds = args.seeds if args.search_seeds is None else whole_number("--search-seeds", args.search_seeds)
    with contextlib.ExitStack() as stack:
        say: Callable[[str], None] = print
        if not args.show:
            check_data(args)

            # Under torchrun the ranks meet once, for all runs.
            ranks = stack.enter_context(join(rows[0].recipe))
            say = ranks.say

        def finish(rows: Sequence[Row]) -> None:
            for row in rows:
                row.check_folders()
            failures = [] if args.show else train_rows(rows, data, ranks)
            say(f"\n{table.markdown(rows)}\n\n{table.caption(rows)}")
            if not args.show:
                say(f"The table is also in {ranks.on_first(lambda: table.save(rows))}")
            if failures:
                raise InputError("\n  ".join(["these runs failed:", *failures]))

        if args.search:
            search(rows, seeds, data, finish, say)
        else:
            finish(rows)
