import copy
import math

import numpy as np
import pytest
import torch
from torch.nn import functional
from training.small_runs import stepping, take_steps, tiny

from sra_ffcv.errors import InputError
from sra_ffcv.policy.draws import sample_keys
from sra_ffcv.policy.operators import OPERATORS
from sra_ffcv.training.models import create_model
from sra_ffcv.training.policies import phase_policies
from sra_ffcv.training.recipe_files import VARIANTS, load_recipe, names
from sra_ffcv.training.step import TiedLoss

SAMPLES = np.arange(4000)
SCORES = np.linspace(0, 1, len(SAMPLES), dtype=np.float32)
IDENTITY = OPERATORS.index("Identity")
PLAIN = {"model": "wrn_10_1", "dropout": 0, "warmup_epochs": 0}


def drawn(recipe, half=0, epochs_done=0.0):
    """A phase's operators, and its magnitudes as fractions of the unstretched ranges."""
    policy = phase_policies(recipe, len(SAMPLES))[half]
    policy = policy(epochs_done) if callable(policy) else policy
    if hasattr(policy.magnitude, "scores"):
        policy.magnitude[SAMPLES] = SCORES
    operators, magnitudes = policy.draw(sample_keys(0, "test", 0, SAMPLES), SAMPLES)
    return operators, abs(magnitudes) * policy.stretch


def assert_uniform(magnitudes, low=0.0, high=1.0):
    quantiles = np.linspace(0, 1, 11)
    np.testing.assert_allclose(np.quantile(magnitudes, quantiles), low + (high - low) * quantiles, atol=0.03)


def assert_scored(magnitudes):
    np.testing.assert_array_equal(magnitudes, SCORES[:, None].repeat(2, 1))


def test_every_variant_trains_another_model(data):
    losses, scored = {}, {}
    for variant in ["sra", *names(VARIANTS)]:
        with stepping(tiny(variant, **PLAIN), data) as (step, loader):
            steps = take_steps(step, loader, 2)
        losses[variant] = tuple(loss for _, loss in steps)
        scored[variant] = [batch.scores is not None for batch, _ in steps]
    assert len(set(losses.values())) == len(names(VARIANTS)) and np.isfinite(list(losses.values())).all()
    refining = {"sra", "tied", "no-gamma", "euclidean", "plain-exploration", "refine-only"}
    assert scored == {name: [name == "refine-only", name in refining] for name in scored}


def test_sra_explores_uniformly_per_layer_and_refines_with_the_score():
    assert tiny("sra") == tiny()
    operators, magnitudes = drawn(tiny())
    assert operators.shape[1] == 2 and set(operators.flat) == set(range(14))
    assert_uniform(magnitudes)
    assert abs(np.corrcoef(magnitudes.T)[0, 1]) < 0.05
    assert_scored(drawn(tiny(), 1)[1])


def test_the_sra_variant_undoes_randaugments_conventions():
    policy = phase_policies(load_recipe("ra-imagenet-resnet50", variant="sra"), 1)[0]
    assert policy == phase_policies(load_recipe("imagenet-resnet50"), 1)[0]


def test_ablations_of_the_phases():
    assert phase_policies(tiny("plain-exploration"), 1)[0] is None
    assert_scored(drawn(tiny("plain-exploration"), 1)[1])
    for half in (0, 1):
        assert_scored(drawn(tiny("refine-only"), half)[1])
        assert_uniform(drawn(tiny("explore-only"), half)[1])


@pytest.mark.parametrize(
    ("variant", "settings", "formula"),
    [
        ("sra", {}, lambda p, y: functional.cosine_similarity(p, y) ** (2 / math.log(3))),
        ("sra", {"epsilon": 0}, lambda p, y: torch.ones(len(p))),
        ("no-gamma", {}, functional.cosine_similarity),
        ("euclidean", {}, lambda p, y: 1 - (p - y).norm(dim=1) / math.sqrt(2)),
    ],
)
def test_ablations_of_the_score(variant, settings, formula, data):
    with stepping(tiny(variant, **PLAIN, **settings), data) as (step, loader):
        outputs = []
        step.model.register_forward_hook(lambda _, __, logits: outputs.append(logits))
        batch = take_steps(step, loader, 2)[1][0]
    truth = functional.one_hot(torch.from_numpy(batch.indices % 3), 3).float()
    np.testing.assert_allclose(batch.scores, formula(outputs[1].softmax(1), truth), atol=1e-6)


