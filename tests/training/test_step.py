import copy
import math

import pytest
import torch
from torch.nn import functional
from training.small_runs import DIVISIBLE, UPDATES, stepping, take_steps, tiny, weights

from sra_ffcv.loading.dual import DualLoader
from sra_ffcv.training.loop import train
from sra_ffcv.training.models import channel_statistics, create_model
from sra_ffcv.training.optimisation import create_optimizer, learning_rate
from sra_ffcv.training.ranks import Ranks
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.step import autocast_type
from sra_ffcv.training.tally import Tally

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def losses(recipe, data, epochs=1, device="cpu"):
    """The mean loss of each update."""
    result = [0.0]
    with stepping(recipe, data, device=device) as (step, loader):
        for batch, loss in (taken for _ in range(epochs) for taken in take_steps(step, loader)):
            result[-1] += loss * batch.share
            result += [0.0] * batch.ends_update
    return result[:-1]


def test_the_trainer_equals_a_plain_loop(data, out):
    """No fused optimiser, no channels-last weights, and torch's own scheduler."""
    recipe = tiny(model="wrn_10_1", dropout=0, label_smoothing=0.1, epochs=2, warmup_epochs=1, lr=0.01)
    model = create_model(recipe, 3)
    optimizer = torch.optim.SGD(
        model.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True, foreach=False
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda done: done / UPDATES if done < UPDATES else (1 + math.cos(math.pi * (done / UPDATES - 1))) / 2,
    )
    mean, std = channel_statistics(recipe, model)
    expected = []
    with DualLoader(
        data / "train.beton", model, 12, 8, crop="pad", padding=1, flip=False, cutout=4, mean=mean, std=std
    ) as loader:
        for _ in range(2):
            seen = {"explore_loss": [], "refine_loss": [], "score_mean": []}
            for images, labels in loader:
                each = functional.cross_entropy(model(images), labels, label_smoothing=0.1, reduction="none")
                each.mean().backward()
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
                seen[f"{loader.batch.phase}_loss"] += each.tolist()
                seen["score_mean"] += [] if loader.batch.scores is None else loader.batch.scores.tolist()
            expected.append({name: sum(values) / len(values) for name, values in seen.items()})
    for line, figures in zip(train(recipe, data, out), expected, strict=True):
        assert {name: line[name] for name in figures} == pytest.approx(figures, abs=1e-3)
    torch.testing.assert_close(weights(out), dict(model.state_dict()), rtol=0, atol=1e-3)


def test_accumulation_leaves_the_loss_curve(data):
    whole = losses(tiny(**DIVISIBLE), data)
    assert losses(tiny(**DIVISIBLE, micro_batch=5), data) == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_stays_near_the_loss_curve(precision, data):
    exact, mixed = (losses(tiny(**DIVISIBLE, precision=name), data) for name in ("float32", precision))
    assert mixed != exact and mixed == pytest.approx(exact, abs=0.05)


def test_loss_scaling_skips_an_overflow_even_at_the_first_update(data):
    with stepping(tiny(**DIVISIBLE, precision="fp16", warmup_epochs=0), data) as (step, loader):
        before = copy.deepcopy(step.model.state_dict())
        overflow = step.model.get_classifier().weight.register_hook(lambda gradient: gradient / 0)
        take_steps(step, loader, 1)
        torch.testing.assert_close(step.model.state_dict(), before, rtol=0, atol=0)
        assert step.scaler.get_scale() == 2**15
        overflow.remove()
        take_steps(step, loader)
    assert step.is_finite() and not torch.equal(step.model.head.weight, before["head.weight"])


def test_the_default_precision_follows_the_device(monkeypatch):
    assert autocast_type("auto", torch.device("cpu")) is None
    for native, expected in ((True, torch.bfloat16), (False, torch.float16)):
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation, has=native: has)
        assert autocast_type("auto", torch.device("cuda")) is expected


