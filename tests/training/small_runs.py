"""Small data, recipes and ways to interrupt a run, for the trainer's tests."""

import contextlib
import itertools
import multiprocessing
import os
import socket
from unittest import mock

import numpy as np
import torch

from sra_ffcv.beton.writer import write_beton
from sra_ffcv.cli import main
from sra_ffcv.training.data import open_data, training_loader
from sra_ffcv.training.models import create_model
from sra_ffcv.training.ranks import Ranks
from sra_ffcv.training.recipe_files import load_recipe
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.step import Step

CLASSES = ["red", "green", "blue"]
TRAIN, VAL, UPDATES = 70, 21, 6  # The last two updates of an epoch are short.
# Shake-Shake and dropout draw random numbers, and BatchNorm and momentum have state: all must survive a stop.
SETTINGS = {
    "model": "shake_shake_8_2x16d",
    "dropout": 0.1,
    "resolution": 8,
    "cutout": 4,
    "epochs": 3,
    "batch_size": 12,
    "lr": 0.05,
    "threads": 1,
}
# Without BatchNorm or dropout, the way an update is divided changes only rounding.
DIVISIBLE = {"model": "test_vit", "resolution": 16, "dropout": 0, "lr": 0.01}
TIMES = {"images_per_second", "seconds", "device_seconds", "data_wait", "refinement_wait"}


def tiny(variant=(), **settings):
    return load_recipe("demo", variant=variant, **SETTINGS | settings)


def flags(data, out, **settings):
    given = SETTINGS | settings | {"data": data, "out": out}
    return ["demo", *(f"--{key.replace('_', '-')}={value}" for key, value in given.items())]


def write_pictures(path, count, seed=0, side=16, classes=CLASSES, **options):
    """Noise whose brightest channel is named by its class."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % len(classes)
    images = random.integers(0, 150, (count, side, side, 3), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[..., CLASSES.index(classes[label]) if classes[label] in CLASSES else 0] += 100
    write_beton(path, list(zip(images, labels, strict=True)), classes=classes, progress=False, **options)


def weights(run):
    return torch.load(run / "model.pt", weights_only=True)


def checkpoint(run):
    return torch.load(run / "checkpoint.pt", weights_only=True)


def place(run):
    state = checkpoint(run)["loader"]
    return state["epoch"], state["updates_done"]


def assert_same_run(run, unbroken):
    torch.testing.assert_close(weights(run), weights(unbroken), rtol=0, atol=0)
    np.testing.assert_equal(RunFolder(run).scores(), RunFolder(unbroken).scores())
    for line, expected in zip(RunFolder(run).metrics(), RunFolder(unbroken).metrics(), strict=True):
        for name in expected.keys() - TIMES:
            np.testing.assert_allclose(line[name], expected[name], rtol=1e-12, err_msg=name)


@contextlib.contextmanager
def stepping(recipe, data, model=None, device="cpu"):
    """A recipe's step and loader, with no run folder."""
    torch.set_num_threads(1)
    opened = open_data(recipe, data)
    step = Step(recipe, model or create_model(recipe, opened.num_classes), Ranks(torch.device(device)))
    with training_loader(recipe, opened, step) as loader:
        yield step, loader


def take_steps(step, loader, count=None):
    """Each batch's description and loss."""
    return [
        (loader.batch, float(step(images, labels, loader.batch, loader.updates_per_epoch)))
        for images, labels in itertools.islice(loader, count)
    ]


def before_update(epoch, update, action):
    """Call `action(step)` as that update begins. Both numbers count from 0."""
    original = Step.__call__

    def call(step, images, labels, batch, *more):
        if (batch.epoch, batch.update) == (epoch, update):
            action(step)
        return original(step, images, labels, batch, *more)

    return mock.patch.object(Step, "__call__", call)


def signal_at(epoch, update, number):
    return before_update(epoch, update, lambda _: os.kill(os.getpid(), number))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(logs, *commands, patches=None):
    """Run one `sra-ffcv` command per rank, each in its own process. Gives their exit codes and output.

    `patches[rank]` is a function that returns a context manager for that rank, and its arguments.
    """
    # A server that has imported torch, and run nothing, starts each process at once.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sra_ffcv.training.loop"])
    shared = {"WORLD_SIZE": len(commands), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    files = [logs / f"rank-{rank}.log" for rank in range(len(commands))]
    processes = [
        context.Process(
            target=_rank, args=(command, shared | {"RANK": rank}, file, (patches or {}).get(rank))
        )
        for rank, (command, file) in enumerate(zip(commands, files, strict=True))
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(200)
        return [process.exitcode for process in processes], [file.read_text() for file in files]
    finally:
        for process in processes:
            process.kill()


def _rank(command, environment, log, patch):
    os.environ.update({name: str(value) for name, value in environment.items()}, GLOO_SOCKET_IFNAME="lo")
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    with patch[0](*patch[1:]) if patch else contextlib.nullcontext():
        main(command)


@contextlib.contextmanager
def counting_reductions():
    """Print how often DistributedDataParallel exchanged gradients."""
    count, original = [0], Step.__init__

    def reduce(_, bucket):
        count[0] += bucket.is_last()
        work = torch.distributed.all_reduce(bucket.buffer().div_(2), async_op=True)
        return work.get_future().then(lambda future: future.value()[0])

    def build(step, *arguments):
        original(step, *arguments)
        step._loss.register_comm_hook(None, reduce)

    with mock.patch.object(Step, "__init__", build):
        yield
    print(f"reductions: {count[0]}.")


def as_host(rank):
    """NCCL refuses two ranks on one GPU unless it takes them for two machines."""
    return mock.patch.dict(os.environ, NCCL_HOSTID=f"host-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
