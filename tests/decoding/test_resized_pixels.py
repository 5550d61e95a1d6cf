"""Resizing against Pillow, and centre crops against torchvision."""

import numpy as np
import pytest
from decoding.samples import jpeg, raw, scene, show, whole, window
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import functional

from sra_ffcv.kernels.resize_weights import BICUBIC, BILINEAR
from sra_ffcv.policy.crops import centre_windows

FILTERS = {BILINEAR: Image.Resampling.BILINEAR, BICUBIC: Image.Resampling.BICUBIC}
sides = st.integers(1, 150)
filters = st.sampled_from(list(FILTERS))


def by_pillow(sample, top, left, height, width, size, flip, interpolation):
    crop = sample.pillow().crop((left, top, left + width, top + height))
    return np.asarray(crop.resize(size[::-1], FILTERS[interpolation]))[:, :: -1 if flip else 1]


@settings(max_examples=400)
@given(sides, sides, st.tuples(sides, sides), st.integers(0, 9), st.booleans(), filters)
@example(24, 31, (24, 31), 0, False, BICUBIC)
@example(24, 31, (24, 31), 3, False, BICUBIC)
@example(24, 31, (24, 31), 3, True, BICUBIC)
@example(24, 31, (24, 50), 0, False, BICUBIC)
@example(24, 31, (50, 31), 0, False, BICUBIC)
@example(3000, 20, (7, 40), 0, False, BICUBIC)
@example(20, 3000, (40, 7), 0, True, BICUBIC)
@example(900, 900, (1, 1), 0, False, BICUBIC)
@example(1, 1, (600, 600), 0, False, BICUBIC)
def test_any_resize(height, width, size, margin, flip, interpolation):
    sample = raw(scene(height + margin, width + margin))
    box = margin // 2, margin % 3, height, width, size, flip
    expected = by_pillow(sample, *box, interpolation)
    exact = show([sample], [window(*box)], interpolation, at_end=flip)
    np.testing.assert_array_equal(exact.pixels[0], expected)
    quick = show([sample], [window(*box)], interpolation, exact=False)
    assert np.abs(quick.pixels[0].astype(int) - expected).max() <= 2


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize(
    "kind",
    [{"colours": "L"}, {"progressive": True}, {"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}],
    ids=str,
)
def test_training_crops_of_each_kind_of_jpeg(kind, interpolation):
    sample = jpeg(scene(375, 499), restart_marker_blocks=2, **kind)
    corners = [(top, left, 170, 301) for top in (0, 205) for left in (0, 198)]
    boxes = [*corners, (0, 0, 375, 499), (3, 101, 370, 281), (99, 77, 101, 130)]
    boxes = [(*box, (224, 224), bool(at % 2)) for at, box in enumerate(boxes)]
    shown = show([sample] * len(boxes), [window(*box) for box in boxes], interpolation, exact=False)
    errors = shown.pixels.astype(int) - [by_pillow(sample, *box, interpolation) for box in boxes]
    assert np.abs(errors).max() <= 2
    assert np.abs(errors).mean() < 0.02


@pytest.mark.parametrize("shape", [(5, 7), (300, 200), (1300, 1500)])
def test_a_flat_image_stays_flat(shape):
    sample = raw(np.full((*shape, 3), (255, 1, 200), np.uint8))
    for size in (3, 3), (24, 24), (224, 224):
        assert (show([sample], [whole(sample, size)], exact=False).pixels == (255, 1, 200)).all()


@settings(max_examples=300)
@given(sides, sides, st.tuples(sides, sides), sides | st.tuples(sides, sides), st.booleans(), filters)
@example(375, 500, (224, 224), 256, True, BILINEAR)
@example(500, 333, (224, 224), 256, True, BILINEAR)
@example(20, 1500, (56, 56), 64, True, BILINEAR)
@example(32, 32, (32, 32), 32, False, BILINEAR)
def test_centre_crops_are_torchvisions(height, width, size, resize, compressed, interpolation):
    sample = (jpeg if compressed else raw)(scene(height, width))
    resized = functional.resize(sample.pillow(), resize, FILTERS[interpolation])
    shown = show([sample], centre_windows([height], [width], size, resize), interpolation)
    np.testing.assert_array_equal(shown.pixels[0], np.asarray(functional.center_crop(resized, size)))
