"""Our operations inside FFCV's own Loader, compiled as users run it."""

import numpy as np
import pytest
import torch
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import CenterCropRGBImageDecoder, IntDecoder, SimpleRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline import PipelineSpec
from ffcv.writer import DatasetWriter

from sra_ffcv import (
    Augment,
    Cutout,
    InputError,
    MISBuffer,
    PadCrop,
    RandAugment,
    SingleOperator,
    TrivialAugment,
    timm_policy,
)

pytestmark = pytest.mark.timeout(120)
ALL = np.arange(100)


def loader_of(path, *operations, decoder=None, **options):
    image = [decoder or SimpleRGBImageDecoder(), *operations]
    options = {"batch_size": 16, "num_workers": 1, "drop_last": False, **options}
    return Loader(path, pipelines={"image": image, "label": [IntDecoder()]}, **options)


def epoch_of(loader):
    """Each field of a whole epoch. FFCV reuses its buffers, so batches are copied as they come."""
    batches = [[np.asarray(field).copy() for field in batch] for batch in loader]
    return [np.concatenate(field).squeeze() for field in zip(*batches, strict=True)]


@pytest.mark.parametrize("order", list(OrderOption))
def test_each_epoch_draws_afresh_in_any_order(numbered, pictures, order):
    augment = RandAugment(2, "uniform", seed=1)
    loader = loader_of(numbered, augment, order=order, num_workers=2)
    for epoch in range(2):
        images, samples = epoch_of(loader)
        assert sorted(samples) == list(ALL)
        assert np.array_equal(images, augment.apply(pictures[samples], samples, epoch))
    assert not np.array_equal(images, augment.apply(pictures[samples], samples, 0))


def test_every_kind_of_operation_between_stock_ones(numbered, pictures):
    ours = [
        PadCrop(),
        TrivialAugment(),
        SingleOperator("Rotate", (0.2, 0.8), chance=0.5),
        Augment(timm_policy("rand-m9-mstd0.5-inc1")),
        Cutout(8),
    ]
    flips = [transforms.RandomHorizontalFlip(1.0) for _ in range(2)]
    loader = loader_of(numbered, flips[0], *ours, flips[1], transforms.ToTensor(), transforms.ToTorchImage())
    expected = pictures[:, :, ::-1]
    for operation in ours:
        expected = operation.apply(expected, ALL, 0)
    assert np.array_equal(epoch_of(loader)[0], expected[:, :, ::-1].transpose(0, 3, 1, 2))


def test_a_small_mis_buffer_is_live(numbered, pictures):
    scores = MISBuffer(100)
    loader = loader_of(numbered, RandAugment(1, scores, operators=["Solarize"]))
    for inverted in ALL % 2 == 0, ALL % 3 == 0:
        scores[ALL] = inverted.astype(float)
        assert np.array_equal(
            epoch_of(loader)[0], np.where(inverted[:, None, None, None], ~pictures, pictures)
        )


def test_breaks_set_epoch_and_a_changed_magnitude(numbered, pictures):
    augment = RandAugment(seed=0)
    loader = loader_of(numbered, augment, recompile=True)
    next(iter(loader))
    assert np.array_equal(epoch_of(loader)[0], augment.apply(pictures, ALL, 1))
    augment.set_epoch(70)
    augment.magnitude = 0.9
    assert np.array_equal(epoch_of(loader)[0], RandAugment(2, 0.9, seed=0).apply(pictures, ALL, 70))


def test_indices_that_repeat_get_new_draws(numbered, pictures):
    augment, indices = RandAugment(3, "uniform"), [7, 3, 7, 7, 99, 3, 7]
    images, _ = epoch_of(loader_of(numbered, augment, indices=indices, batch_size=3))
    assert np.array_equal(images, augment.apply(pictures[indices], indices, 0))


