import dataclasses
import json
import shutil

import pytest
import timm
import torch
from PIL import Image
from timm.data import ImageNetInfo
from torch.nn import functional
from training.small_runs import VAL, tiny, write_pictures

from sra_ffcv.beton.reader import Beton
from sra_ffcv.cli import main
from sra_ffcv.errors import InputError
from sra_ffcv.training.evaluation import evaluate
from sra_ffcv.training.loop import train
from sra_ffcv.training.models import create_model
from sra_ffcv.training.ranks import Ranks
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.validation import validate

CPU = Ranks(torch.device("cpu"))
SETTINGS = {"device": "cpu", "threads": 1}


def assert_logged(figures, run, epoch=-1):
    assert figures == pytest.approx({name: RunFolder(run).metrics()[epoch][name] for name in figures})


def test_validation_weighs_every_image_alike():
    logits, labels = torch.randn(50, 9, generator=torch.manual_seed(0)), torch.arange(50) % 9
    rank = (logits > logits[range(50), labels, None]).sum(1)
    model = torch.nn.Dropout(0.5)
    figures = validate(model, zip(logits.split(16), labels.split(16), strict=True), CPU, None)
    expected = functional.cross_entropy(logits, labels), 2 * (rank < 1).sum(), 2 * (rank < 5).sum(), 50
    assert list(figures.values()) == pytest.approx([float(value) for value in expected]) and model.training


def test_outputs_that_are_not_numbers_are_never_right():
    figures = validate(torch.nn.Identity(), [(torch.full((3, 3), torch.nan), torch.arange(3))], CPU, None)
    assert figures == {"val_loss": None, "val_top1": 0, "val_top5": 0, "val_images": 3}


def test_a_run_measures_as_it_logged(unbroken, data, capsys):
    for arguments in ([unbroken], [unbroken / "model.pt", "--data", data / "val.beton"]):
        main(["evaluate", *map(str, arguments), "--json", "--threads=1", "--device=cpu"])
        assert_logged(json.loads(capsys.readouterr().out), unbroken)
    main(["evaluate", str(unbroken), "--threads=1", "--resolution=12"])
    assert f"on {VAL} images" in capsys.readouterr().out


def test_an_unfinished_run_measures_its_checkpoint(unbroken, out):
    shutil.copytree(unbroken, out, ignore=shutil.ignore_patterns("model.pt", "checkpoint.pt"))
    assert_logged(evaluate(out, **SETTINGS), unbroken, epoch=1)


def test_held_out_samples_and_the_average_are_found_again(train_only, out):
    train(tiny(epochs=1, average=0.9), train_only, out)
    assert_logged(evaluate(out, **SETTINGS), out)


def test_classes_are_matched_by_name(unbroken, tmp_path):
    write_pictures(tmp_path / "fewer.beton", 20, classes=["blue", "red"])
    assert evaluate(unbroken, tmp_path / "fewer.beton", **SETTINGS)["val_top1"] > 90
    write_pictures(tmp_path / "other.beton", 20, classes=["blue", "pink"])
    with pytest.raises(InputError, match="does not know: pink"):
        evaluate(unbroken, tmp_path / "other.beton", **SETTINGS)


@pytest.fixture
def published(tmp_path, monkeypatch):
    """One of timm's ImageNet models, whose published weights are a local file."""
    name = "test_resnet.r160_in1k"
    model = timm.create_model(name, zero_init_last=False).eval()
    torch.save(model.state_dict(), tmp_path / "published.pt")
    configs = timm.models._registry._model_pretrained_cfgs
    local = {"file": str(tmp_path / "published.pt"), "hf_hub_id": None, "input_size": (3, 32, 32)}
    monkeypatch.setitem(configs, name, dataclasses.replace(configs[name], **local))
    return name, model


def test_a_timm_model_sees_timms_own_preprocessing(published, tmp_path):
    name, model = published
    write_pictures(tmp_path / "val.beton", 6, side=50, classes=ImageNetInfo().label_names()[5:8])
    config = timm.data.resolve_data_config(timm.models.get_pretrained_cfg(name).to_dict())
    beton, transform = Beton(tmp_path / "val.beton"), timm.data.create_transform(**config)
    images = torch.stack([transform(Image.fromarray(beton.image(index))) for index in range(6)])
    expected = functional.cross_entropy(model(images), torch.from_numpy(beton.labels) + 5).item()
    assert evaluate(f"timm/{name}", tmp_path, **SETTINGS)["val_loss"] == pytest.approx(expected, abs=1e-5)


def test_pretrained_weights_get_a_new_head(published):
    name, model = published
    start = create_model(tiny(model=name, pretrained=True), 3).state_dict()
    changed = {key for key, tensor in model.state_dict().items() if not torch.equal(tensor, start[key])}
    assert changed == {"fc.weight", "fc.bias"} and len(start["fc.bias"]) == 3


def test_wrong_sources_are_named(published, data, tmp_path):
    for source, folder, message in [
        ("runs/absent", data, "is not the folder of a run, and timm has no model"),
        (tmp_path, data, "has no run.json"),
        ("wrn_10_1", data, "no pretrained weights"),
        (published[0], None, "--data must say"),
        (published[0], tmp_path, "has no val.beton"),
        (published[0], data, "does not know: red, green, blue"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(source, folder, **SETTINGS)
