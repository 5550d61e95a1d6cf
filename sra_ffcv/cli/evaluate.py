"""`sra-ffcv evaluate`"""

import argparse
import json
import os

from sra_ffcv.cli.recipe_flags import add_flags, overrides
lazy from sra_ffcv.training.evaluation import evaluate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a run's folder, or a pretrained timm model's name")
    parser.add_argument("--data", help="a beton, or a folder with val.beton; by default the run's own")
    parser.add_argument("--json", action="store_true", help="print the figures as one line of JSON")
    add_flags(parser, "resolution", "val_crop", "val_interpolation")
    add_flags(parser, "micro_batch", "device", "precision", "threads")


def run(args: argparse.Namespace) -> None:
    figures = evaluate(args.source, args.data, **overrides(args))
    loss = "not finite" if figures["val_loss"] is None else f"{figures['val_loss']:.4f}"
    line = "top-1 {val_top1:.2f}  top-5 {val_top5:.2f}  loss {loss}  on {val_images:,} images"
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(figures) if args.json else line.format(**figures, loss=loss))
