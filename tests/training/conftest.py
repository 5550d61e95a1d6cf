import shutil

import pytest
import torch
from training.small_runs import TRAIN, VAL, tiny, write_pictures

from sra_ffcv.training.loop import train


@pytest.fixture(autouse=True)
def _keep_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_pictures(folder / "train.beton", TRAIN)
    write_pictures(folder / "val.beton", VAL, seed=1)
    return folder


@pytest.fixture
def train_only(data, tmp_path):
    return shutil.copytree(data, tmp_path / "train-only", ignore=shutil.ignore_patterns("val.*"))


@pytest.fixture(scope="session")
def unbroken(data, tmp_path_factory):
    """A finished run, to read only."""
    folder = tmp_path_factory.mktemp("unbroken")
    train(tiny(), data, folder)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"
