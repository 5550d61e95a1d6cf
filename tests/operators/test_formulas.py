import ctypes
import mmap

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sra_ffcv import OPERATORS, apply_operators

sides = st.one_of(st.integers(1, 8), st.integers(1, 90))
magnitudes = st.one_of(st.sampled_from([-1, -0.5, 0, 0.25, 1]), st.floats(-1, 1, width=32))
seeds = st.integers(0, 2**32)


def one(name, image, magnitude, **options):
    return apply_operators(image[None], [[OPERATORS.index(name)]], [[magnitude]], **options)[0]


@pytest.mark.parametrize("name", OPERATORS)
@settings(max_examples=60)
@given(sides, sides, magnitudes, seeds, st.sampled_from(["noise", "narrow", "flat"]), st.booleans())
def test_operator_follows_its_formula(name, height, width, magnitude, seed, kind, coloured):
    image, fill = oracle.picture(seed, height, width, kind), (200, 31, 99) if coloured else 0
    error = one(name, image, magnitude, fill=fill) - oracle.operate(name, image, magnitude, fill)
    assert np.abs(error).max() <= oracle.tolerance(name)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("shape", [(224, 224), (331, 299), (2, 5000), (5000, 3)])
def test_large_images_have_no_bias(name, shape):
    image = oracle.picture(1, *shape)
    errors = np.array([one(name, image, m) - oracle.operate(name, image, m) for m in (-0.83, 0.37)])
    assert np.abs(errors).max() <= oracle.tolerance(name)
    assert abs(errors.mean()) < 0.15


def test_sums_of_a_large_white_image_do_not_overflow():
    image = np.full((1500, 1500, 3), 255, np.uint8)
    assert one("Contrast", image, -1).min() == 255


@pytest.mark.parametrize("name", oracle.GEOMETRIC)
@settings(max_examples=30)
@given(sides, sides, magnitudes, seeds)
def test_nearest_sampling_takes_the_nearest_pixel(name, height, width, magnitude, seed):
    image = oracle.picture(seed, height, width)
    x, y = oracle.positions(name, magnitude, height, width)
    clear = (abs(x % 1 - 0.5) > 1e-3) & (abs(y % 1 - 0.5) > 1e-3)  # A tie may go either way.
    expected = oracle.pixels_at(image, np.rint(x), np.rint(y), 7)
    assert (one(name, image, magnitude, interpolation="nearest", fill=7) == expected)[clear].all()


@pytest.mark.parametrize("name", [*oracle.GEOMETRIC, "Brightness", "Color", "Sharpness", "Contrast"])
def test_magnitude_zero_changes_nothing(name):
    image = oracle.picture(2, 37, 53)
    assert np.array_equal(one(name, image, 0), image)


@given(sides, sides, st.integers(0, 5), seeds)
def test_a_chain_equals_its_layers_one_by_one(height, width, depth, seed):
    generator = np.random.default_rng(seed)
    images = generator.integers(256, size=(5, height, width, 3), dtype=np.uint8)
    operators, strengths = (
        generator.integers(len(OPERATORS), size=(5, depth)),
        generator.uniform(-1, 1, (5, depth)),
    )
    expected = images.copy()
    for sample, layer in np.ndindex(5, depth):
        expected[sample] = one(
            OPERATORS[operators[sample, layer]], expected[sample], strengths[sample, layer]
        )
    assert np.array_equal(apply_operators(images, operators, strengths), expected)


def fenced(shape, at_end):
    """An array that touches a page which cannot be read or written, and the guard bytes on its other side."""
    size, page = int(np.prod(shape)), mmap.PAGESIZE
    room = (size // page + 2) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[:] = 0xA5
    for fence in memory.ctypes.data, memory.ctypes.data + page + room:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), page, 0) == 0
    inner = memory[page:-page]
    used, guard = (inner[-size:], inner[:-size]) if at_end else (inner[:size], inner[size:])
    return used.reshape(shape), guard


@pytest.mark.parametrize("name", OPERATORS)
@settings(max_examples=30)
@given(sides, sides, st.integers(1, 7), magnitudes, st.booleans(), st.sampled_from(["bilinear", "nearest"]))
def test_nothing_outside_the_arrays_is_touched(name, height, width, count, magnitude, at_end, sampling):
    (images, _), (out, guard) = (fenced((count, height, width, 3), at_end) for _ in range(2))
    images[:] = before = np.stack([oracle.picture(seed, height, width) for seed in range(count)])
    options = {"interpolation": sampling, "ranges": "wide", "stretch": 4}
    layers = np.full((count, 1), OPERATORS.index(name)), np.full((count, 1), magnitude)
    apply_operators(images, *layers, out, **options)
    assert (guard == 0xA5).all()
    assert np.array_equal(images, before)
    # Nor does an image's result depend on its neighbours.
    assert np.array_equal(out, [one(name, image, magnitude, **options) for image in before])


def test_the_authors_recorded_outputs(real_data):
    cases = dict(np.load(real_data / "operator-outputs.npz"))
    names = cases["operator"]
    operators = [[OPERATORS.index(name)] for name in names]
    results = apply_operators(cases["images"][cases["image_index"]], operators, cases["magnitude"][:, None])
    errors = results.astype(int) - cases["expected"]
    assert set(names) == set(OPERATORS[:14])
    for name in set(names):
        assert np.abs(errors[names == name]).max() <= oracle.tolerance(name)
        assert abs(errors[names == name].mean()) < 0.15
