import signal
from unittest import mock

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from training.small_runs import launch, weights

from sra_ffcv import RandAugment
from sra_ffcv.beton.reader import Beton
from sra_ffcv.cli import main
from sra_ffcv.policy.apply import Renderer
from sra_ffcv.policy.draws import sample_keys
from sra_ffcv.policy.operators import OPERATORS
from sra_ffcv.policy.policy import Policy
from sra_ffcv.training import operator_weights
from sra_ffcv.training.bilevel import second_order_term
from sra_ffcv.training.loop import train
from sra_ffcv.training.pixels import Pixels
from sra_ffcv.training.recipe_files import load_recipe
from sra_ffcv.training.run_folder import RunFolder

NAMES = ["Identity", "Invert", "Sharpness", "Color"]
FLAGS = f"--operators={','.join(NAMES)}", "--depth=1", "--epochs=4", "--weight-steps=8", "--weight-rate=0.2"


@pytest.mark.parametrize(
    ("dtype", "activation", "tolerance"), [(torch.float64, nn.Tanh, 1e-3), (torch.float32, nn.ReLU, 0.05)]
)
@pytest.mark.parametrize("seed", range(3))
def test_finite_differences_agree_with_autograd_s_exact_term(dtype, activation, tolerance, seed):
    torch.manual_seed(seed)
    norm = nn.BatchNorm2d(8, track_running_stats=False)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), norm, activation(), nn.Flatten(), nn.Linear(128, 3)).to(dtype)
    images, labels = torch.randn(6, 16, 3, 6, 6, dtype=dtype), torch.randint(3, (16,))
    start = dict(model.named_parameters())
    chances = torch.rand(5, dtype=dtype).softmax(0).requires_grad_()

    def loss(at, batch):
        return functional.cross_entropy(torch.func.functional_call(model, at, images[batch]), labels)

    def parts(at):
        return (loss(at, batch) * torch.eye(5, dtype=dtype)[batch] for batch in range(5))

    gradients = torch.autograd.grad(sum(parts(start)) @ chances, list(start.values()), create_graph=True)
    virtual = {name: start[name] - 0.3 * gradient for name, gradient in zip(start, gradients, strict=True)}
    (exact,) = torch.autograd.grad(loss(virtual, 5), chances)
    term = second_order_term(start, chances.detach(), parts, lambda at: loss(at, 5), rate=0.3)
    assert (term - exact).norm() < tolerance * exact.norm()


@settings(max_examples=25)
@given(st.integers(1, 4), st.integers(1, 9), st.integers(0, 999))
def test_every_image_tries_every_operator_in_one_layer_and_keeps_its_other_draws(depth, count, seed):
    policy, indices = Policy(depth, "uniform", NAMES, own_magnitudes={"Color": 0.25}), np.arange(count)
    keys, random = sample_keys(seed, "test", 0, indices), np.random.default_rng(seed)
    with mock.patch.object(Renderer, "render", lambda _, __, *draws: (draws[0].copy(), draws[1].copy())):
        trials = list(operator_weights.trial_batches(policy, NAMES, indices, keys, indices, random))
    for row in indices:
        operators, magnitudes = (np.array([draws[part][row] for draws, _ in trials]) for part in (0, 1))
        (layer,) = np.flatnonzero(np.ptp(operators, axis=0))
        names = [NAMES[tried[row]] for _, tried in trials]
        assert [OPERATORS[operator] for operator in operators[:, layer]] == names and set(names) == set(NAMES)
        assert not np.ptp(np.delete(magnitudes, layer, 1), axis=0).any()
        assert abs(magnitudes[names.index("Color"), layer]) == 0.25


def test_normalising_loses_no_pixel(quick, shades):
    pixels = Pixels(load_recipe(quick), nn.Linear(1, 1), Beton(shades / "val.beton"))
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(4, 8, 8, 3)
    assert np.array_equal(pixels.restored(pixels.normalised(levels)), levels)


@pytest.fixture(scope="module")
def command(quick, shades):
    return lambda out, *flags: [
        "learn-weights",
        str(quick),
        f"--data={shades}",
        f"--out={out}",
        *FLAGS,
        *flags,
    ]


@pytest.fixture(scope="module")
def learned(command, tmp_path_factory):
    main(command(out := tmp_path_factory.mktemp("learned"), "--dropout=0.3"))
    return out


def test_a_harmful_operator_s_weight_falls_and_the_result_is_accepted(learned, quick):
    path = learned / "operator-weights.yaml"
    result = yaml.safe_load(path.read_text())["operators"]
    assert result["Invert"] < 0.05 and min(result[name] for name in NAMES if name != "Invert") > 0.2
    assert sum(result.values()) == pytest.approx(1)
    assert load_recipe(quick, variant=str(path)).operators == result
    drawn, _ = RandAugment(depth=1, operators=result).policy.draw(sample_keys(0, "test", 0, np.arange(9999)))
    assert np.mean(drawn == OPERATORS.index("Invert")) == pytest.approx(result["Invert"], abs=0.01)
    assert RunFolder(learned).info()["fingerprints"]["val"] is None  # val.beton stays unseen.


def test_learning_changes_the_model_only_through_the_next_epoch_s_draws(learned, shades, tmp_path):
    recipe = RunFolder(learned).recipe().model_copy(update={"weight_steps": 0})
    plain, learning = train(recipe, shades, tmp_path), RunFolder(learned).metrics()
    assert plain[0]["val_loss"] == learning[0]["val_loss"]
    assert plain[-1]["train_loss"] > learning[-1]["train_loss"]


def test_a_run_stopped_between_two_steps_ends_with_the_same_weights(command, learned, tmp_path):
    calls = []

    def term(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            signal.raise_signal(signal.SIGTERM)
        return second_order_term(*arguments)

    with (
        mock.patch.object(operator_weights, "second_order_term", term),
        pytest.raises(SystemExit, match="143"),
    ):
        main(command(tmp_path, "--dropout=0.3"))
    assert len(calls) == 3
    main(command(tmp_path, "--dropout=0.3"))
    assert (tmp_path / "operator-weights.yaml").read_text() == (learned / "operator-weights.yaml").read_text()
    torch.testing.assert_close(weights(tmp_path), weights(learned), rtol=0, atol=0)


def test_two_ranks_learn_together(command, tmp_path):
    codes, logs = launch(tmp_path, *[command(tmp_path / "out")] * 2)
    assert codes == [0, 0], logs
    assert RunFolder(tmp_path / "out").metrics()[-1]["operator_weights"]["Invert"] < 0.1


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_harmful_operator_s_weight_falls_on_a_gpu(command, tmp_path):
    main(command(tmp_path, "--device=cuda", "--no-compile"))
    assert RunFolder(tmp_path).metrics()[-1]["operator_weights"]["Invert"] < 0.1


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--holdout=0", "holdout"),
        ("--depth=0", "depth above 0"),
        ("--operators=Color", "two operators"),
        ("--weight-steps=0", "at least 1"),
    ],
)
def test_mistakes_are_named(command, tmp_path, flag, message):
    with pytest.raises(SystemExit, match=message):
        main(command(tmp_path, flag))