def test_nothing_compiles_after_the_first_epoch(data, out, tmp_path, monkeypatch):
    """The backend only counts, which takes a fraction of the time that generating code does."""
    epochs, compile_module = [], torch.compile

    def backend(graph, _, **options):
        metrics = out / "metrics.jsonl"
        epochs.append(metrics.read_text().count("\n") if metrics.exists() else 0)
        return graph.forward

    monkeypatch.setattr(
        torch, "compile", lambda *given, **named: compile_module(*given, **named, backend=backend)
    )
    recipe = tiny(micro_batch=6, epochs=2, compile=True)
    train(recipe, data, out)
    assert epochs == [0, 0]  # One graph for scoring and one for training.
    train(recipe.model_copy(update={"compile": False}), data, tmp_path / "eager")
    torch.testing.assert_close(weights(out), weights(tmp_path / "eager"))


@pytest.mark.parametrize(
    ("schedule", "epochs", "rates"),
    [
        ("cosine", 105, {0: 0, 2.5: 0.5, 5: 1, 55: 0.5, 105: 0}),
        ("steps", 180, {2.5: 0.5, 59.9: 1, 60: 0.1, 120: 0.01, 160: 0.001}),
        ("exponential", 350, {2.5: 0.5, 5: 0.97**2, 24.1: 0.97**10}),
    ],
)
def test_schedules(schedule, epochs, rates):
    recipe = Recipe(schedule=schedule, epochs=epochs, lr=1)
    assert {done: learning_rate(recipe, done) for done in rates} == pytest.approx(rates)


@pytest.mark.parametrize("decay_all", [True, False])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nesterov", {"nesterov": True, "momentum": 0.9, "fused": True}),
        ("momentum", {"nesterov": False, "momentum": 0.9, "fused": True}),
        ("adamw", {"decoupled_weight_decay": True, "fused": True}),
        ("rmsprop", {"alpha": 0.9, "eps": 1e-3, "momentum": 0.9}),
    ],
)
def test_optimisers(name, expected, decay_all):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    groups = create_optimizer(Recipe(optimizer=name, decay_all=decay_all), model).param_groups
    assert all(expected.items() <= group.items() for group in groups)
    decayed = [weight for group in groups if group["weight_decay"] == 1e-4 for weight in group["params"]]
    assert len(decayed) == (4 if decay_all else 1)


def test_the_average_follows_the_weights(data):
    with stepping(tiny(**DIVISIBLE, average=0.25), data) as (step, loader):
        expected = step.model.head.weight.detach().clone()
        for decay, (images, labels) in zip((1 / 10, 2 / 11, 0.25, 0.25), loader, strict=False):
            step(images, labels, loader.batch, UPDATES)
            expected = decay * expected + (1 - decay) * step.model.head.weight
    torch.testing.assert_close(step.result.head.weight, expected, rtol=0, atol=1e-7)
    assert not torch.allclose(step.model.head.weight, expected, rtol=0, atol=1e-5)


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("precision", ["float32", "bf16", "fp16"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_gpu_follows_the_cpus_loss_curve(precision, compiled, data):
    recipe = tiny(**DIVISIBLE, precision=precision, compile=compiled, micro_batch=6)
    expected = pytest.approx(losses(tiny(**DIVISIBLE), data, 2), abs=0.01 if precision == "float32" else 0.05)
    assert losses(recipe, data, 2, "cuda") == expected


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_step_never_waits_for_the_gpu(precision, data):
    with stepping(tiny(precision=precision, compile=False, micro_batch=6), data, device="cuda") as (
        step,
        loader,
    ):
        take_steps(step, loader)
        tally = Tally(loader.num_samples, Ranks(step.device))
        for images, labels in loader:
            torch.cuda.set_sync_debug_mode("error")
            try:
                tally.add(step(images, labels, loader.batch, UPDATES), loader.batch)
                tally.loss_so_far()
            finally:
                torch.cuda.set_sync_debug_mode("default")
    assert tally.totals()["images"].sum() == loader.num_samples
