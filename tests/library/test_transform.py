import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.datasets import DatasetFolder
from torchvision.transforms import v2

from sra_ffcv import CutoutPolicy, InputError, MISBuffer, Policy, Transform

STRONG = Transform(Policy(3, "uniform", operators=["Rotate", "Brightness", "ShearX"]))


def seeded(transform, image):
    torch.manual_seed(5)
    return transform(image)


@pytest.mark.parametrize("transform", [STRONG, Transform(CutoutPolicy(9))])
def test_pictures_arrays_and_tensors_get_the_same_pixels(pictures, transform):
    image = pictures[0].copy()
    expected, copy = seeded(transform, image), pickle.loads(pickle.dumps(transform))
    assert not np.array_equal(expected, image)
    assert np.array_equal(image, pictures[0])
    assert seeded(copy, Image.fromarray(image)) == Image.fromarray(expected)
    tensor = torch.from_numpy(image).permute(2, 0, 1)
    for layout in tensor, tensor.contiguous():
        assert torch.equal(seeded(copy, layout), torch.from_numpy(expected).permute(2, 0, 1))


def test_it_works_among_torchvisions_transforms(pictures):
    steps = v2.Compose([v2.ToImage(), Transform(Policy(1, operators=["Invert"])), v2.RandomHorizontalFlip(1)])
    image = steps(pictures[0])
    assert np.array_equal(image.permute(1, 2, 0), ~pictures[0, :, ::-1])
    assert isinstance(image, tv_tensors.Image)


def test_each_image_of_a_batch_has_its_own_draws(pictures):
    results = STRONG(np.broadcast_to(pictures[0], (2, 5, 24, 32, 3)))
    assert len(np.unique(results.reshape(10, -1), axis=0)) == 10


def test_grey_stays_grey(pictures):
    grey, invert = Image.fromarray(pictures[0, ..., 0]), Transform(Policy(1, operators=["Invert"]))
    assert invert(grey) == Image.fromarray(~pictures[0, ..., 0])
    assert torch.equal(invert(v2.functional.pil_to_tensor(grey)), ~v2.functional.pil_to_tensor(grey))


def test_a_mis_buffer_needs_the_index(pictures):
    scores = MISBuffer(2)
    scores[:] = [0, 1]
    transform = Transform(Policy(1, scores, ["Solarize"]))
    assert np.array_equal(transform(pictures[0], 0), pictures[0])
    assert np.array_equal(transform(pictures[0], 1), ~pictures[0])
    with pytest.raises(InputError, match="index"):
        transform(pictures[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("start", "persistent"), [("fork", False), ("spawn", True)])
def test_each_worker_and_epoch_draws_differently(pictures, tmp_path, start, persistent):
    (tmp_path / "class").mkdir()
    for number in range(8):
        np.save(tmp_path / "class" / f"{number}.npy", pictures[0])
    dataset = DatasetFolder(tmp_path, np.load, (".npy",), STRONG)
    dataset[0]  # The parent has run kernels before it forks.
    loader = DataLoader(
        dataset, 2, num_workers=2, multiprocessing_context=start, persistent_workers=persistent
    )
    images = torch.cat([images for _ in range(2) for images, _ in loader])
    assert len(images.flatten(1).unique(dim=0)) == 16


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.zeros(3, 8, 8), "before ToTensor"),
        (torch.zeros(8, 8, 3, dtype=torch.uint8), r"3, H, W"),
        (np.zeros((3, 8, 8), np.uint8), "H, W, 3"),
        (Image.new("RGBA", (8, 8)), "convert"),
        ("cat.jpg", "not str"),
    ],
)
def test_other_inputs_are_refused(image, message):
    with pytest.raises(InputError, match=message):
        STRONG(image)
