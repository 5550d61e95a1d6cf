import numpy as np
import pytest
from ffcv.pipeline.compiler import Compiler
from loading.loops import pictures

from sra_ffcv import write_beton
from sra_ffcv.beton.reader import Beton


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """64 JPEGs of mixed sizes."""
    path = tmp_path_factory.mktemp("photos") / "train.beton"
    samples = pictures(64, lambda random: random.integers(70, 120, 2))
    write_beton(path, samples, storage="jpeg", progress=False)
    return Beton(path)


@pytest.fixture(scope="session")
def tiles(tmp_path_factory):
    """200 lossless images of 16 x 16."""
    path = tmp_path_factory.mktemp("tiles") / "train.beton"
    write_beton(path, pictures(200), progress=False)
    return Beton(path)


@pytest.fixture(scope="session")
def paged(tmp_path_factory):
    """2,000 images of 16 x 16, in pages of 10."""
    path = tmp_path_factory.mktemp("paged") / "train.beton"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sra_ffcv.beton.container.PAGE_SIZE", 8192)
        write_beton(path, pictures(2000), progress=False)
    beton = Beton(path)
    assert len(np.unique(beton.images["data_ptr"] // beton.reader.page_size)) >= 200
    return beton


@pytest.fixture(autouse=True)
def ffcv_compiler(request, monkeypatch):
    """FFCV compiles a few lines for each loader, which takes longer than most of these tests."""
    monkeypatch.setattr(Compiler, "is_enabled", "compiled" in request.fixturenames)


@pytest.fixture
def compiled():
    """Leaves FFCV's compiler on, as users have it."""