@pytest.mark.parametrize("half", [0, 1])
def test_baselines_draw_what_their_papers_say(half):
    assert phase_policies(tiny("basic"), 1)[half] is None
    np.testing.assert_array_equal(drawn(tiny("randaugment"), half)[1], np.full((len(SAMPLES), 2), 0.9))
    noisy = drawn(tiny("randaugment-noise"), half)[1]
    np.testing.assert_allclose(np.quantile(noisy, [0.1587, 0.5, 0.8413, 1]), [0.85, 0.9, 0.95, 1], atol=0.004)
    operators, magnitudes = drawn(tiny("uniform-augment"), half)
    assert operators.shape[1] == 2 and (operators != IDENTITY).mean() == pytest.approx(13 / 28, abs=0.02)
    assert_uniform(magnitudes)
    for variant, ranges in (("trivial-augment", "paper"), ("trivial-augment-wide", "wide")):
        magnitudes = drawn(tiny(variant), half)[1]
        assert magnitudes.shape[1] == 1 and phase_policies(tiny(variant), 1)[half].ranges == ranges
        np.testing.assert_allclose(np.unique(magnitudes), np.arange(31) / 30)


@pytest.mark.parametrize(
    ("first", "last", "bounds"),
    [
        (0.5, None, [(0.5, 0.5)] * 3),
        ("0.2,0.8", None, [(0.2, 0.8)] * 3),
        (0.2, 1.4, [(0.2, 0.2), (0.8, 0.8), (1.4, 1.4)]),
        (0.2, "0.2,1.4", [(0.2, 0.2), (0.2, 0.8), (0.2, 1.4)]),
    ],
    ids=["constant", "random", "rising", "rising bound"],
)
def test_the_four_magnitude_schedules(first, last, bounds):
    recipe = tiny("randaugment", magnitude=first, final_magnitude=last, epochs=10)
    for epochs_done, (low, high) in zip((0, 5, 10), bounds, strict=True):
        assert_uniform(drawn(recipe, 0, epochs_done)[1], low, high)


def test_one_operator_has_its_own_magnitude():
    operators, magnitudes = drawn(tiny("randaugment", magnitude=0.4, own_magnitudes={"Rotate": 1.9}))
    np.testing.assert_allclose(magnitudes, np.where(operators == OPERATORS.index("Rotate"), 1.9, 0.4))
    with pytest.raises(InputError, match="would stretch the scores"):
        drawn(tiny(own_magnitudes={"Rotate": 1.9}))


@pytest.mark.parametrize("half", [0, 1])
def test_depth_and_dropped_operators_reach_both_phases(half):
    operators = drawn(tiny(depth=4, drop_operators="ShearX,Identity"), half)[0]
    assert operators.shape[1] == 4
    assert set(range(14)) - set(operators.flat) == {OPERATORS.index("ShearX"), IDENTITY}


def test_batch_augment_gives_each_copy_its_own_pixels_and_score(data):
    with stepping(tiny(**PLAIN, copies=8, resolution=16, padding=4, flip=True, batch_size=4), data) as (
        _,
        loader,
    ):
        for _, (images, labels) in zip(range(2), loader, strict=False):
            batch = loader.batch
            assert batch.ends_update and batch.weight == 1 and (labels.numpy() == batch.indices % 3).all()
            assert np.unique(batch.indices, return_counts=True)[1].tolist() == [8] * 4
            assert len(images.flatten(1).unique(dim=0)) == 32
    assert len(set(batch.scores)) > 28  # Two copies may draw the same crop.


@pytest.mark.parametrize("name", ["wrn_10_1", "test_resnet", "test_vit"])
def test_the_tied_loss_and_its_gradient_follow_the_formula(name):
    recipe = tiny("tied", model=name, dropout=0, resolution=16)
    model = create_model(recipe, 3).eval().double()
    reference, features = copy.deepcopy(model), []
    reference.get_classifier().register_forward_pre_hook(lambda _, inputs: features.append(inputs[0]))
    views, labels = torch.randn(2, 5, 3, 16, 16, dtype=torch.float64), torch.tensor([0, 1, 2, 1, 0])
    first, second = (functional.cross_entropy(reference(view), labels) for view in views)
    expected = (first + second) / 2 + 20 * (features[0] - features[1]).square().mean()
    loss = TiedLoss(model, recipe)(views.flatten(0, 1), labels.repeat(2))
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        torch.autograd.grad(loss, list(model.parameters())),
        torch.autograd.grad(expected, list(reference.parameters())),
    )


def test_tied_views_of_a_sample_meet_in_every_piece(data):
    with stepping(tiny("tied", **PLAIN, micro_batch=5), data) as (step, loader):
        halves = [batch.indices.reshape(2, -1) for batch, _ in take_steps(step, loader)]
    assert all((first == second).all() for first, second in halves)
