"""What the scoring pass does to the model, and which loops the loader refuses."""

import collections
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from loading.loops import looks, network, prefetch_threads, sgd, steps
from torch import nn
from torch.nn import functional

from sra_ffcv import DualLoader, InputError


def calls(model):
    """Records each forward pass as (training, gradients, output type)."""
    seen = []
    model.register_forward_hook(
        lambda m, _, out: seen.append((m.training, torch.is_grad_enabled(), out.dtype))
    )
    return seen


def test_a_batch_is_scored_when_it_is_asked_for_and_not_before(tiles):
    model = network()
    seen = calls(model)
    for number, _ in enumerate(DualLoader(tiles, model, 20), 1):
        assert seen == [(True, False, torch.float32)] * (number // 2)
    assert model[1].num_batches_tracked == 5


def test_a_model_in_evaluation_mode_is_scored_in_training_mode_and_put_back(tiles):
    model = network().eval()
    seen = calls(model)
    looks(DualLoader(tiles, model, 100))
    assert seen == [(True, False, torch.float32)]
    assert not any(module.training for module in model.modules())


def test_layers_frozen_on_purpose_stay_frozen(tiles):
    model = network()
    model[1].eval()
    looks(DualLoader(tiles, model, 100))
    assert model[1].num_batches_tracked == 0


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_the_callers_autocast_neither_changes_scoring_nor_loses_its_gradients(tiles, autocast):
    model = network()
    seen, batches = calls(model), iter(DualLoader(tiles, model, 100, autocast=autocast))
    next(batches)
    with torch.autocast("cpu", torch.bfloat16):
        images, labels = next(batches)
        functional.cross_entropy(model(images), labels).backward()
    assert seen[0][2] == (autocast or torch.float32)
    assert all(weight.grad is not None for weight in model.parameters())


@pytest.mark.parametrize("wrap", [lambda z: (z, z[:, :2]), lambda z: {"logits": z, "features": z[:, :2]}])
def test_logits_are_found_among_several_outputs(tiles, wrap):
    expected = looks(DualLoader(tiles, network(), 100))[1].scores
    model = network()
    model.register_forward_hook(lambda _, __, logits: wrap(logits))
    assert np.array_equal(looks(DualLoader(tiles, model, 100))[1].scores, expected)


def test_a_score_function_gets_the_models_whole_output(tiles):
    model = network()
    model.register_forward_hook(lambda _, __, logits: {"mine": logits})
    with pytest.raises(InputError, match="no logits"):
        looks(DualLoader(tiles, model, 100))
    loader = DualLoader(tiles, model, 100, score=lambda output, _: output["mine"].softmax(1)[:, 0])
    assert looks(loader)[1].scores.std() > 0


def test_epsilon_and_gamma_set_the_exponent(tiles):
    cosine, squared, by_epsilon = (
        looks(DualLoader(tiles, network(), 100, **settings))[1].scores
        for settings in ({"gamma": 1}, {"gamma": 2}, {"epsilon": 2 * np.log(5)})
    )
    np.testing.assert_allclose([squared, by_epsilon], [cosine**2] * 2, rtol=1e-5)


def test_a_diverged_model_is_named(tiles):
    model = network()
    nn.init.constant_(model[0].weight, torch.nan)
    with pytest.raises(InputError, match="not finite in epoch 0"):
        looks(DualLoader(tiles, model, 20))


def test_labels_outside_the_models_classes_are_refused(tiles):
    with pytest.raises(InputError, match="label 4, outside the model's 3 classes"):
        DualLoader(tiles, timm.create_model("test_resnet", num_classes=3))
    with pytest.raises(InputError, match="label 4, outside the model's 3 classes"):
        looks(DualLoader(tiles, nn.Sequential(network(), nn.Linear(5, 3))))


def ahead(loader, depth):
    queue = collections.deque()
    for batch in loader:
        queue.append(batch)
        if len(queue) > depth:
            yield queue.popleft()
    yield from queue


def ahead_on_a_thread(loader):
    with ThreadPoolExecutor(1) as thread:
        batches = ahead(loader, 1)
        while batch := thread.submit(next, batches, None).result():
            yield batch


def by_hand(model):
    def step():
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad

    return step


STEPS = {
    "sgd": lambda model: sgd(model).step,
    "fused": lambda model: torch.optim.AdamW(model.parameters(), fused=True).step,
    "rate 0": lambda model: torch.optim.SGD(model.parameters(), lr=0).step,
    "by hand": by_hand,
}


def train(model, batches, step, every=1):
    """Returns the number of batches."""
    for number, (images, labels) in enumerate(batches, 1):
        functional.cross_entropy(model(images), labels).backward()
        if number % every == 0:
            step()
            model.zero_grad()
    return number


@pytest.mark.parametrize("optimizer", STEPS)
@pytest.mark.parametrize("wrapper", [lambda it: ahead(it, 1), lambda it: ahead(it, 3), ahead_on_a_thread])
def test_a_wrapper_that_fetches_ahead_is_refused(tiles, optimizer, wrapper):
    model = network()
    with DualLoader(tiles, model, 20) as loader:
        assert train(model, loader, STEPS[optimizer](model)) == 10
        with pytest.raises(InputError, match="scores were stale"):
            train(model, wrapper(loader), STEPS[optimizer](model))
        for thread in prefetch_threads():
            thread.join(10)
        assert not prefetch_threads()


def test_accumulating_behind_the_loaders_back_is_refused(tiles):
    model = network()
    with pytest.raises(InputError, match="set update_size"):
        train(model, DualLoader(tiles, model, 20), sgd(model).step, every=2)


def test_a_step_in_the_middle_of_an_update_is_refused(tiles):
    model = network()
    with pytest.raises(InputError, match="ends_update"):
        train(model, DualLoader(tiles, model, 10, update_size=20), sgd(model).step)


def test_a_loop_that_never_scores_may_fetch_ahead(tiles):
    model = network()
    assert train(model, ahead(DualLoader(tiles, model, 20, refine="uniform"), 2), sgd(model).step) == 10


def test_looking_at_batches_before_training_is_no_fault(tiles):
    model = network()
    loader = DualLoader(tiles, model, 20)
    list(itertools.islice(loader, 3))
    looks(loader)
    assert len(list(steps(loader, model))) == 10


@pytest.mark.parametrize("clear_first", [False, True])
def test_steps_that_a_loss_scaler_skips_are_no_fault(tiles, clear_first):
    model = network()
    optimizer, scaler, scales = sgd(model), torch.amp.GradScaler("cpu", 2.0**24, backoff_factor=1 / 16), []
    for images, labels in DualLoader(tiles, model, 20):
        if clear_first:
            optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            scaler.scale(functional.cross_entropy(model(images), labels)).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
        if not clear_first:
            optimizer.zero_grad()
    assert scales[1] < scales[0] < 2**24, "the first two steps were to be skipped"
    assert scales[-1] == scales[-2]
