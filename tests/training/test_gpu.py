"""Whole runs on a GPU. One is enough: two ranks share it."""

import math
import signal

import pytest
import torch
from training.small_runs import DIVISIBLE, VAL, as_host, flags, launch, signal_at, tiny, weights

from sra_ffcv.training.loop import train
from sra_ffcv.training.recipe_files import VARIANTS, names
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.stopping import Stopped

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]
EXACT = DIVISIBLE | {"epochs": 2, "precision": "float32"}


@pytest.fixture(scope="module")
def on_a_cpu(data, tmp_path_factory):
    train(tiny(**EXACT), data, folder := tmp_path_factory.mktemp("cpu"))
    return weights(folder)


def test_a_run_finishes_with_weights_for_a_cpu(data, out):
    assert train(tiny(device="cuda"), data, out)[-1]["val_top1"] > 80
    assert all(tensor.is_cpu for tensor in weights(out).values())


def test_a_stopped_run_moves_between_a_gpu_and_a_cpu(data, out, on_a_cpu):
    for device, epoch, update in ("cuda", 0, 1), ("cpu", 0, 3), ("cuda", 1, 0):
        with signal_at(epoch, update, signal.SIGTERM), pytest.raises(Stopped):
            train(tiny(**EXACT, device=device, compile=False), data, out)
    assert len(train(tiny(**EXACT, device="cuda", compile=False), data, out)) == 2
    torch.testing.assert_close(weights(out), on_a_cpu, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [{"variant": name} for name in names(VARIANTS)]
    + [
        {"copies": 4},
        {"average": 0.9, "optimizer": "rmsprop", "lr": 1e-3},
        {"model": "pyramidnet_20_shakedrop"},
    ]
    + [{"precision": "fp16", "optimizer": name, "lr": 1e-3} for name in ("adamw", "rmsprop")],
    ids=str,
)
def test_each_method_trains(settings, data, out):
    (line,) = train(tiny(**settings, device="cuda", compile=False, epochs=1, warmup_epochs=0), data, out)
    assert math.isfinite(line["train_loss"] + line["val_loss"]) and line["val_images"] == VAL


@pytest.mark.parametrize("compiled", [False, True])
def test_two_nccl_ranks_reach_one_process_s_weights(compiled, data, out, on_a_cpu, tmp_path):
    command = ["train", *flags(data, out, **EXACT, device="cuda", micro_batch=3)]
    command.append("--compile" if compiled else "--no-compile")
    codes, logs = launch(tmp_path, command, command, patches={rank: (as_host, rank) for rank in (0, 1)})
    assert codes == [0, 0] and "2 ranks, cuda" in logs[0], logs
    assert [line["val_images"] for line in RunFolder(out).metrics()] == [VAL] * 2
    torch.testing.assert_close(weights(out), on_a_cpu, rtol=0, atol=1e-3)
