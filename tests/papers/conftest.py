import numpy as np
import pytest
import torch
from ffcv.pipeline.compiler import Compiler

from sra_ffcv.beton.writer import write_beton


@pytest.fixture(scope="module", autouse=True)
def _quick_loaders():
    """FFCV compiles a line of glue for every loader, which here would take longer than the training."""
    threads, enabled = torch.get_num_threads(), Compiler.is_enabled
    torch.set_num_threads(1)
    Compiler.set_enabled(False)
    yield
    Compiler.set_enabled(enabled)
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def shades(tmp_path_factory):
    """Dark and light noise, whose classes Invert swaps. Training sample 7 has the wrong label."""
    folder, random = tmp_path_factory.mktemp("shades"), np.random.default_rng(0)
    for split, count in ("train", 80), ("val", 20):
        labels = np.arange(count) % 2
        images = (random.integers(0, 100, (count, 8, 8, 3)) + 156 * labels[:, None, None, None]).astype(
            np.uint8
        )
        labels[7] ^= split == "train"
        samples = list(zip(images, labels, strict=True))
        write_beton(folder / f"{split}.beton", samples, classes=["dark", "light"], progress=False)
    return folder


@pytest.fixture(scope="session")
def quick(tmp_path_factory):
    """A recipe that learns those shades in a moment."""
    path = tmp_path_factory.mktemp("recipes") / "quick.yaml"
    path.write_text("{base: demo, resolution: 8, epochs: 2, batch_size: 20, lr: 0.05, threads: 1}")
    return path
