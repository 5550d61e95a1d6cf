"""`sra-ffcv bench`"""

import argparse
import json
from typing import Any

from sra_ffcv.beton.progress import counted
from sra_ffcv.cli.recipe_flags import add_recipe_and_data, add_recipe_flags, check_data, recipe_from
from sra_ffcv.errors import real_number, whole_number
lazy from sra_ffcv.training.bench import bench
lazy from sra_ffcv.training.ranks import join

ROWS = {
    "loader": "the loader alone",
    "cached": "the step on cached batches",
    "together": "both together",
    "randaugment": "plain RandAugment, with no scoring",
    "scoring": "the scoring passes alone",
    "validation": "validation",
}
BOTTLENECKS = {
    "step": "the model's step. A faster loader would not help.",
    "loader": "the loader. Give each rank more cores, or move the betons to a faster disk.",
    "refinement": "the wait for augmentation after scoring. More cores for each rank shorten it.",
    "cores": "the CPU, which the loader and the step share. Give each rank more cores.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RECIPE --data DATA_DIR [options]"
    add_recipe_and_data(parser)
    add = parser.add_argument
    add("--seconds", type=float, default=3, metavar="S", help="the length of one timing (default: 3)")
    add("--rounds", type=int, default=3, metavar="N", help="timings to take the median of (default: 3)")
    add("--json", action="store_true", help="print JSON")
    add_recipe_flags(parser)


def run(args: argparse.Namespace) -> None:
    recipe = recipe_from(args)
    check_data(args)
    seconds, rounds = real_number("--seconds", args.seconds, least=0), whole_number("--rounds", args.rounds)

    with join(recipe) as ranks:
        result = bench(recipe, args.data, ranks, seconds, rounds)
        ranks.say(json.dumps(result, indent=2) if args.json else text(result))


def text(result: dict[str, Any]) -> str:
    lines = [
        f"{result['model']} at {result['resolution']} px, {result['batch_size']:,} per update, "
        f"{result['precision']}, {result['device']}: {counted(result['ranks'], 'rank')} with "
        f"{counted(result['threads'], 'thread')}",
        "",
        f"{'images/s':>46}{'  spread' if result['spread'] else ''}",
        *(_row(name, rate, result["spread"].get(name)) for name, rate in result["images_per_second"].items()),
        "",
        f"Training runs at {result['share_of_cached']:.1%} of the step on cached batches.",
        f"It waits {result['data_wait']:.1%} of the time for data, and {result['refinement_wait']:.1%} "
        "for augmentation after scoring.",
        f"The bottleneck is {BOTTLENECKS[result['bottleneck']]}",
        f"An epoch takes about {_duration(result['epoch_seconds'])}, and the run of "
        f"{counted(result['epochs'], 'epoch')} about {_duration(result['run_seconds'])}.",
    ]
    return "\n".join(lines)


def _row(name: str, rate: float, spread: float | None) -> str:
    return f"{ROWS.get(name, name):<36}{rate:10,.1f}" + ("" if spread is None else f"{spread:8.0%}")


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.1f} seconds"
