"""Random crops against torchvision's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torchvision import transforms

from sra_ffcv.policy.crops import RandomResizedCrop
from sra_ffcv.policy.draws import sample_keys


def draw(crop, height, width, count):
    """Rows of top, left, height, width and flip."""
    keys = sample_keys(0, "crop", 0, np.arange(count))
    rows, columns = crop.windows([height] * count, [width] * count, (8, 8), keys).transpose(1, 2, 0)
    return np.stack([rows[0], columns[0], rows[1], columns[1], columns[5]], 1)


def torchvisions(crop, height, width, count):
    torch.manual_seed(0)
    arguments = torch.empty(3, height, width), crop.scale, crop.ratio
    return np.array([transforms.RandomResizedCrop.get_params(*arguments) for _ in range(count)])


@pytest.mark.parametrize(
    ("height", "width", "crop"),
    [
        (375, 500, RandomResizedCrop()),
        (500, 90, RandomResizedCrop()),
        (6, 7, RandomResizedCrop()),
        (300, 300, RandomResizedCrop((0.5, 0.9), (0.5, 3))),
    ],
)
def test_the_distribution_is_torchvisions(height, width, crop):
    ours, theirs = draw(crop, height, width, 50_000).T, torchvisions(crop, height, width, 3000).T
    features = [[*box[:4], box[2] * box[3], box[3] / box[2], box[0] - box[1]] for box in (ours, theirs)]
    assert min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in zip(*features, strict=True)) > 0.001


@pytest.mark.parametrize(("height", "width"), [(10, 1001), (1001, 10), (33, 36)])
def test_when_no_attempt_fits_the_crop_is_torchvisions_central_one(height, width):
    crop = RandomResizedCrop((1, 1), (3 / 4, 4 / 3) if height != 33 else (2, 3))
    assert (draw(crop, height, width, 50)[:, :4] == torchvisions(crop, height, width, 1)).all()


@given(st.integers(1, 65_535), st.integers(1, 65_535), st.floats(0, 1), st.floats(1e-9, 1e9))
def test_every_crop_lies_inside_the_image(height, width, area, aspect):
    top, left, rows, columns, _ = draw(
        RandomResizedCrop((area, 2), (aspect, 2 * aspect)), height, width, 20
    ).T
    assert ((top >= 0) & (rows > 0) & (top + rows <= height)).all()
    assert ((left >= 0) & (columns > 0) & (left + columns <= width)).all()


def test_the_flip_is_a_fair_coin_that_changes_no_box():
    plain, flipped = (draw(RandomResizedCrop(flip=flip), 375, 500, 20_000) for flip in (False, True))
    assert (plain[:, :4] == flipped[:, :4]).all()
    assert not plain[:, 4].any()
    assert flipped[:, 4].mean() == pytest.approx(0.5, abs=0.015)
    assert np.abs(np.corrcoef(flipped.T)[4, :4]).max() < 0.03