def test_a_resolution_changed_between_epochs(numbered):
    decoder, augment = CenterCropRGBImageDecoder((8, 8), 1.0), RandAugment()
    plain = CenterCropRGBImageDecoder((8, 8), 1.0)
    loaders = loader_of(numbered, augment, decoder=decoder), loader_of(numbered, decoder=plain)
    for epoch, size in enumerate([(8, 8), (20, 17)]):
        decoder.output_size = plain.output_size = size
        augmented, crops = (epoch_of(loader)[0] for loader in loaders)
        assert augmented.shape[1:3] == size
        assert np.array_equal(augmented, augment.apply(crops, ALL, epoch))


def test_two_fields_two_views_and_two_loaders_at_once(pictures, tmp_path):
    path, fields = (
        str(tmp_path / "pairs.beton"),
        {"a": RGBImageField(), "b": RGBImageField(), "n": IntField()},
    )
    DatasetWriter(path, fields, num_workers=1).from_indexed_dataset(
        [(x, ~x, n) for n, x in enumerate(pictures)]
    )
    operations = [[RandAugment() for _ in range(3)] for _ in range(2)]
    loaders = [
        Loader(
            path,
            batch_size=32,
            num_workers=1,
            drop_last=False,
            pipelines={
                "a": [SimpleRGBImageDecoder(), first],
                "b": [SimpleRGBImageDecoder(), second],
                "view": PipelineSpec("a", SimpleRGBImageDecoder(), [third]),
            },
        )
        for first, second, third in operations
    ]
    for batches in zip(*loaders, strict=True):
        for (first, second, third), (a, b, samples, view) in zip(operations, batches, strict=True):
            samples = samples.numpy().ravel()
            assert np.array_equal(a, first.apply(pictures[samples], samples, 0))
            assert np.array_equal(b, second.apply(~pictures[samples], samples, 0))
            assert np.array_equal(view, third.apply(pictures[samples], samples, 0))
            assert not np.array_equal(a, view)


def test_a_distributed_rank_gets_the_pixels_that_one_process_would(numbered, pictures):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        augment = RandAugment(seed=4)
        images, samples = epoch_of(
            loader_of(numbered, augment, distributed=True, order=OrderOption.RANDOM, seed=0)
        )
    finally:
        torch.distributed.destroy_process_group()
    assert len(samples) == 50
    assert np.array_equal(images, augment.apply(pictures, ALL, 0)[samples])


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ([transforms.ToTensor()], "before ToTensor"),
        ([transforms.ToTensor(), transforms.Convert(torch.float32)], "before ToTensor"),
        ([transforms.NormalizeImage(np.zeros(3), np.ones(3), np.float32)], "before any normalisation"),
    ],
)
def test_a_misplaced_operation_is_refused_when_the_loader_is_built(numbered, before, message):
    with pytest.raises(InputError, match=message):
        loader_of(numbered, *before, RandAugment())


def test_a_short_mis_buffer_and_the_label_pipeline_are_refused(numbered):
    with pytest.raises(InputError, match="99 samples"):
        loader_of(numbered, RandAugment(2, MISBuffer(99)))
    with pytest.raises(InputError, match="uint8 images"):
        Loader(numbered, 4, num_workers=1, pipelines={"label": [IntDecoder(), RandAugment()]})


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_error_in_the_pipeline_thread_reaches_the_loop(numbered):
    augment = RandAugment()
    batches = iter(loader_of(numbered, augment, batch_size=2))
    next(batches)
    augment.magnitude = MISBuffer(1)
    for _ in range(2):
        with pytest.raises(InputError, match="outside a MISBuffer of 1 samples"):
            list(batches)


def test_one_instance_in_two_loaders(numbered, pictures):
    augment = RandAugment(2, "uniform")
    first, second = loader_of(numbered, augment), loader_of(numbered, augment)
    assert np.array_equal(epoch_of(first)[0], augment.apply(pictures, ALL, 0))
    assert np.array_equal(epoch_of(second)[0], augment.apply(pictures, ALL, 1))
