import numpy as np
import pytest

from sra_ffcv.beton.reader import Beton
from sra_ffcv.beton.writer import write_beton


def pictures(count, size, classes=5):
    """Smooth random pictures whose colour tells their class. `size(random)` gives each one's sides."""
    random = np.random.default_rng(0)
    for index in range(count):
        height, width = size(random)
        coarse = random.integers(0, 160, (-(-height // 4), -(-width // 4), 3))
        coarse[..., index % classes % 3] += 20 * (index % classes)
        yield coarse.repeat(4, 0).repeat(4, 1)[:height, :width].astype(np.uint8), index % classes


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """64 JPEGs of mixed sizes."""
    path = tmp_path_factory.mktemp("photos") / "train.beton"
    write_beton(path, list(pictures(64, lambda random: random.integers(70, 120, 2))), storage="jpeg", progress=False)
    return Beton(path)


@pytest.fixture(scope="session")
def tiles(tmp_path_factory):
    """200 lossless images of 16 x 16."""
    path = tmp_path_factory.mktemp("tiles") / "train.beton"
    write_beton(path, list(pictures(200, lambda _: (16, 16))), progress=False)
    return Beton(path)
