import errno
import json
import shutil
import signal
from unittest import mock

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training.small_runs import (
    DIVISIBLE,
    TRAIN,
    UPDATES,
    assert_same_run,
    before_update,
    checkpoint,
    flags,
    launch,
    place,
    signal_at,
    tiny,
    weights,
    write_pictures,
)

from sra_ffcv.errors import InputError
from sra_ffcv.loading.validation import ValidationLoader
from sra_ffcv.training.loop import train
from sra_ffcv.training.record import Record
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.stopping import SIGNALS, Stopped


def stop(recipe, data, out, epoch, update, number=signal.SIGTERM):
    with signal_at(epoch, update, number), pytest.raises(Stopped) as stopped:
        train(recipe, data, out)
    assert stopped.value.code == 128 + number


@pytest.fixture(scope="module")
def _paused(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paused")
    stop(tiny(), data, folder, 2, 1)
    return folder


@pytest.fixture
def paused(_paused, out):
    """A run that was stopped in its last epoch."""
    return shutil.copytree(_paused, out)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("ranks", [1, 2])
def test_sigterm_and_sigkill_change_nothing(ranks, data, out, unbroken, tmp_path):
    def run(folder, *interruption):
        command = ["train", *flags(data, folder, checkpoint_minutes=minutes)]
        patches = {ranks - 1: (signal_at, *interruption)} if interruption else None
        return launch(tmp_path, *[command] * ranks, patches=patches)

    minutes = 10
    if ranks > 1:
        unbroken = tmp_path / "unbroken"
        assert run(unbroken)[0] == [0] * ranks
    codes, logs = run(out, 0, 2, signal.SIGTERM)
    assert (codes, place(out)) == ([143] * ranks, (0, 3))
    assert "Stopped by SIGTERM" in logs[0]
    minutes = 0
    codes, logs = run(out, 1, 2, signal.SIGKILL)
    assert (codes, place(out)) == ([1] * (ranks - 1) + [-9], (1, 2))
    if ranks == 2:
        assert "error: rank 0 lost contact with another rank" in logs[0] and "Traceback" not in logs[0]
    minutes = 10
    codes, logs = run(out)
    assert codes == [0] * ranks and "Continuing after 1 epoch and 2 updates" in logs[0]
    assert_same_run(out, unbroken)
    assert [line["epoch"] for line in RunFolder(out).metrics()] == [1, 2, 3]


def test_a_stop_after_every_update_changes_nothing(data, out, unbroken):
    handlers = [signal.getsignal(number) for number in SIGNALS]
    places = [(1, update) for update in range(UPDATES)] + [(2, UPDATES - 1)]
    for count, (epoch, update) in enumerate(places):
        stop(tiny(), data, out, epoch, update, SIGNALS[count % 3])
        assert place(out) == divmod(epoch * UPDATES + update + 1, UPDATES)
    assert not RunFolder(out).finished
    train(tiny(), data, out)
    assert_same_run(out, unbroken)
    assert handlers == [signal.getsignal(number) for number in SIGNALS]


@pytest.mark.parametrize(
    "settings",
    [
        {"micro_batch": 5, "order": "pages", "optimizer": "adamw", "lr": 1e-3},
        {"optimizer": "rmsprop", "average": 0.9, "lr": 1e-3, "magnitude": 0.1, "final_magnitude": 1.5},
        {"precision": "fp16", "copies": 2, "tied_weight": 1, **DIVISIBLE},
    ],
    ids=["accumulation", "average", "fp16"],
)
def test_every_kind_of_state_is_restored(settings, data, out, tmp_path):
    recipe = tiny(epochs=2, **settings)
    train(recipe, data, tmp_path / "unbroken")
    stop(recipe, data, out, 1, 2)
    train(recipe, data, out)
    assert_same_run(out, tmp_path / "unbroken")


def test_a_validation_cut_short_is_repeated(data, out, unbroken):
    original = ValidationLoader.__iter__

    def interrupted(loader):
        for batch in original(loader):
            yield batch
            signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(ValidationLoader, "__iter__", interrupted), pytest.raises(Stopped):
        train(tiny(), data, out)
    assert RunFolder(out).metrics() == []
    train(tiny(), data, out)
    assert_same_run(out, unbroken)


def test_a_signal_at_the_very_end_still_stops_the_caller(data, paused):
    original = Record.finish

    def finish(*arguments):
        signal.raise_signal(signal.SIGTERM)
        original(*arguments)

    with mock.patch.object(Record, "finish", finish), pytest.raises(Stopped):
        train(tiny(), data, paused)
    assert RunFolder(paused).finished


def test_a_second_ctrl_c_does_not_wait(data, paused):
    twice = before_update(2, 3, lambda _: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with twice, pytest.raises(KeyboardInterrupt):
        train(tiny(), data, paused)
    assert place(paused) == (2, 2)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda content: content[:-100], lambda _: b""])
