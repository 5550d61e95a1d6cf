import gc
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from sra_ffcv import InputError, MISBuffer, magnitude_score
from sra_ffcv.policy.score import euclidean_score


@given(st.integers(2, 1000), st.floats(0, 8), st.floats(0, 20), st.integers(0, 99))
def test_the_score_is_the_papers_cosine(classes, epsilon, spread, seed):
    generator = torch.Generator().manual_seed(seed)
    logits, labels = spread * torch.randn(8, classes, generator=generator), torch.arange(8) % classes
    probabilities = logits.double().softmax(1)
    cosine = probabilities[range(8), labels] / probabilities.norm(dim=1)
    expected = cosine ** (epsilon / math.log(classes))
    torch.testing.assert_close(
        magnitude_score(logits, labels, epsilon), expected.float(), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_extreme_and_uniform_logits(dtype):
    logits = torch.tensor([[6e4, -6e4], [-6e4, 6e4], [3, 3]], dtype=dtype, requires_grad=True)
    with torch.autocast("cpu"):
        scores = magnitude_score(logits, torch.zeros(3, 1, dtype=torch.uint8))
    assert scores.dtype == torch.float32
    assert scores.tolist() == pytest.approx([1, 0, math.exp(-1)])


def test_the_euclidean_score():
    logits, labels = torch.linspace(-2, 3, 12).reshape(3, 4), torch.tensor([0, 3, 1])
    distance = (logits.softmax(1) - functional.one_hot(labels, 4)).norm(dim=1)
    torch.testing.assert_close(euclidean_score(logits, labels), 1 - distance / 2**0.5)


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        ((3, 1), [0, 0, 0], "2 or more"),
        ((3, 4), [0, 1, 4], "label 4"),
        ((3, 4), [0.0, 1, 2], "class numbers"),
    ],
)
def test_bad_logits_and_labels(logits, labels, message):
    with pytest.raises(InputError, match=message):
        magnitude_score(torch.zeros(logits), torch.tensor(labels))


def test_a_second_process_reads_and_writes_the_buffer():
    scores = MISBuffer(100)
    code = "import pickle, sys; b = pickle.load(sys.stdin.buffer); print(flush=True); sys.stdin.read()\n"
    code += "b[8] = b[7] / 2"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        pickle.dump(scores, child.stdin)
        child.stdin.flush()
        child.stdout.readline()
        scores[torch.tensor([7])] = torch.tensor([0.5], dtype=torch.bfloat16)
    assert scores[[7, 8]].tolist() == [0.5, 0.25]


def test_the_buffer_leaves_nothing_behind():
    scores = MISBuffer(10)
    stored, name = pickle.dumps(scores), scores.name
    del scores
    gc.collect()
    assert name not in Path("/proc/self/maps").read_text()
    assert not any(name in os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
    with pytest.raises(InputError, match="no longer exists"):
        pickle.loads(stored)


def test_copies_have_their_own_slots():
    scores = MISBuffer(4, copies=2)
    scores[[3, 1, 3]] = [0.25, 0.5, 1]
    assert scores.scores[3].tolist() == [0.25, 1]


@pytest.mark.parametrize(
    ("indices", "values", "message"),
    [
        ([0, 1], [0.5, np.nan], "finite"),
        ([0, 1], [0.5, np.inf], "finite"),
        ([0, 1], [0.5, 9], "0 to 1"),
        ([0, 4], [0.5, 0.5], "sample 4"),
        ([0, -1], [0.5, 0.5], "sample -1"),
        ([0, 1], [0.5], "2 indices"),
    ],
)
def test_a_refused_write_changes_nothing(indices, values, message):
    scores = MISBuffer(4)
    with pytest.raises(InputError, match=message):
        scores[indices] = values
    assert np.isnan(scores.scores).all()
