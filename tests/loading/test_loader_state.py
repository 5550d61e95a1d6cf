"""Epochs, `state_dict` and `load_state_dict`."""

import io
import itertools

import pytest
import torch
from loading.loops import looks, network, order, steps, weights

from sra_ffcv import DualLoader, InputError


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def run(loader, model, epochs=2):
    for _ in range(loader.epoch, epochs):
        yield from steps(loader, model)


@pytest.mark.parametrize("kind", ["random", "pages"])
@pytest.mark.parametrize("stop", [0, 2, 4, 8, 10])
def test_a_resumed_run_is_bit_identical(photos, kind, stop):
    def build():
        model = network()
        return DualLoader(photos, model, 8, 24, update_size=16, order=kind), model

    loader, unbroken = build()
    expected = list(run(loader, unbroken))
    loader, model = build()
    list(itertools.islice(run(loader, model), stop))
    saved = through_a_file({"loader": loader.state_dict(), "model": model.state_dict()})
    loader, model = build()
    loader.load_state_dict(saved["loader"])
    model.load_state_dict(saved["model"])
    for batch, same in zip(run(loader, model), expected[stop:], strict=True):
        assert (batch.epoch, batch.update, batch.phase) == (same.epoch, same.update, same.phase)
        assert torch.equal(batch.images, same.images)
    assert torch.equal(weights(model), weights(unbroken))


def test_a_state_saved_within_an_update_repeats_that_update(tiles):
    loader = DualLoader(tiles, network(), 10, update_size=20)
    seen = [loader.batch.indices for _ in itertools.islice(loader, 3)]
    loader.load_state_dict(loader.state_dict())
    assert looks(loader)[0].indices.tolist() == seen[2].tolist()


def test_each_iteration_is_a_new_epoch_even_after_a_break(tiles):
    loader, epochs = DualLoader(tiles, network(), 50), []
    for length in 4, 1, None, 2:
        epochs += {loader.batch.epoch for _ in itertools.islice(loader, length)}
    assert epochs == [0, 1, 2, 3]


def test_set_epoch_repeats_an_epoch_but_keeps_a_loaded_place(tiles):
    loader = DualLoader(tiles, network(), 50)
    first, second = looks(loader), looks(loader)
    assert order(first).tolist() != order(second).tolist()
    loader.set_epoch(1)
    assert torch.equal(next(iter(loader))[0], second[0].images)
    state = loader.state_dict()
    loader.set_epoch(1)
    assert len(looks(loader)) == 4
    loader.load_state_dict(state)
    loader.set_epoch(1)
    assert order(looks(loader)).tolist() == order(second[1:]).tolist()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"seed": 1}, "seed"), ({"indices": range(50)}, "indices"), ({"order": "pages"}, "order")],
)
def test_the_state_of_another_run_is_refused(tiles, photos, settings, cause):
    state = DualLoader(tiles, network(), order="random").state_dict()
    with pytest.raises(InputError, match=f"saved with {cause}"):
        DualLoader(tiles, network(), **settings).load_state_dict(state)
    with pytest.raises(InputError, match="saved with data"):
        DualLoader(photos, network()).load_state_dict(state)


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 2},
        {"epoch": -1},
        {"samples_done": 200},
        {"samples_done": 21},
        {"order": "sorted"},
        {"legs": []},
        {"legs": None},
        {"legs": [[1, 20]]},
        {"legs": [[0, 20, 0]]},
        {"legs": [[1, 20, 90]]},
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(tiles, damage):
    loader = DualLoader(tiles, network(), 20, order="random")
    next(iter(loader))
    state = loader.state_dict()
    for wrong in state | damage, {}, None:
        with pytest.raises(InputError):
            loader.load_state_dict(wrong)
    assert loader.state_dict() == state