def test_a_damaged_checkpoint_falls_back(damage, data, paused, unbroken, capsys):
    latest = paused / "checkpoint.pt"
    latest.write_bytes(damage(latest.read_bytes()))
    train(tiny(), data, paused)
    assert "checkpoint.pt is damaged: falling back to checkpoint-previous.pt" in capsys.readouterr().err
    assert_same_run(paused, unbroken)
    assert len(torch.load(paused / "checkpoint-previous.pt", weights_only=True)["history"]) == 2


def test_an_epoch_that_is_repeated_is_logged_once(data, out, unbroken):
    shutil.copytree(unbroken, out, ignore=shutil.ignore_patterns("model.pt", "checkpoint.pt"))
    train(tiny(), data, out)
    assert_same_run(out, unbroken)
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("val_top1")] == [1, 2, 3]


@pytest.mark.parametrize("fate", ["damaged", "deleted", "newer"])
def test_results_without_a_usable_checkpoint_are_left_alone(fate, data, paused):
    for path in paused.glob("checkpoint*.pt"):
        torch.save({"format": 2}, path) if fate == "newer" else path.write_bytes(b"?")
        if fate == "deleted":
            path.unlink()
    before = contents(paused)
    message = {"damaged": "every checkpoint", "deleted": "but no checkpoint", "newer": "has format 2"}[fate]
    with pytest.raises(InputError, match=message):
        train(tiny(), data, paused)
    assert contents(paused) == before


def test_a_full_disk_spoils_no_checkpoint(data, paused):
    before = (paused / "checkpoint.pt").read_bytes()

    def save(content, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with mock.patch("torch.save", save), pytest.raises(OSError, match=r"checkpoint\.pt: No space left"):
        train(tiny(), data, paused)
    assert (paused / "checkpoint.pt").read_bytes() == before and not list(paused.glob(".*partial"))


@pytest.mark.parametrize("finished", [False, True])
def test_a_changed_recipe_or_data_set_is_refused(finished, data, train_only, paused, unbroken):
    run = unbroken if finished else paused
    before = contents(run)
    with pytest.raises(InputError, match=r"depth was 2, now 3; seed was 0, now 1\."):
        train(tiny(depth=3, seed=1), data, run)
    with pytest.raises(InputError, match=r"val\.beton was used"):
        train(tiny(), train_only, run)
    write_pictures(train_only / "train.beton", TRAIN, seed=5, overwrite=True)
    with pytest.raises(InputError, match=r"train\.beton had other content"):
        train(tiny(), train_only, run)
    assert contents(run) == before


def test_a_run_moves_with_its_data_to_another_machine(data, paused, unbroken, tmp_path):
    moved = shutil.copytree(data, tmp_path / "elsewhere")
    train(tiny(checkpoint_minutes=1, micro_batch=100), moved, paused)
    assert_same_run(paused, unbroken)
    assert RunFolder(paused).info()["data"] == str(moved)


def test_a_finished_run_is_only_read(data, unbroken, capsys):
    before = contents(unbroken)
    assert train(tiny(), data, unbroken) == RunFolder(unbroken).metrics()
    assert "already finished" in capsys.readouterr().out and contents(unbroken) == before


def test_two_runs_cannot_share_a_folder(data, paused, tmp_path):
    results = []
    second = ["train", *flags(data, paused)]
    with before_update(2, 3, lambda _: results.extend(launch(tmp_path, second))):
        train(tiny(), data, paused)
    assert results[0] == [1] and "another run is using" in results[1][0]


@pytest.mark.parametrize("name", ["model.pt", "recipe.yaml", "metrics.jsonl", "run.json", "checkpoint.pt"])
def test_other_peoples_files_are_not_overwritten(name, data, out):
    out.mkdir()
    (out / name).write_text(json.dumps({"mine": 1}))
    with pytest.raises(InputError, match="Choose another --out"):
        train(tiny(), data, out)
    assert json.loads((out / name).read_text()) == {"mine": 1}


@pytest.mark.parametrize("update", [2, UPDATES - 1])
@pytest.mark.parametrize("spoiled", ["loss", "gradient"])
def test_divergence_reaches_no_checkpoint(update, spoiled, data, paused, unbroken):
    def spoil(step):
        weight = step.model.get_classifier().weight
        weight.data.fill_(torch.inf) if spoiled == "loss" else weight.register_hook(lambda grad: grad / 0)

    with before_update(2, update, spoil), pytest.raises(InputError, match="finite"):
        train(tiny(checkpoint_minutes=0), data, paused)
    assert place(paused) == (2, update)
    assert all(tensor.isfinite().all() for tensor in checkpoint(paused)["model"].values())
    train(tiny(), data, paused)
    torch.testing.assert_close(weights(paused), weights(unbroken), rtol=0, atol=0)
