import subprocess
import sys

import numpy as np
import oracle
import pytest

import sra_ffcv
from sra_ffcv import OPERATORS, InputError, Range, apply_operators

IMAGES = np.stack([oracle.picture(seed, 21, 34) for seed in range(28)])
LAYERS = np.arange(56).reshape(28, 2) % 14, np.linspace(-1, 1, 56).reshape(28, 2)


def test_the_papers_operators_come_first():
    assert " ".join(OPERATORS[:14]) == (
        "ShearX ShearY TranslateX TranslateY Rotate Brightness Color Sharpness Contrast Solarize Posterize "
        "Equalize AutoContrast Identity"
    )


def test_every_public_name_exists():
    assert all(getattr(sra_ffcv, name) for name in sra_ffcv.__all__)


def test_apply_operators_loads_neither_torch_nor_ffcv():
    code = (
        "import sys, numpy, sra_ffcv\n"
        "sra_ffcv.apply_operators(numpy.zeros((1, 4, 4, 3), 'u1'), [[4]], [[1]])\n"
        "print({'torch', 'ffcv', 'PIL', 'cv2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("threads", [1, 2, 7, 100])
def test_threads_change_no_pixel(threads):
    assert np.array_equal(apply_operators(IMAGES, *LAYERS, threads=threads), apply_operators(IMAGES, *LAYERS))


def test_out_may_be_the_input_or_overlap_it():
    expected, images = apply_operators(IMAGES, *LAYERS), IMAGES.copy()
    assert apply_operators(images, *LAYERS, out=images) is images
    assert np.array_equal(images, expected)
    longer = np.concatenate([IMAGES, IMAGES[:1]])
    assert np.array_equal(apply_operators(longer[:-1], *LAYERS, out=longer[1:]), expected)


def test_layout_and_number_types_do_not_matter():
    images = np.asfortranarray(IMAGES)
    images.flags.writeable = False
    operators, magnitudes = np.asfortranarray(LAYERS[0], np.uint8), LAYERS[1].astype(np.float16)
    expected = apply_operators(IMAGES, LAYERS[0].tolist(), magnitudes.tolist())
    assert np.array_equal(apply_operators(images, operators, magnitudes), expected)


def test_an_empty_batch_gives_an_empty_result():
    assert apply_operators(IMAGES[:0], LAYERS[0][:0], LAYERS[1][:0]).shape == (0, 21, 34, 3)


def test_ranges_are_data():
    rotate = np.full((28, 1), OPERATORS.index("Rotate"))
    square, ranges = IMAGES[:, :, :21], {"Rotate": Range(0, 180, signed=True)}
    turned = apply_operators(square, rotate, np.full((28, 1), 0.5), ranges=ranges)
    assert np.array_equal(turned, np.rot90(square, axes=(1, 2)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": IMAGES.astype(np.float32)}, "uint8"),
        ({"images": IMAGES[0]}, r"\[N, H, W, 3\]"),
        ({"images": IMAGES.transpose(0, 3, 1, 2)}, r"\[N, H, W, 3\]"),
        ({"images": IMAGES[:, :0]}, "sides"),
        ({"images": IMAGES[:5]}, "5 images"),
        ({"operators": LAYERS[0] + 3}, "unknown operator 16"),
        ({"operators": LAYERS[0] - 1}, "unknown operator -1"),
        ({"operators": LAYERS[0] / 2}, "indices into OPERATORS"),
        ({"operators": LAYERS[0][:, 0]}, "shape"),
        ({"magnitudes": LAYERS[1] * 9}, "from -1 to 1, not -9"),
        ({"magnitudes": LAYERS[1] * np.nan}, "not nan"),
        ({"out": np.empty((28, 21, 33, 3), np.uint8)}, "out must be"),
        ({"out": np.asfortranarray(IMAGES)}, "out must be"),
        ({"threads": 0}, "threads"),
        ({"fill": 256}, "fill"),
        ({"interpolation": "bicubic"}, "bilinear, nearest"),
        ({"ranges": {"Spin": Range(0, 1)}}, "Spin"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(InputError, match=message):
        apply_operators(**{"images": IMAGES, "operators": LAYERS[0], "magnitudes": LAYERS[1], **change})
