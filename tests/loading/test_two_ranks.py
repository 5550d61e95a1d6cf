"""Two real processes under gloo and DistributedDataParallel."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from loading.loops import looks, network, order
from loading.rank_runs import TAILS, UPDATE, training

from sra_ffcv import DualLoader
from sra_ffcv.loading.pages import page_numbers


@pytest.fixture(scope="module")
def ranks(tiles, paged, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "loading.rank_runs", str(rank), folder, tiles.path, paged.path],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(2)]


def by_sample(batches):
    return {
        int(index): image
        for batch in batches
        for index, image in zip(batch["indices"], batch["images"], strict=True)
    }


@pytest.mark.parametrize("pieces", [1, 2])
@pytest.mark.parametrize("tail", TAILS)
def test_two_ranks_see_each_sample_once_and_train_as_one_process_does(ranks, tiles, tail, pieces):
    runs, alone = [rank[tail, pieces] for rank in ranks], training(tiles, 1, tail, 1)
    for epoch in range(2):
        first, second = (run["epochs"][epoch] for run in runs)
        assert len(first) == len(second) == runs[0]["length"]
        assert sorted(index for batch in first + second for index in batch["indices"]) == [
            *range(4 * UPDATE + tail)
        ]
        shares = np.bincount([b["update"] for b in first + second], [b["share"] for b in first + second])
        np.testing.assert_allclose(shares, 1)
        torch.testing.assert_close(by_sample(first + second), by_sample(alone["epochs"][epoch]))
    assert torch.equal(runs[0]["weights"], runs[1]["weights"])
    torch.testing.assert_close(runs[0]["weights"], alone["weights"])


@pytest.mark.parametrize("tail", [1, 3, 5])
def test_batch_norm_always_gets_two_samples_and_the_ranks_stay_in_step(ranks, tail):
    runs = [rank["norm", tail] for rank in ranks]
    assert min(len(batch["indices"]) for run in runs for batch in run["epochs"][0]) >= 2
    assert torch.equal(runs[0]["parameters"], runs[1]["parameters"])


@pytest.mark.parametrize("kind", ["random", "pages"])
def test_an_epoch_begun_by_two_ranks_is_finished_by_two_or_by_one(ranks, paged, kind):
    first, second = (rank[kind] for rank in ranks)
    assert first["state"] == second["state"]
    loader = DualLoader(paged, network(), 70)
    loader.load_state_dict(first["state"])
    for rest in first["rest"] + second["rest"], [order(looks(loader))]:
        assert sorted(np.concatenate(first["first"] + second["first"] + rest)) == list(range(2000))


def test_in_page_order_the_ranks_share_at_most_one_page(ranks, paged):
    first, second = (
        set(page_numbers(paged)[np.concatenate(r["pages"]["first"] + r["pages"]["rest"])]) for r in ranks
    )
    assert len(first & second) <= 1


@pytest.mark.parametrize("count", [1, 9, 200])
def test_validation_counts_every_image_once(ranks, count):
    assert ranks[0]["validated", count] + ranks[1]["validated", count] == list(range(count))


def test_a_loader_built_before_the_process_group_still_shares_the_data(ranks):
    assert sorted(np.concatenate(ranks[0]["built early"] + ranks[1]["built early"])) == list(range(200))


def test_one_rank_can_have_a_loader_to_itself(ranks):
    assert ranks[0]["alone"] == 20


def test_every_rank_hears_of_a_mistake(ranks):
    for rank in ranks:
        assert "differ in seed" in rank["own seeds"]
        assert "fewer samples (1) than ranks (2)" in rank["one sample"]
