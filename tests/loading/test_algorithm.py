"""DualLoader against Algorithm 1 of the paper, written plainly: one image at a time, and nothing ahead."""

import copy
import math

import ffcv
import numpy as np
import pytest
import torch
from loading.loops import CLASSES, RAW, looks, network, order, pixels, sgd, steps, weights
from torch.nn import functional

from sra_ffcv import (
    DualLoader,
    Policy,
    RandAugment,
    RandomResizedCropDecoder,
    apply_operators,
    magnitude_score,
)
from sra_ffcv.policy.draws import sample_keys

SEED, SIDE, EPOCHS = 3, 24, 2
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], dtype=torch.float64)


def stock_epochs(beton, *operations):
    """Every sample in each epoch, as a stock FFCV loader makes it."""
    pipeline = [RandomResizedCropDecoder(SIDE, flip=True, seed=SEED), *operations]
    loader = ffcv.Loader(str(beton.path), len(beton), 1, pipelines={"image": pipeline, "label": None})
    return [np.concatenate([images.copy() for (images,) in loader]) for _ in range(EPOCHS)]


@pytest.fixture(scope="module")
def crops(photos):
    return stock_epochs(photos)


def normalised(images):
    return ((torch.from_numpy(np.stack(images)).double() / 255 - MEAN) / STD).permute(0, 3, 1, 2)


def augmented(image, sample, epoch, score):
    operators, magnitudes = Policy(2, "uniform").draw(sample_keys(SEED, "RandAugment", epoch, [sample]))
    if score is not None:
        magnitudes = np.sign(magnitudes) * float(score)
    return apply_operators(image[None], operators, magnitudes)[0]


def algorithm_1(model, crops, all_labels, size, pieces, stale=False):
    """Yields each batch's samples, scores and images. With `stale`, scores miss the exploration update."""
    optimizer = sgd(model, momentum=0.9)

    def score(scorer, samples, epoch):
        with torch.no_grad():
            logits = scorer(normalised(crops[epoch][samples]))
        labels = all_labels[samples]
        scores = magnitude_score(logits, labels)
        cosine = functional.cosine_similarity(logits.softmax(1), functional.one_hot(labels, CLASSES).double())
        torch.testing.assert_close(scores, (cosine ** (2 / math.log(CLASSES))).float())
        return scores.numpy()

    def update(parts, scores, epoch):
        for samples, own in zip(parts, scores, strict=True):
            magnitudes = [None] * len(samples) if own is None else own
            images = [
                augmented(crops[epoch][i], i, epoch, m) for i, m in zip(samples, magnitudes, strict=True)
            ]
            (functional.cross_entropy(model(normalised(images)), all_labels[samples]) / pieces).backward()
            yield samples, own, normalised(images)
        optimizer.step()
        optimizer.zero_grad()

    for epoch in range(EPOCHS):
        permutation = sample_keys(SEED, "order", epoch, np.arange(len(all_labels))).argsort()
        for explore, refine in permutation.reshape(-1, 2, pieces, size):
            before = copy.deepcopy(model)
            yield from update(explore, [None] * pieces, epoch)
            scores = [score(before if stale else model, samples, epoch) for samples in refine]
            yield from update(refine, scores, epoch)


def compare(photos, crops, pieces, threads=None, stale=False):
    # In float64, rounding cannot move a score across a threshold of Solarize or Posterize.
    model, reference = network().double(), network().double()
    expected = list(algorithm_1(reference, crops, torch.tensor(photos.labels), 8, pieces, stale))
    optimizer = sgd(model, momentum=0.9)
    with DualLoader(photos.path, model, 8, SIDE, SEED, update_size=8 * pieces, threads=threads) as loader:
        batches = [batch for _ in range(EPOCHS) for batch in steps(loader, model, optimizer=optimizer)]
    assert len(batches) == 16
    for batch, (samples, scores, images) in zip(batches, expected, strict=True):
        assert batch.indices.tolist() == samples.tolist()
        assert batch.labels.tolist() == photos.labels[samples].tolist()
        assert batch.phase == ("explore" if scores is None else "refine")
        if scores is not None:
            np.testing.assert_allclose(batch.scores, scores, atol=1e-6, err_msg="the scores differ")
        torch.testing.assert_close(batch.images, images)
    torch.testing.assert_close(weights(model), weights(reference))  # With BatchNorm's running statistics.


@pytest.mark.parametrize(("pieces", "threads"), [(1, None), (1, 1), (2, 7), (4, 2)])
def test_batches_scores_and_weights_are_those_of_algorithm_1(photos, crops, compiled, pieces, threads):
    compare(photos, crops, pieces, threads)


def test_the_comparison_fails_if_scores_are_one_update_stale(photos, crops):
    with pytest.raises(AssertionError, match="the scores differ"):
        compare(photos, crops, 1, stale=True)


def test_both_phases_give_the_pixels_of_the_same_operations_in_a_stock_loader(photos):
    loader = DualLoader(photos, network(), 8, SIDE, SEED, **RAW)
    batches = looks(loader)
    # A sample that has no score gets exploration's magnitudes.
    expected = stock_epochs(photos, RandAugment(2, loader.mis_buffer, seed=SEED))[0]
    assert np.array_equal(
        np.concatenate([pixels(batch.images) for batch in batches]), expected[order(batches)]
    )
    assert np.isnan(loader.mis_buffer[order(batches[::2])]).all()
    assert loader.mis_buffer[order(batches[1::2])].tolist() == [s for b in batches[1::2] for s in b.scores]


def test_batches_are_normalised_channels_last_and_the_callers_to_keep(photos):
    batches = looks(DualLoader(photos, network(), 8, SIDE))
    raw = [pixels(images) for images, _ in DualLoader(photos, network(), 8, SIDE, **RAW)]
    for batch, expected in zip(batches[::2], raw[::2], strict=True):
        assert batch.images.is_contiguous(memory_format=torch.channels_last)
        assert batch.labels.dtype == torch.int64
        torch.testing.assert_close(batch.images, normalised(expected).float())
