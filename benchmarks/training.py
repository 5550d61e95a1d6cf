"""Training from betons against cached batches and the authors' loop: python benchmarks/training.py PHOTOS

On a GPU it times ResNet-50 at 224 px with 256 images per update, the share of one GPU in the paper. On a CPU
it times ResNet-18 with 8.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from authors_loop import AuthorsLoop
from repeated_photos import CLASSES, write_repeated
from timing import machine

from sra_ffcv.cli.bench import text
from sra_ffcv.cli.recipe_flags import add_flags, overrides
from sra_ffcv.training.bench import bench
from sra_ffcv.training.ranks import join
from sra_ffcv.training.recipe_files import load_recipe

UPDATES = 80  # In an epoch: enough that its start counts for little.
AUTHORS = "a loop built as the authors' is"


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photographs, which are repeated as needed")
    parser.add_argument("--seconds", type=float, default=10 if on_gpu else 0, help="of one timing")
    parser.add_argument("--rounds", type=int, default=3)
    add_flags(parser, "model", "resolution", "batch_size", "precision", "compile", "threads")
    args = parser.parse_args()
    defaults = {"batch_size": 256} if on_gpu else {"model": "resnet18", "batch_size": 8}
    recipe = load_recipe("imagenet-resnet50", **defaults | overrides(args))
    with tempfile.TemporaryDirectory() as folder, join(recipe) as ranks:
        samples = write_repeated(args.photos, Path(folder), UPDATES * recipe.batch_size)
        peers = {AUTHORS: AuthorsLoop(recipe, samples, CLASSES, ranks.device)}
        result = bench(recipe, folder, ranks, args.seconds, args.rounds, peers)
    rate = result["images_per_second"]
    cost = 1 / rate["together"] / (1 / rate["randaugment"] + 1 / rate["scoring"])
    print(f"{machine('torch', 'torchvision', 'timm')}\n{text(result)}\n")
    print(f"{'':<50}{'measured':>9}  target{'' if on_gpu else ' on a GPU'}")
    print(f"{'speed, of the step on cached batches':<50}{result['share_of_cached']:9.1%}  97% or more")
    print(f"{'speed, of ' + AUTHORS:<50}{rate['together'] / rate[AUTHORS]:8.2f}x  2x or more")
    print(f"{'time, of RandAugment plus the scoring passes':<50}{cost:9.1%}  103% or less")


if __name__ == "__main__":
    main()
