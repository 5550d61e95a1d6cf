"""Each preset beside the library that it stands for: pixels for given draws, and then the draws."""

import random

import numpy as np
import oracle
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats
from timm.data import auto_augment
from torchvision.transforms import v2

import sra_ffcv
from sra_ffcv import OPERATORS, InputError, timm_policy
from sra_ffcv.policy.draws import sample_keys
from sra_ffcv.policy.ranges import arguments

HEIGHT, WIDTH = 67, 90
IMAGE = np.dstack(
    [oracle.picture(3, HEIGHT, WIDTH)[..., :2], oracle.picture(4, HEIGHT, WIDTH, "narrow")[..., 0]]
)
TORCHVISION = {
    "RandAugment": (v2.RandAugment, sra_ffcv.torchvision_rand_augment),
    "TrivialAugmentWide": (v2.TrivialAugmentWide, sra_ffcv.torchvision_trivial_augment_wide),
}


def rendered(policy, name, magnitude, image=IMAGE):
    layer = np.array([[OPERATORS.index(name)]]), np.array([[float(magnitude)]])
    return policy.renderer.render(image[None], *layer, None, 1)[0].astype(int)


def assert_same_pixels(policy, name, magnitude, theirs):
    """Within the tolerances of docs/migration.md."""
    error = np.abs(rendered(policy, name, magnitude) - np.asarray(theirs)).max(axis=2)
    if name == "Solarize" and policy.ranges in ("torchvision", "wide"):
        # Rounding in float32 decides whether it inverts a value that equals the threshold.
        error[np.isclose(IMAGE, 255 * (1 - magnitude)).any(axis=2)] = 0
    if name not in oracle.GEOMETRIC:
        exact = name in ("Solarize", "SolarizeAdd", "Posterize", "Equalize", "Invert", "Identity")
        assert error.max() <= (0 if exact else 2), magnitude
    elif policy.interpolation == "nearest":
        # A position midway between two pixels may go either way.
        nudged = [rendered(policy, name, magnitude + by) == np.asarray(theirs) for by in (-1e-3, 0, 1e-3)]
        assert np.any(nudged, axis=0).mean() > 0.995, magnitude
    else:
        # Pillow cuts the picture's edge hard, where we blend it with the fill.
        inside = rendered(policy, name, magnitude, np.full_like(IMAGE, 255))[..., 0] == 255
        assert error[ndimage.binary_erosion(inside)].max(initial=0) <= 2, magnitude
        outside = rendered(policy, name, magnitude, np.full_like(IMAGE, 255))[..., 0] == policy.fill
        assert not error[outside].any(), magnitude


@pytest.mark.parametrize("interpolation", [v2.InterpolationMode.NEAREST, v2.InterpolationMode.BILINEAR])
@pytest.mark.parametrize("name", OPERATORS[:14])
@pytest.mark.parametrize("preset", TORCHVISION)
def test_torchvision_pixels(preset, name, interpolation):
    theirs, policy = (make(interpolation=interpolation) for make in TORCHVISION[preset])
    levels, signed = theirs._AUGMENTATION_SPACE[name]
    levels = levels(31, HEIGHT, WIDTH)
    for level in range(31):
        for sign in (1, -1) if signed else (1,):
            value = 0.0 if levels is None else sign * float(levels[level])
            value = round(value, 4) if "Translate" in name else value  # Its float32 makes 16 pixels 15.99999.
            picture = theirs._apply_image_or_video_transform(
                Image.fromarray(IMAGE), name, value, interpolation, theirs._fill
            )
            assert_same_pixels(policy, name, sign * level / 30, picture)


def our_name(timm_name):
    return timm_name.removesuffix("Increasing").removesuffix("Rel")


@pytest.mark.parametrize("config", ["rand-m9", "rand-m9-mstd0.5-inc1", "rand-m15-mmax20-inc1"])
def test_timm_pixels(config, monkeypatch):
    theirs = auto_augment.rand_augment_transform(config, {"interpolation": Image.Resampling.BILINEAR})
    policy, top = timm_policy(config), theirs.ops[0].magnitude_max or 10
    for sign in 1, -1:
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, sign=sign: sign * value)
        for operator in theirs.ops:
            operator.prob, operator.magnitude_std = 1, 0
            for operator.magnitude in np.linspace(0, top, 14):
                picture = operator(Image.fromarray(IMAGE))
                assert_same_pixels(policy, our_name(operator.name), sign * operator.magnitude / top, picture)


def our_draws(policy, count):
    """(operator, its kernel's argument) for each layer."""
    operators, magnitudes = policy.draw(sample_keys(0, "test", 0, np.arange(count)))
    values = arguments(policy.renderer.table, operators, magnitudes, HEIGHT, WIDTH)
    return [(OPERATORS[operator], value) for operator, value in zip(operators.flat, values.flat, strict=True)]


def assert_same_distribution(ours, theirs):
    counts = [[sum(name == each for name, _ in draws) for each in OPERATORS] for draws in (ours, theirs)]
    assert stats.chi2_contingency(np.array(counts)[:, np.any(counts, axis=0)]).pvalue > 1e-4
    for each in {name for name, _ in theirs}:
        values = [np.round([value for name, value in draws if name == each], 3) for draws in (ours, theirs)]
        assert stats.ks_2samp(*values, method="asymp").pvalue > 1e-4, each


@pytest.mark.parametrize("preset", TORCHVISION)
def test_torchvision_draws(preset):
    theirs, policy = (make() for make in TORCHVISION[preset])
    drawn = []

    def record(image, name, value, **_):
        as_argument = {"Tra": int(value), "Sol": 255 * value, "Pos": 8 - value}
        enhances = name in ("Brightness", "Color", "Sharpness", "Contrast")
        drawn.append((name, 1 + value if enhances else as_argument.get(name[:3], value)))
        return image

    theirs._apply_image_or_video_transform = record
    torch.manual_seed(0)
    for _ in range(4000):
        theirs(Image.new("RGB", (WIDTH, HEIGHT)))
    assert_same_distribution(our_draws(policy, 4000), drawn)


@pytest.mark.parametrize(
    "config",
    ["rand-m9-mstd0.5-inc1", "rand-m7-n3-mstd101", "rand-mstd1-tweights", "rand-m12-mmax15-p0.8-mstd2-inc1"],
)
def test_timm_draws(config):
    theirs, drawn = auto_augment.rand_augment_transform(config, {"img_mean": (128, 128, 128)}), []
    for operator in theirs.ops:
        name = our_name(operator.name)

        def record(image, value=0, name=name, **_):
            sides = {"TranslateX": WIDTH, "TranslateY": HEIGHT}
            drawn.append((name, min(8 - value, 8) if name == "Posterize" else value * sides.get(name, 1)))

        operator.aug_fn = record
    random.seed(0)
    np.random.seed(0)
    for _ in range(8000):
        theirs(None)
    skipped = [("Identity", 0)] * (8000 * theirs.num_layers - len(drawn))
    assert_same_distribution(our_draws(timm_policy(config), 8000), drawn + skipped)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("augmix-m5", "start with 'rand'"),
        ("rand-m9-t3a", "t3a"),
        ("rand-m9-x1", "x1"),
        ("rand-m15-mstd1", "mmax"),
    ],
)
def test_timm_strings_that_we_cannot_match_are_refused(config, message):
    with pytest.raises(InputError, match=message):
        timm_policy(config)
