import numpy as np
import oracle
import pytest

from sra_ffcv import write_beton


@pytest.fixture(scope="session")
def pictures():
    return np.stack([oracle.picture(seed, 24, 32) for seed in range(100)])


@pytest.fixture(scope="session")
def numbered(pictures, tmp_path_factory):
    """A lossless beton whose labels are the samples' numbers."""
    path = tmp_path_factory.mktemp("numbered") / "train.beton"
    write_beton(path, list(zip(pictures, range(100), strict=True)), progress=False)
    return str(path)


@pytest.fixture(scope="session")
def two_colours(tmp_path_factory):
    """A data folder of red and blue images."""
    folder, generator = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for name, count in ("train", 768), ("val", 129):
        labels = np.arange(count) % 2
        images = generator.integers(80, size=(count, 32, 32, 3)) + 150 * np.eye(3)[2 * labels, None, None]
        samples = list(zip(images.astype(np.uint8), labels, strict=True))
        write_beton(folder / f"{name}.beton", samples, classes=["red", "<b>blue"], progress=False)
    return folder
