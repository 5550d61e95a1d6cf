import gc
import json
import runpy
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
import timm
import torch
from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training.small_runs import SETTINGS, TRAIN, VAL, before_update, flags, tiny, weights, write_pictures

from sra_ffcv.cli import main
from sra_ffcv.errors import InputError
from sra_ffcv.training import footprint
from sra_ffcv.training.data import open_data, split
from sra_ffcv.training.loop import train
from sra_ffcv.training.models import create_model
from sra_ffcv.training.recipe_files import load_recipe
from sra_ffcv.training.run_folder import RunFolder

SCRIPT = Path(__file__).parents[2] / "train_imagenet.py"


def refusal(*arguments):
    with pytest.raises(SystemExit) as error:
        main(["train", *arguments])
    assert error.value.code.startswith("sra-ffcv: error: ") and "\n" not in error.value.code
    return error.value.code


def test_a_run_learns_and_leaves_a_plain_model(unbroken):
    run = RunFolder(unbroken)
    assert run.recipe() == tiny() and run.info()["classes"] == ["red", "green", "blue"]
    assert run.metrics()[-1]["val_top1"] > 90
    timm.create_model(SETTINGS["model"], num_classes=3).load_state_dict(weights(unbroken))


def test_metrics_and_tensorboard_agree(unbroken):
    lines = [json.loads(line) for line in (unbroken / "metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(unbroken / "tensorboard"), {"histograms": 0}).Reload()
    names = ["explore_loss", "refine_loss", "score_mean", "val_loss", "val_top1", "val_top5", "lr"]
    for name in [*names, "images_per_second", "data_wait", "refinement_wait"]:
        assert [event.value for event in events.Scalars(name)] == pytest.approx(
            [line[name] for line in lines]
        )
    for line, event in zip(lines, events.Histograms("scores"), strict=True):
        assert (event.step, event.histogram_value.bucket) == (line["epoch"], line["score_histogram"])
        assert sum(line["score_histogram"]) == TRAIN // 2 and line["val_images"] == VAL
        assert 0 < line["data_wait"] + line["refinement_wait"] < line["seconds"]


def test_each_samples_scores_add_up_to_the_logged_means(unbroken):
    scores, lines = RunFolder(unbroken).scores(), RunFolder(unbroken).metrics()
    assert scores["count"].sum() == 3 * TRAIN // 2
    assert (np.isnan(scores["latest"]) == (scores["count"] == 0)).all()
    total = sum(line["score_mean"] for line in lines) * TRAIN / 2
    assert np.nansum(scores["mean"] * scores["count"]) == pytest.approx(total)


def test_a_baseline_logs_no_scores(data, out):
    (line,) = train(tiny("basic", epochs=1), data, out)
    assert line["refine_loss"] is line["score_mean"] is RunFolder(out).scores() is None
    assert line["train_loss"] == line["explore_loss"]


def test_without_validation_data_a_tenth_is_held_out(train_only, out, capsys):
    (line,) = train(tiny("refine-only", epochs=1), train_only, out)
    assert "There is no val.beton. 7 training images are held out" in capsys.readouterr().out
    never_trained = np.flatnonzero(RunFolder(out).scores()["count"] == 0)
    assert line["val_images"] == 7
    assert never_trained.tolist() == open_data(tiny(seed=9), train_only).val_indices.tolist()


@given(st.lists(st.integers(2, 60), min_size=2, max_size=6), st.floats(0.01, 0.5), st.floats(0.01, 1))
def test_splits_are_disjoint_and_stratified(counts, holdout, subset):
    labels = np.repeat(np.arange(len(counts)), counts)
    kept, held = split(labels, holdout, subset)
    assert not set(kept) & set(held) and set(labels[kept]) == set(labels)
    assert abs(len(held) - holdout * len(labels)) <= 1
    for part in (kept, held):
        expected = np.multiply(counts, len(part) / len(labels))
        assert np.abs(np.bincount(labels[part], minlength=len(counts)) - expected).max() < 1 + len(counts) / 2
    assert len(split(labels, holdout, 1)[0]) + len(held) == len(labels)


def test_one_sample_per_class_still_gives_a_tenth():
    kept, held = split(np.arange(250), 0.1, 1)
    assert (len(held), sorted([*kept, *held])) == (25, list(range(250)))


def test_betons_of_stock_ffcv_train(out, tmp_path):
    samples = [(np.full((12, 9, 3), 60 * (index % 4), np.uint8), index % 4) for index in range(30)]
    fields = {"image": RGBImageField(), "label": IntField()}
    DatasetWriter(str(tmp_path / "train.beton"), fields, num_workers=1).from_indexed_dataset(samples)
    train(tiny(epochs=1, crop="resized"), tmp_path, out)
    assert (RunFolder(out).info()["classes"], len(weights(out)["head.fc.bias"])) == (None, 4)


def test_threads_files_and_memory_stay_flat_over_50_epochs(data, out):
    process, seen = psutil.Process(), []

    def measure(_):
        gc.collect()
        seen.append(np.array([threading.active_count(), process.num_fds(), process.memory_info().rss]))

    with before_update(5, 0, measure), before_update(49, 0, measure):
        train(tiny(model="wrn_10_1", epochs=50, subset=0.1, resolution=4), data, out)
    assert (seen[1] - seen[0] <= [1, 1, 30e6]).all()


def test_a_resolution_above_the_stored_size_is_refused_with_the_cure(out, tmp_path):
    write_pictures(tmp_path / "train.beton", 12, side=100, max_side=80)
    message = refusal(*flags(tmp_path, out, resolution=96))
    assert "shrunk to 80 px" in message and "--max-side" in message
    assert len(train(tiny(epochs=1), tmp_path, out)) == 1  # The refusal left the folder free.


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet-18"}, "Did you mean resnet18"),
        ({"model": "resnet18.nothing"}, "nothing"),
        ({"pretrained": True}, "pretrained"),
        ({"operators": "Rotate,Blurr"}, "unknown operator 'Blurr'"),
        ({"drop_operators": "Invert"}, "'Invert', which is not among"),
        ({"ranges": "narrow"}, "unknown set of ranges"),
        ({"weights": "absent.pt"}, "absent.pt does not exist"),
        ({"model": "test_convnext", "resolution": 2}, "cannot take images of 2 px"),
        ({"model": "test_resnet", "batch_size": 1}, "BatchNorm"),
    ],
)
def test_a_wrong_setting_is_named(settings, message, data, out):
    switches = ["--pretrained"] * settings.pop("pretrained", False)
    assert message in refusal(*flags(data, out, **settings), *switches)


