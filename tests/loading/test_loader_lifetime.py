"""However a loop ends, the loader leaves nothing behind, and errors reach the caller."""

import gc
import shutil
import signal
import threading

import psutil
import pytest
import torch
from loading.loops import looks, network, prefetch_threads, steps
from torch.optim import optimizer

from sra_ffcv import DamagedSampleError, DualLoader, InputError, ValidationLoader
from sra_ffcv.loading.device import Transfer

BUILDERS = {
    "dual": lambda data: DualLoader(data, network(), 8, 24),
    "validation": lambda data: ValidationLoader(data, "cpu", 8, 24),
}
each_loader = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@pytest.fixture(autouse=True)
def leaves_nothing():
    gc.collect()
    before = prefetch_threads(), len(optimizer._global_optimizer_post_hooks)
    yield
    assert (prefetch_threads(), len(optimizer._global_optimizer_post_hooks)) == before


@each_loader
def test_break_and_an_exception_end_the_thread(photos, build):
    loader = build(photos)
    for _ in loader:
        assert len(prefetch_threads()) == 1
        break
    assert not prefetch_threads()
    with pytest.raises(ZeroDivisionError):
        for _ in loader:
            raise ZeroDivisionError
    assert not prefetch_threads()
    assert len(list(loader)) == 8


@each_loader
def test_an_iterator_that_is_kept_ends_with_the_loader_or_the_next_epoch(photos, build):
    with build(photos) as loader:
        next(first := iter(loader))
        next(second := iter(loader))
        assert len(prefetch_threads()) == 1
        with pytest.raises(InputError, match="iterator has ended"):
            next(first)
        next(second)
    assert not prefetch_threads()
    with pytest.raises(InputError, match="iterator has ended"):
        next(second)


@each_loader
def test_ctrl_c_while_waiting_for_a_batch(photos, build, monkeypatch):
    send, once = Transfer.send, threading.Lock()

    def interrupt(*arguments):
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return send(*arguments)

    monkeypatch.setattr(Transfer, "send", interrupt)
    handler, loader = signal.signal(signal.SIGINT, signal.default_int_handler), build(photos)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(loader)
    finally:
        signal.signal(signal.SIGINT, handler)
    for thread in prefetch_threads():
        thread.join(10)
    assert not prefetch_threads()
    assert len(list(loader)) == 8


@each_loader
def test_a_damaged_sample_is_named_to_the_caller(photos, build, tmp_path, compiled):
    shutil.copytree(photos.path.parent, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "train.beton").open("r+b") as file:
        file.seek(int(photos.images["data_ptr"][41]))
        file.write(bytes(64))
    with pytest.raises(DamagedSampleError, match=r"train\.beton.*41") as raised:
        list(build(tmp_path / "train.beton"))
    assert raised.value.sample == 41


@each_loader
def test_a_file_replaced_under_the_loader_is_not_mixed_with_the_old_tables(photos, tiles, build, tmp_path):
    shutil.copytree(photos.path.parent, tmp_path, dirs_exist_ok=True)
    loader = build(tmp_path / "train.beton")
    shutil.copy(tiles.path, tmp_path / "new")
    (tmp_path / "new").replace(tmp_path / "train.beton")
    assert all(torch.equal(ours[0], same[0]) for ours, same in zip(loader, build(photos), strict=True))


def test_an_error_in_the_model_reaches_the_caller_and_leaves_no_hooks(photos):
    model = network()
    model.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        looks(DualLoader(photos, model, 8, 24))
    assert not any(weight._post_accumulate_grad_hooks for weight in model.parameters())


@each_loader
def test_a_dropped_loader_closes_its_files(photos, build):
    before = psutil.Process().num_fds()
    next(iter(build(photos.path)))
    gc.collect()
    assert psutil.Process().num_fds() == before


def test_memory_threads_and_files_stay_flat_over_50_epochs(photos):
    model, process = network(), psutil.Process()
    loader, validation = DualLoader(photos, model, 16, 64, threads=2), ValidationLoader(photos, "cpu", 32, 64)

    def after(epochs):
        for _ in range(epochs):
            list(steps(loader, model))
            list(validation)
        gc.collect()
        return (
            threading.active_count(),
            process.num_fds(),
            len(gc.get_objects()),
            process.memory_info().rss,
        )

    early, late = after(5), after(50)
    assert late[:2] == early[:2]
    assert late[2] - early[2] < 500
    assert late[3] - early[3] < 20e6, "one batch kept from each epoch would be 39 MB"
