"""The `sra-ffcv` command.

Each subcommand is a module with `add_arguments(parser)` and `run(args)`. Only the chosen one is imported,
and its imports of torch and FFCV are lazy, so that help answers at once.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from sra_ffcv.errors import InputError

COMMANDS = {
    "convert": "turn a data set into beton files",
    "inspect": "describe and check a beton file",
    "train": "train a model from a recipe, or continue its run",
    "evaluate": "measure a run or a pretrained model on validation data",
    "sweep": "train a grid of settings over seeds, and print their table",
    "learn-weights": "learn how often to draw each operator, while training a model",
    "report": "write one HTML page about one or more runs",
    "bench": "find where training time goes on this machine",
    "preview": "draw a grid of augmented images",
    "doctor": "check the installation",
    "demo": "convert a small data set and train on it, on a CPU",
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="sra-ffcv", description="Sample-aware RandAugment for FFCV.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv and argv[0] == name:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except (InputError, OSError) as error:
        sys.exit(f"sra-ffcv: error: {error}")
    except KeyboardInterrupt:
        print("sra-ffcv: interrupted", file=sys.stderr)
        sys.exit(130)
