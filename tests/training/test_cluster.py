import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from training.small_runs import (
    DIVISIBLE,
    UPDATES,
    VAL,
    counting_reductions,
    flags,
    free_port,
    launch,
    signal_at,
    tiny,
    weights,
)

from sra_ffcv.training.loop import train
from sra_ffcv.training.ranks import join
from sra_ffcv.training.run_folder import RunFolder

SLURM_SCRIPT = Path(__file__).parents[2] / "examples" / "slurm.sh"


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    train(tiny(**DIVISIBLE, epochs=2), data, folder)
    return folder


def wait_until(condition, *processes):
    while not condition():
        assert all(process.poll() is None for process in processes)
        time.sleep(0.05)


def test_two_ranks_accumulate_to_the_same_run_with_one_exchange_per_update(data, out, alone, tmp_path):
    command = ["train", *flags(data, out, **DIVISIBLE, epochs=2, micro_batch=2)]
    codes, logs = launch(tmp_path, command, command, patches=dict.fromkeys([0, 1], (counting_reductions,)))
    assert codes == [0, 0] and logs[1].splitlines()[-1] == f"reductions: {2 * UPDATES}."
    assert "epoch" not in logs[1]
    torch.testing.assert_close(weights(out), weights(alone), rtol=0, atol=1e-4)
    for line, expected in zip(RunFolder(out).metrics(), RunFolder(alone).metrics(), strict=True):
        assert (line["val_images"], line["ranks"]) == (VAL, 2)
        assert line["device_seconds"] == pytest.approx(2 * line["seconds"])
        for name in ("val_loss", "val_top1", "explore_loss", "refine_loss", "score_mean"):
            assert line[name] == pytest.approx(expected[name], abs=1e-3)


def test_the_number_of_ranks_may_change_within_an_epoch(data, out, alone, tmp_path):
    command = ["train", *flags(data, out, **DIVISIBLE, epochs=2)]
    assert launch(tmp_path, command, patches={0: (signal_at, 0, 2, signal.SIGUSR1)})[0] == [138]
    assert launch(tmp_path, *[command] * 3, patches={0: (signal_at, 1, 1, signal.SIGINT)})[0] == [130] * 3
    history = train(tiny(**DIVISIBLE, epochs=2), data, out)
    assert [line["ranks"] for line in history] == [3, 1]
    torch.testing.assert_close(weights(out), weights(alone), rtol=0, atol=1e-4)


def test_ranks_evaluate_each_image_once(unbroken, tmp_path):
    codes, logs = launch(tmp_path, *[["evaluate", str(unbroken), "--json", "--device=cpu"]] * 2)
    figures, last = json.loads(logs[0].splitlines()[-1]), RunFolder(unbroken).metrics()[-1]
    assert codes == [0, 0] and figures == pytest.approx({name: last[name] for name in figures}, rel=1e-4)
    assert "val_top1" not in logs[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": "absent"}, "train.beton"),
        ({"depth": 1}, "started differently from rank 0, where depth was 2"),
    ],
)
def test_a_rank_that_cannot_start_ends_the_other(settings, message, data, out, tmp_path):
    second = flags(**{"data": data, "out": out} | settings)
    codes, logs = launch(tmp_path, ["train", *flags(data, out)], ["train", *second])
    assert codes == [1, 1] and "lost contact" in logs[0] and message in logs[1]


def test_local_ranks_divide_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with join(tiny(threads=None)):
        assert torch.get_num_threads() == 2


def test_two_torchrun_nodes_train_together_and_killing_one_ends_the_other(data, out, tmp_path):
    meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    training = ["-m", "sra_ffcv", "train", *flags(data, out, epochs=100_000)]
    with (tmp_path / "log").open("w") as log, contextlib.ExitStack() as cleanup:
        nodes = [
            subprocess.Popen(
                [sys.executable, "-m", "torch.distributed.run", *meeting, f"--node-rank={node}", *training],
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
                stdout=log,
                stderr=log,
            )
            for node in (0, 1)
        ]
        for node in nodes:
            cleanup.callback(node.wait)
            cleanup.callback(node.terminate)
        wait_until(RunFolder(out).metrics, *nodes)
        (worker,) = psutil.Process(nodes[1].pid).children()
        nodes[1].kill()
        assert nodes[0].wait(60) != 0
        wait_until(lambda: not is_alive(worker))
    assert RunFolder(out).metrics()[0]["ranks"] == 2
    assert "Stopped by SIGHUP" in (tmp_path / "log").read_text()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


STAND_INS = {
    "scontrol": 'if [ "$1" = show ]; then printf "first\\nsecond\\n"; else echo "scontrol $*" >> calls; fi',
    "scancel": 'echo "scancel $*" >> calls; touch signalled',
    "srun": 'shift 2; SLURM_NODEID=1 exec "$@"',
    "torchrun": """printf '%s\\n' "$@" > arguments; touch started
        until [ -e signalled ]; do sleep 0.05; done; sleep 0.2; echo checkpoint >> calls; exit 7""",
}


@pytest.mark.parametrize(
    ("number", "calls"),
    [
        (signal.SIGUSR1, ["scancel --signal=TERM 42", "checkpoint", "scontrol requeue 42"]),
        (signal.SIGTERM, ["checkpoint"]),
        (None, ["checkpoint"]),
    ],
    ids=["time limit", "pre-emption", "error"],
)
def test_the_slurm_script_requeues_only_at_the_time_limit_and_after_the_checkpoint(number, calls, tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = {
        "JOB_ID": "42",
        "JOB_NODELIST": "x",
        "JOB_NUM_NODES": "2",
        "GPUS_ON_NODE": "4",
        "CPUS_PER_TASK": "8",
    }
    environment = {f"SLURM_{name}": value for name, value in job.items()}
    with subprocess.Popen(
        ["bash", SLURM_SCRIPT, "demo", "--out", "my $run"],
        cwd=tmp_path,
        env=environment | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
    ) as script:
        wait_until((tmp_path / "started").exists, script)
        if number:
            script.send_signal(number)
        if number != signal.SIGUSR1:
            (tmp_path / "signalled").touch()
    assert (tmp_path / "calls").read_text().splitlines() == calls
    assert number or script.returncode == 7
    meeting = "--node-rank 1 --nnodes 2 --nproc-per-node 4 --master-addr first --master-port 20042"
    expected = [*meeting.split(), "-m", "sra_ffcv", "train", "demo", "--out", "my $run"]
    assert (tmp_path / "arguments").read_text().splitlines() == expected