def test_wrong_data_is_named(data, train_only, out, tmp_path):
    assert "train.beton" in refusal(*flags(tmp_path, out))
    assert "is the folder that holds" in refusal(*flags(data / "train.beton", out))
    assert "is a file" in refusal(*flags(data, data / "train.beton"))
    write_pictures(train_only / "val.beton", 9, classes=["red", "blue"])
    assert "number their classes differently (blue)" in refusal(*flags(train_only, out))
    (train_only / "val.beton").write_bytes((data / "val.beton").read_bytes()[:500])
    assert "val.beton" in refusal(*flags(train_only, out))
    write_pictures(tmp_path / "train.beton", 9, classes=["red"])
    assert "has one class" in refusal(*flags(tmp_path, out))


def test_a_batch_too_large_for_memory_is_refused_with_one_that_fits(data, out, monkeypatch):
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 1), torch.nn.ReLU(), torch.nn.Conv2d(5, 7, 1))
    assert footprint.kept_for_backward(layers, 10) == (3 + 5) * 10 * 10 * 4
    each = footprint.kept_for_backward(create_model(tiny(), 3), 8)
    monkeypatch.setattr(footprint, "memory_limit", lambda: 9 * each)
    assert "--micro-batch 4 " in refusal(*flags(data, out))
    assert len(train(tiny(epochs=1, micro_batch=4), data, out)) == 1


def test_weights_carry_over_with_a_new_head(unbroken):
    source = weights(unbroken)
    for classes in (3, 7):
        start = create_model(tiny(weights=str(unbroken / "model.pt")), classes).state_dict()
        changed = {name for name in source if not torch.equal(source[name], start[name])}
        assert changed == (set() if classes == 3 else {"head.fc.weight", "head.fc.bias"})
    with pytest.raises(InputError, match="is for another model"):
        create_model(tiny(model="wrn_10_1", weights=str(unbroken / "model.pt")), 3)
    with pytest.raises(InputError, match="not a readable state dict"):
        create_model(tiny(weights=str(unbroken / "run.json")), 3)


def test_a_continued_run_needs_its_starting_weights_no_more(data, out, unbroken, tmp_path):
    start = shutil.copy(unbroken / "model.pt", tmp_path)
    train(tiny(epochs=1, weights=start), data, out)
    Path(start).unlink()
    (out / "model.pt").unlink()
    assert len(train(tiny(epochs=1, weights=start), data, out)) == 1


@pytest.mark.parametrize("recipe", [[], ["imagenet-resnet50-smooth"]])
def test_train_imagenet_defaults_to_the_papers_recipe(recipe, data, out, monkeypatch):
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, *recipe, *flags(data, out, epochs=1, device="cpu")[1:]])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    expected = load_recipe(*recipe or ["imagenet-resnet50"], **SETTINGS | {"epochs": 1, "device": "cpu"})
    assert RunFolder(out).recipe() == expected and RunFolder(out).finished


def test_the_list_names_recipes_and_variants(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--list"])
    assert {"imagenet-resnet200", "tied"} <= set(capsys.readouterr().out.split())


def test_the_demo_learns_draws_and_can_run_again(out, capsys):
    for _ in range(2):
        main(["demo", f"--out={out}", "--epochs=2", "--threads=1"])
    accuracy = RunFolder(out / "run").metrics()[-1]["val_top1"]
    assert accuracy > 40 and capsys.readouterr().out.count(f"Accuracy: {accuracy:.1f}% of 360") == 2
    with Image.open(out / "augmented.png") as picture:
        assert np.asarray(picture).std() > 50
