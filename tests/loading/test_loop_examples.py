"""The examples of a plain loop and of Lightning."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import lightning
import pytest
import torch
from loading.loops import weights

from sra_ffcv import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def data(tiles, tmp_path, monkeypatch):
    for split in "train", "val":
        for suffix in ".beton", ".json":
            shutil.copy(tiles.path.with_suffix(suffix), tmp_path / f"{split}{suffix}")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("script", ["plain_loop.py", "lightning_loop.py"])
def test_the_example_learns(data, script, monkeypatch, capsys, compiled):
    flags = ["--model", "test_resnet", "--epochs", "6", "--batch-size", "25"]
    monkeypatch.setattr(sys, "argv", [script, str(data), *flags])
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert float(re.findall(r"top-1 ([\d.]+)%", capsys.readouterr().out)[-1]) > 30, "chance is 20%"


class Keep(lightning.Callback):
    def __init__(self):
        self.images = []

    def on_train_batch_start(self, trainer, module, batch, index):
        self.images.append(batch[0])


def fit(data, checkpoint=None, asks_for_length=False, **settings):
    torch.manual_seed(0)
    module = runpy.run_path(str(EXAMPLES / "lightning_loop.py"))["Classifier"](data, "test_resnet", 50, None)
    if asks_for_length:
        configure = module.configure_optimizers
        module.configure_optimizers = lambda: module.trainer.estimated_stepping_batches and configure()
    saver = lightning.pytorch.callbacks.ModelCheckpoint(data, "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        logger=False,
        callbacks=[kept := Keep(), saver],
        enable_progress_bar=False,
        limit_val_batches=0,
        **settings,
    )
    trainer.fit(module, ckpt_path=checkpoint and data / checkpoint)
    return kept.images, weights(module)


def test_lightning_resumes_exactly_within_and_between_epochs(data):
    images, expected = fit(data)
    assert len(images) == 8
    for step in 1, 4, 6:
        rest, final = fit(data, f"step={step}.ckpt")
        torch.testing.assert_close(rest, images[step:], rtol=0, atol=0)
        assert torch.equal(final, expected)
    # Lightning then drops the loader's state, but still tells it the epoch.
    assert torch.equal(fit(data, "step=4.ckpt", asks_for_length=True)[1], expected)


def test_lightnings_own_accumulation_is_refused(data):
    with pytest.raises(InputError, match="set update_size"):
        fit(data, accumulate_grad_batches=2)
