"""The order of an epoch, for any sizes and layouts."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from loading.loops import looks, network, order

from sra_ffcv import DualLoader
from sra_ffcv.loading import pages, plan


@st.composite
def layouts(draw):
    """Ranks, update size and batch size."""
    ranks = draw(st.integers(1, 8))
    return ranks, draw(st.integers(ranks, 96)), draw(st.integers(1, 40))


def planned(permutation, leg, batch_size):
    """For each update, every rank's view of it."""
    views = [plan.updates(permutation, leg, leg.start, rank, batch_size) for rank in range(leg.ranks)]
    return list(zip(*views, strict=True))


def seen(updates):
    return [int(i) for views in updates for view in views for piece in view.pieces for i in piece]


@settings(max_examples=300)
@given(st.integers(1, 500), layouts())
def test_every_sample_is_dealt_once_and_all_ranks_take_the_same_steps(samples, layout):
    ranks, update_size, batch_size = layout
    assume(samples >= ranks)
    updates = planned(np.arange(samples), plan.Leg(ranks, update_size, 0), batch_size)
    assert seen(updates) == list(range(samples))
    assert len(updates) % 2 == 0 or samples < 2 * ranks
    for views in updates:
        assert len({(view.number, view.size, len(view.pieces)) for view in views}) == 1
        sizes = [len(piece) for view in views for piece in view.pieces]
        assert sum(sizes) == views[0].size
        assert min(sizes) >= min(2, batch_size, update_size // ranks, max(1, samples // (2 * ranks)))
        if min(batch_size, update_size // ranks) >= 4:
            assert max(sizes) <= batch_size
            assert views[0].size <= update_size


@pytest.mark.parametrize(
    ("samples", "update_size", "last"),
    [
        (1_281_167, 1024, [1024, 584, 583]),
        (50_000, 128, [128, 40, 40]),
        (513, 128, [128, 65, 64, 64, 64]),
        (100, 128, [50, 50]),
    ],
)
def test_the_last_partial_double_batch_is_kept_and_halved(samples, update_size, last):
    assert plan.update_sizes(samples, update_size, 8)[-len(last) :] == last


@settings(max_examples=200)
@given(
    st.integers(20, 400),
    st.lists(st.tuples(layouts(), st.integers(0, 4)), min_size=2, max_size=4),
    st.booleans(),
)
def test_changes_of_layout_within_an_epoch_lose_and_repeat_nothing(count, runs, by_pages):
    samples, legs, done = np.arange(count), [], []
    for at, ((ranks, update_size, batch_size), length) in enumerate(runs, 1):
        if len(done) == count:
            break
        assume(count - len(done) >= ranks)
        legs.append(plan.Leg(ranks, update_size, len(done)))
        permutation = plan.page_order(samples, samples // 7, 0, 0, legs) if by_pages else samples
        updates = planned(permutation, legs[-1], batch_size)[: length if at < len(runs) else None]
        assert all(len(piece) for views in updates for view in views for piece in view.pieces)
        done += seen(updates)
    assert sorted(done) == samples.tolist()


def test_each_seed_and_epoch_has_an_order_of_its_own():
    orders = [plan.random_order(np.arange(1000), seed, epoch) for seed in range(3) for epoch in range(3)]
    assert np.abs(np.corrcoef([np.arange(1000), *orders]) - np.eye(10)).max() < 0.12


@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_in_page_order_each_rank_reads_its_own_pages_a_window_at_a_time(ranks, monkeypatch):
    monkeypatch.setattr(plan, "WINDOW_PAGES", 16)
    samples, leg = np.arange(6000), plan.Leg(ranks, 60, 0)
    updates = planned(plan.page_order(samples, samples // 20, 0, 0, [leg]), leg, 60)
    read = [np.array(seen([[views[rank]] for views in updates])) // 20 for rank in range(ranks)]
    assert sum(len(set(own)) for own in read) < 300 + ranks
    for own in read:
        spans = [np.flatnonzero(own == page)[[0, -1]] for page in set(own)]
        assert max(sum(first <= at <= last for first, last in spans) for at in range(0, len(own), 10)) <= 18
        assert np.mean(own[1:] == own[:-1]) < 0.15, "neighbours are to come from different pages"
    again = planned(plan.page_order(samples, samples // 20, 0, 1, [leg]), leg, 60)
    assert len(set(np.array(seen(again[:1])) // 20) & set(np.array(seen(updates[:1])) // 20)) < 25


def test_data_larger_than_memory_is_read_in_page_order_and_ahead(paged, monkeypatch):
    monkeypatch.setattr(plan, "WINDOW_PAGES", 16)
    monkeypatch.setattr(pages, "WINDOW_PAGES", 16)
    in_memory = DualLoader(paged, network(), 100)
    looks(in_memory)
    assert in_memory.state_dict()["order"] == "random"

    requested = []
    monkeypatch.setattr(pages, "memory_limit", lambda: 1_000_000)
    monkeypatch.setattr(pages.os, "posix_fadvise", lambda _, offset, *__: requested.append(offset // 8192))
    loader, batches, page = DualLoader(paged, network(), 10), [], pages.page_numbers(paged)
    for _ in loader:
        batches.append(loader.batch)
        used = set(page[order(batches)])
        assert used <= set(requested)
        assert len(requested) <= len(used) + 24
    assert loader.state_dict()["order"] == "pages"
    assert sorted(order(batches)) == list(range(2000))
    assert sorted(requested) == sorted(set(page))


def test_huge_pages_are_dealt_in_parts(tiles, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 8192)
    assert np.bincount(pages.page_numbers(tiles)).max() == 11


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/job/step\n", {"job/memory.max": "5000\n", "job/step/memory.max": "max\n"}, 5000),
        ("0::/\n", {"memory.max": "7000\n"}, 7000),
        ("4:memory:/slurm/job\n3:cpu:/\n0::/\n", {"memory/slurm/job/memory.limit_in_bytes": "6000\n"}, 6000),
        ("0::/\n", {}, None),
    ],
)
def test_a_jobs_memory_limit_counts(tmp_path, monkeypatch, membership, limits, expected):
    for name, text in itertools.chain(limits.items(), [("membership", membership)]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(pages, "CGROUPS", tmp_path)
    monkeypatch.setattr(pages, "MEMBERSHIP", tmp_path / "membership")
    assert pages.memory_limit() == (expected or pages.psutil.virtual_memory().total)
