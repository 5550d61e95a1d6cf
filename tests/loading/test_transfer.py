"""The CUDA transfer: on a simulated bus that copies as late as it may, and on a GPU where there is one."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from loading.loops import looks, network, steps

from sra_ffcv import DualLoader, ValidationLoader
from sra_ffcv.loading import device
from sra_ffcv.loading.recycler import Recycler

cuda = pytest.mark.cuda
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


class LateBus:
    """A side stream whose copies happen only when their event is waited for."""

    def __init__(self, patch):
        self.queued, self.done, self.kept = [], 0, 0
        empty, copy = torch.empty, torch.Tensor.copy_

        def copy_late(target, source, non_blocking=False):
            if not non_blocking:
                return copy(target, source)
            target.fill_(7)
            self.queued.append((target, source, source.clone()))

        patch.setattr(device, "_side_stream", lambda _: self)
        patch.setattr(torch, "empty", lambda *shape, pin_memory=False, **more: empty(*shape, **more))
        patch.setattr(torch.Tensor, "copy_", copy_late)
        patch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
        patch.setattr(torch.Tensor, "record_stream", lambda *_: setattr(self, "kept", self.kept + 1))
        patch.setattr(torch.cuda, "set_device", lambda _: None)
        patch.setattr(torch.cuda, "stream", lambda _: contextlib.nullcontext())
        patch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(wait_event=self.run_until))

    def record_event(self):
        return len(self.queued)

    def run_until(self, event):
        for target, source, as_queued in self.queued[self.done : event]:
            assert torch.equal(source, as_queued), "a buffer was written while its copy was in flight"
            target.copy_(source)
        self.done = max(self.done, event)


def by_label(_, labels):
    """A score that is the same on every device."""
    return labels / 4


def epoch(photos, model, **settings):
    return looks(DualLoader(photos, model, 8, 24, score=by_label, cutout=4, **settings))


@pytest.mark.parametrize("settings", [{}, {"update_size": 16}, {"copies": 2}])
def test_late_copies_give_the_same_batches(photos, monkeypatch, settings):
    expected, model = epoch(photos, network(), **settings), network()
    bus = LateBus(monkeypatch)
    for batch, same in zip(epoch(photos, model, **settings), expected, strict=True):
        assert torch.equal(batch.images, same.images)
    assert bus.done == len(bus.queued) == 12
    assert bus.kept == 2 * 12, "images and labels of 8 batches and 4 scoring passes"


def test_late_copies_give_the_same_validation_batches(photos, monkeypatch):
    expected = list(ValidationLoader(photos, "cpu", 8, 24))
    bus = LateBus(monkeypatch)
    torch.testing.assert_close(list(ValidationLoader(photos, "cpu", 8, 24)), expected, rtol=0, atol=0)
    assert bus.done == 8


def test_the_piece_before_is_augmented_only_after_the_next_is_sent_for_scoring(photos, monkeypatch):
    model, events = network(), []
    model.register_forward_hook(lambda *_: events.append("score"))
    loader = DualLoader(photos, model, 8, 24, update_size=24, indices=range(48))
    monkeypatch.setattr(type(loader.mis_buffer), "__setitem__", lambda *_: events.append("augment"))
    for _ in loader:
        events.append(loader.batch.phase)
    assert events[3:] == [
        "score",
        "score",
        "augment",
        "score",
        "augment",
        "refine",
        "refine",
        "augment",
        "refine",
    ]


def test_host_memory_is_used_again_only_when_nothing_refers_to_it():
    host = Recycler()
    tensor = host.empty((4, 3), torch.float32).fill_(1)
    address, row = tensor.data_ptr(), tensor.permute(1, 0)[1].numpy()
    del tensor
    other = host.empty((4, 3), torch.float32).fill_(2)
    assert row.tolist() == [1] * 4
    del row
    assert host.empty((2, 3), torch.float32).data_ptr() == address != other.data_ptr()
    assert host.empty((9, 3), torch.float32).fill_(3).sum() == 81


def test_batches_follow_a_model_that_moves_between_epochs(tiles):
    model = network()
    loader = DualLoader(tiles, model, 100)
    assert looks(loader)[1].images.dtype == torch.float32
    model.bfloat16()
    assert looks(loader)[1].images.dtype == torch.bfloat16


@cuda
@needs_gpu
@pytest.mark.parametrize("busy", ["side", "consumer"])
@pytest.mark.parametrize("settings", [{}, {"update_size": 16}])
def test_a_gpu_gets_the_cpus_batches_whichever_stream_lags(photos, busy, settings):
    expected, model, kept = epoch(photos, network(), **settings), network().cuda(), []
    side = device._side_stream(model[0].weight.device)
    for images, labels in DualLoader(photos, model, 8, 24, score=by_label, cutout=4, **settings):
        with torch.cuda.stream(side if busy == "side" else torch.cuda.current_stream()):
            torch.cuda._sleep(50_000_000)
        kept.append((images.clone(), labels.clone()))
        assert images.is_cuda and images.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(kept, [(batch.images, batch.labels) for batch in expected], check_device=False)


@cuda
@needs_gpu
def test_training_on_a_gpu_matches_the_cpu(photos):
    cpu, gpu = network().double(), network().double().cuda()
    first, second = (list(steps(DualLoader(photos, model, 16, 24), model)) for model in (cpu, gpu))
    np.testing.assert_allclose(second[1].scores, first[1].scores, atol=1e-5)
    torch.testing.assert_close(gpu.state_dict(), cpu.state_dict(), check_device=False, atol=1e-3, rtol=0)


@cuda
@needs_gpu
def test_nothing_but_the_scores_makes_the_host_wait(photos):
    model = network().cuda()
    batches = steps(DualLoader(photos, model, 8, 24), model)
    next(batches)
    torch.cuda.set_sync_debug_mode("error")  # It lets the scores' event through.
    try:
        assert len(list(batches)) == 7
    finally:
        torch.cuda.set_sync_debug_mode("default")


@cuda
@needs_gpu
def test_gpu_memory_stays_flat_over_50_epochs(photos):
    loader, reserved = DualLoader(photos, network().cuda(), 16, 224), []
    for _ in range(50):
        for _ in loader:
            torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] - reserved[4] <= 40 << 20


@cuda
@needs_gpu
def test_validation_on_a_gpu(photos):
    cpu, gpu = (list(ValidationLoader(photos, place, 8, 24)) for place in ("cpu", "cuda"))
    torch.testing.assert_close(gpu, cpu, check_device=False)
