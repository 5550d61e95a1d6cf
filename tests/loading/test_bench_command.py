"""`sra-ffcv bench`, and the benchmarks that are built on it. No test depends on a time."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch

from sra_ffcv.cli import main
from sra_ffcv.training import bench
from sra_ffcv.training.bench import Timing, Work
from sra_ffcv.training.ranks import Ranks

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
QUICK = ["--seconds", "0", "--resolution", "16", "--batch-size", "8"]


def command(tiles, *flags):
    main(["bench", "demo", "--data", str(tiles.path.parent), *QUICK, "--threads", "1", *flags])


def test_it_times_each_part_and_estimates_the_run(tiles, capsys):
    command(tiles, "--json", "--rounds", "2", "--epochs", "7", "--micro-batch", "4")
    result = json.loads(capsys.readouterr().out)
    rates = result["images_per_second"]
    assert list(rates) == ["loader", "cached", "together", "randaugment", "scoring", "validation"]
    assert result["run_seconds"] == pytest.approx(7 * (180 / rates["together"] + 20 / rates["validation"]))
    assert 0 < result["refinement_wait"] < 1


def test_a_recipe_without_scoring_has_no_such_rows(tiles, capsys):
    command(tiles, "--rounds", "1", "--variant", "randaugment")
    text = capsys.readouterr().out
    assert "both together" in text and "The bottleneck is" in text and "the run of 12 epochs" in text
    assert "scoring passes" not in text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rounds", "0"], "--rounds"),
        (["--seconds", "nan"], "--seconds"),
        (["--data", "absent"], "does not exist"),
    ],
)
def test_wrong_flags_are_named(tiles, flags, cause):
    with pytest.raises(SystemExit, match=cause):
        command(tiles, *flags)


def test_rates_count_whole_updates_and_leave_out_the_start(monkeypatch):
    now = [0]

    def loop():
        now[0] += 10**12
        while True:
            for ends_update in False, True:
                now[0] += 10**8
                yield Work(50, ends_update, data_wait=0.01, refinement_wait=0.02)

    monkeypatch.setattr(bench.time, "perf_counter_ns", lambda: now[0])
    timings = bench.compare({"loop": loop}, Ranks(torch.device("cpu")), seconds=2, rounds=3)
    *medians, rounds = timings["loop"]
    assert medians == pytest.approx([500, 0.1, 0.2]) and rounds == pytest.approx([500] * 3)


@pytest.mark.parametrize(
    ("loader", "together", "refinement_wait", "expected"),
    [
        (300, 98, 0.01, "step"),
        (9000, 70, 0.0, "step"),  # So quick a loader cannot be the cause.
        (60, 58, 0.02, "loader"),
        (300, 85, 0.13, "refinement"),
        (300, 85, 0.01, "cores"),
    ],
)
def test_the_bottleneck(loader, together, refinement_wait, expected):
    rates = {"loader": loader, "cached": 100, "together": together}
    assert (
        bench.bottleneck({name: Timing(rate, 0, refinement_wait) for name, rate in rates.items()}) == expected
    )


@pytest.mark.parametrize(
    ("script", "flags", "expected"),
    [
        (
            "training.py",
            ["--model", "test_resnet", "--rounds", "1", "--threads", "1", "--no-compile"],
            "2x or more",
        ),
        ("cores_per_gpu.py", ["--rates", "1000"], "GPU busy"),
    ],
)
def test_the_benchmarks_run(photos, tmp_path, monkeypatch, capsys, script, flags, expected):
    for index in range(4):
        (tmp_path / f"{index}.jpg").write_bytes(photos.stored_bytes(index))
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path), *QUICK, *flags])
    monkeypatch.setattr("os.sched_setaffinity", lambda *_: None)
    runpy.run_path(str(BENCHMARKS / script), run_name="__main__")
    assert expected in capsys.readouterr().out
