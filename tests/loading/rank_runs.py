"""What each rank runs in test_two_ranks.py: python -m loading.rank_runs RANK FOLDER TILES PAGED"""

import datetime
import itertools
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from ffcv.pipeline.compiler import Compiler
from loading.loops import network, steps, weights
from torch.nn.parallel import DistributedDataParallel

from sra_ffcv import DualLoader, InputError, ValidationLoader

TAILS = (0, 1, 3, 5, 25)
UPDATE = 16


def training(path, ranks, tail, pieces, batch_norm=False):
    """Two epochs, with updates of 16 however many ranks share them."""
    plain = network(batch_norm).double()
    model = DistributedDataParallel(plain) if ranks > 1 else plain
    samples = range(4 * UPDATE + tail)
    loader = DualLoader(path, model, UPDATE // ranks // pieces, update_size=UPDATE, indices=samples)
    epochs = [[vars(batch) for batch in steps(loader, model)] for _ in range(2)]
    parameters = torch.nn.utils.parameters_to_vector(plain.parameters()).detach()
    return {"epochs": epochs, "length": len(loader), "weights": weights(plain), "parameters": parameters}


def interrupted(path, order):
    loader = DualLoader(path, network(), 50, order=order)
    first = [loader.batch.indices for _ in itertools.islice(loader, 3)]
    state = loader.state_dict()
    loader.load_state_dict(state)
    return {"first": first, "state": state, "rest": [loader.batch.indices for _ in loader]}


def refusal(work):
    try:
        work()
    except InputError as error:
        return str(error)


def validated(path, count):
    loader = ValidationLoader(path, batch_size=4, indices=range(count))
    return [int(index) for _ in loader for index in loader.batch_indices]


def main(rank, folder, tiles, paged):
    Compiler.set_enabled(False)
    built_early = DualLoader(tiles, network(), 10)
    dist.init_process_group("gloo", (folder / "store").as_uri(), datetime.timedelta(seconds=120), 2, rank)
    results = {
        **{(tail, pieces): training(tiles, 2, tail, pieces) for tail in TAILS for pieces in (1, 2)},
        **{("norm", tail): training(tiles, 2, tail, 1, batch_norm=True) for tail in (1, 3, 5)},
        **{order: interrupted(paged, order) for order in ("random", "pages")},
        **{("validated", count): validated(tiles, count) for count in (1, 9, 200)},
        "built early": [built_early.batch.indices for _ in built_early],
        "alone": len(list(DualLoader(tiles, network(), 10, distributed=False))) if rank == 0 else None,
        "own seeds": refusal(lambda: list(DualLoader(tiles, network(), seed=rank))),
        "one sample": refusal(lambda: DualLoader(tiles, network(), indices=[3])),
    }
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), *map(Path, sys.argv[2:]))
