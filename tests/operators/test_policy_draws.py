import dataclasses
import pickle

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sra_ffcv import OPERATORS, CutoutPolicy, InputError, MISBuffer, PadCropPolicy, Policy, apply_operators
from sra_ffcv.policy.draws import copy_numbers, sample_keys

INDICES = np.arange(20000)
KEYS = sample_keys(0, "test", 0, INDICES)


def is_uniform(values, low=0, high=1):
    return stats.kstest(np.ravel(values), "uniform", (low, high - low)).pvalue > 1e-4


def test_exploration_draws_everything_independently():
    operators, magnitudes = Policy(2, "uniform").draw(KEYS)
    assert stats.chisquare(np.bincount(14 * operators[:, 0] + operators[:, 1], minlength=196)).pvalue > 1e-4
    assert is_uniform(magnitudes, -1, 1)
    columns = np.hstack([operators, abs(magnitudes), np.sign(magnitudes)])
    assert np.abs(np.corrcoef(columns.T) - np.eye(6)).max() < 0.03


def test_each_part_of_a_key_matters():
    keys = [
        sample_keys(seed, stream, epoch, np.arange(50), np.full(50, copy))
        for seed, epoch, copy in np.ndindex(3, 3, 3)
        for stream in ("a", "b")
    ]
    assert len(np.unique(keys)) == 54 * 50


def test_keys_stay_the_same_so_that_stored_runs_resume_exactly():
    assert sample_keys(1, "RandAugment", 2, [3]).tolist() == [3787843650538519425]


@given(st.lists(st.integers(0, 5), max_size=30))
def test_copy_numbers_count_earlier_occurrences(indices):
    assert copy_numbers(indices).tolist() == [indices[:at].count(index) for at, index in enumerate(indices)]


def test_refinement_uses_the_score_for_all_layers_and_explores_where_there_is_none():
    scores = MISBuffer(len(INDICES))
    scores[:10000] = written = np.linspace(0, 1, 10000, dtype=np.float32)
    magnitudes = Policy(3, scores).draw(KEYS, INDICES)[1]
    assert (abs(magnitudes[:10000]) == written[:, None]).all()
    assert np.array_equal(magnitudes[10000:], Policy(3, "uniform").draw(KEYS)[1][10000:])


def test_weights_and_chance():
    operators = Policy(1, operators={"Rotate": 3, "Invert": 1, "Color": 0}, chance=0.8).draw(KEYS)[0]
    shares = {OPERATORS[index]: np.mean(operators == index) for index in np.unique(operators)}
    assert shares == pytest.approx({"Rotate": 0.6, "Invert": 0.2, "Identity": 0.2}, abs=0.012)


def test_magnitude_settings():
    assert is_uniform(Policy(1, (0.2, 0.5), signs=False).draw(KEYS)[1], 0.2, 0.5)
    noisy = abs(Policy(1, 0.5, noise=0.1).draw(KEYS)[1].ravel())
    assert stats.kstest(noisy, stats.norm(0.5, 0.1).cdf).pvalue > 1e-4
    assert set(abs(Policy(1, "uniform", bins=3).draw(KEYS)[1].ravel())) == {0, 0.5, 1}
    operators, magnitudes = Policy(2, 0.3, own_magnitudes={"Rotate": 0.9}).draw(KEYS)
    assert np.array_equal(abs(magnitudes), np.where(operators == OPERATORS.index("Rotate"), 0.9, 0.3))


def test_no_repeats():
    assert (np.sort(Policy(14, repeats=False).draw(KEYS[:100])[0]) == np.arange(14)).all()


def test_a_policy_renders_its_draws_and_survives_pickling():
    images, looks = (
        np.stack([oracle.picture(seed, 20, 31) for seed in range(40)]),
        {"fill": 9, "ranges": "wide"},
    )
    policy = dataclasses.replace(pickle.loads(pickle.dumps(Policy(2, "uniform", **looks))), depth=3)
    assert np.array_equal(
        policy.apply(images, KEYS[:40]), apply_operators(images, *policy.draw(KEYS[:40]), **looks)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"magnitude": 9}, "9 / 30"),
        ({"magnitude": (0.5, 0.2)}, "pair"),
        ({"magnitude": "random"}, "'uniform'"),
        ({"depth": 1.5}, "depth"),
        ({"operators": ["rotate"]}, "Rotate"),
        ({"operators": []}, "at least one"),
        ({"operators": {"Rotate": -1}}, "weight of Rotate"),
        ({"chance": 50}, "chance"),
        ({"depth": 15, "repeats": False}, "without repeats"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        Policy(**settings)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 50))
def test_cutout_paints_one_clipped_square(height, width, size):
    policy, images = CutoutPolicy(size, (1, 2, 3)), np.stack([oracle.picture(0, height, width)] * 6)
    expected = images.copy()
    for image, (top, left) in zip(expected, policy.draw(KEYS[:6], height, width)[1], strict=True):
        image[max(top, 0) : top + size, max(left, 0) : left + size] = 1, 2, 3
    assert np.array_equal(policy.apply(images, KEYS[:6]), expected)


def test_cutout_is_centred_anywhere():
    cut = CutoutPolicy(16).apply(np.ones((len(KEYS), 32, 32, 3), np.uint8), KEYS)
    assert (cut == 0).mean() * 32 * 32 == pytest.approx(14 * 14, rel=0.01)  # The clipped side averages 14.


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 50))
def test_pad_crop_equals_padding_cropping_and_flipping(height, width, padding):
    policy, image = PadCropPolicy(padding, fill=5), oracle.picture(0, height, width)
    padded = np.pad(image, [(padding, padding), (padding, padding), (0, 0)], constant_values=5)
    results, (_, corners, flips) = (
        policy.apply(np.stack([image] * 6), KEYS[:6]),
        policy.draw(KEYS[:6], height, width),
    )
    for result, (top, left), flip in zip(results, corners + padding, flips, strict=True):
        assert np.array_equal(
            result, padded[top : top + height, left : left + width][:, :: -1 if flip else 1]
        )


def test_pad_crop_reaches_every_place_equally():
    _, corners, flips = PadCropPolicy(4).draw(KEYS, 32, 32)
    counts = np.bincount((corners + 4) @ [18, 2] + flips)
    assert len(counts) == 162
    assert stats.chisquare(counts).pvalue > 1e-4
