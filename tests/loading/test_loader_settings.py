"""The papers' variants as settings of DualLoader, the validation loader, and wrong settings."""

import numpy as np
import pytest
import torch
from ffcv.fields import BytesField, IntField, RGBImageField
from ffcv.writer import DatasetWriter
from loading.loops import RAW, looks, network, order, pictures, pixels
from PIL import Image
from torchvision import transforms

from sra_ffcv import DualLoader, InputError, MISBuffer, Policy, ValidationLoader, apply_operators, write_beton
from sra_ffcv.policy.operators import OPERATORS
from sra_ffcv.policy.score import euclidean_score

STILL = {"padding": 0, "flip": False, **RAW}


def stored(beton, indices):
    return np.stack([beton.image(index) for index in indices])


def brightness(magnitude):
    """A policy whose magnitude can be read from its pixels."""
    return Policy(1, magnitude, ["Brightness"], signs=False)


def brightened(images, magnitudes):
    operators = np.full((len(images), 1), OPERATORS.index("Brightness"))
    return apply_operators(images, operators, np.broadcast_to(magnitudes, len(images))[:, None])


def scored_images(model):
    seen = []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(pixels(inputs[0])))
    return seen


def test_small_images_get_a_padded_crop_and_a_flip(tiles):
    (batch, _), found = looks(DualLoader(tiles, network(), 100, explore=None, **RAW)), []
    for image, original in zip(pixels(batch.images), stored(tiles, batch.indices), strict=True):
        padded = np.pad(original, ((4, 4), (4, 4), (0, 0)))
        places = np.ndindex(9, 9, 2)
        found.append(
            next(
                (y, x, f)
                for y, x, f in places
                if (padded[y : y + 16, x : x + 16][:, :: 1 - 2 * f] == image).all()
            )
        )
    assert [len(set(axis)) for axis in zip(*found, strict=True)] == [9, 9, 2]


def test_cutout_comes_last_and_is_hidden_from_scoring(tiles):
    model = network()
    scored = scored_images(model)
    invert = Policy(1, MISBuffer(200), ["Invert"])
    batches = looks(DualLoader(tiles, model, 100, cutout=6, explore=invert, refine=invert, **STILL))
    for batch, seen in zip(batches, scored, strict=True):
        assert np.array_equal(seen, stored(tiles, batch.indices))
        changed = (pixels(batch.images) != 255 - seen).any(axis=3)
        assert not pixels(batch.images)[changed].any()
        assert (changed.sum((1, 2)).min() >= 9) and changed.sum((1, 2)).max() == 36


@pytest.mark.parametrize("copies", [2, 8], ids=["tied", "batch augment"])
def test_each_copy_has_its_own_crop_and_score(photos, copies):
    model, buffer = network(), MISBuffer(64, copies)
    scored = scored_images(model)
    loader = DualLoader(photos, model, 8, 24, update_size=16, copies=copies, refine=brightness(buffer), **RAW)
    batches = looks(loader)
    assert np.bincount(order(batches)).tolist() == [copies] * 64
    assert {batch.share for batch in batches} == {0.5}
    for batch, crops in zip([batch for batch in batches if batch.phase == "refine"], scored, strict=True):
        assert (batch.indices.reshape(copies, 8) == batch.indices[:8]).all()
        assert batch.labels.tolist() == photos.labels[batch.indices].tolist()
        assert len({crop.tobytes() for crop in crops}) == len(set(batch.scores)) == 8 * copies
        assert np.array_equal(buffer.scores[batch.indices[:8]].T.ravel(), batch.scores)
        assert np.array_equal(pixels(batch.images), brightened(crops, batch.scores))


def test_each_copy_has_its_own_operators(tiles):
    for batch in looks(DualLoader(tiles, network(), 100, copies=2, **STILL)):
        first, second = batch.images.chunk(2)
        assert (first != second).flatten(1).any(1).float().mean() > 0.9


@pytest.mark.parametrize(
    ("explore", "refine", "scored"),
    [
        ("uniform", "score", [False, True]),
        ("uniform", "uniform", [False, False]),
        ("score", "score", [True, True]),
        (None, "score", [False, True]),
        (Policy(2, 0.3), Policy(2, 0.3), [False, False]),
    ],
    ids=["sra", "explore only", "refine only", "plain exploration", "randaugment"],
)
def test_only_phases_that_read_scores_run_the_model(tiles, explore, refine, scored):
    model = network()
    passes = scored_images(model)
    batches = looks(DualLoader(tiles, model, 100, explore=explore, refine=refine, **STILL))
    assert [batch.scores is not None for batch in batches] == scored
    assert len(passes) == sum(scored)
    assert np.array_equal(pixels(batches[0].images), stored(tiles, batches[0].indices)) == (explore is None)


def test_another_score_sets_the_magnitudes(tiles):
    model = network()
    _, batch = looks(
        DualLoader(tiles, model, 100, refine=brightness(MISBuffer(200)), score=euclidean_score, **STILL)
    )
    crops = stored(tiles, batch.indices)
    logits = model(torch.from_numpy(crops).permute(0, 3, 1, 2) / 255)
    np.testing.assert_allclose(batch.scores, euclidean_score(logits, batch.labels), atol=1e-5)
    assert np.array_equal(pixels(batch.images), brightened(crops, batch.scores))


def test_a_schedule_gets_the_epochs_done_at_each_update(tiles):
    def rising(epochs):
        return brightness(epochs / 2)

    loader = DualLoader(tiles, network(), 50, explore=rising, refine=rising, **STILL)
    for number, batch in enumerate(looks(loader) + looks(loader)):
        assert np.array_equal(pixels(batch.images), brightened(stored(tiles, batch.indices), number / 8))


def test_only_the_given_indices_are_used_in_any_form(tiles):
    orders = [
        order(looks(DualLoader(tiles, network(), 2, indices=indices))).tolist()
        for indices in ([9, 150, 3, 77, 4], torch.tensor([3, 4, 9, 77, 150]), np.uint8([150, 77, 9, 4, 3]))
    ]
    assert sorted(orders[0]) == [3, 4, 9, 77, 150]
    assert orders[0] == orders[1] == orders[2]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_validation_gives_torchvisions_crops_in_order(photos, compiled, interpolation):
    loader = ValidationLoader(photos.path, "cpu", 24, 56, interpolation=interpolation)
    images, labels = zip(*loader, strict=True)
    assert [len(batch) for batch in images] == [24, 24, 16] and len(loader) == 3
    assert torch.cat(labels).tolist() == photos.labels.tolist()
    transform = transforms.Compose(
        [
            transforms.Resize(64, transforms.InterpolationMode(interpolation)),
            transforms.CenterCrop(56),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    expected = torch.stack([transform(Image.fromarray(photos.image(index))) for index in range(64)])
    torch.testing.assert_close(torch.cat(images), expected)


def test_validation_leaves_small_images_whole(tiles):
    ((images, _),) = ValidationLoader(tiles, **RAW)
    assert np.array_equal(pixels(images), stored(tiles, range(200)))


def test_a_resolution_above_the_stored_size_is_refused(tmp_path):
    write_beton(tmp_path / "a.beton", pictures(2, lambda _: (200, 200)), max_side=100, progress=False)
    with pytest.raises(InputError, match=r"shrunk to 100 px.*--max-side"):
        DualLoader(tmp_path / "a.beton", network())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": "absent.beton"}, "does not exist"),
        ({"data": [1, 2]}, "path of a beton"),
        ({"model": len}, "torch.nn.Module"),
        ({"batch_size": 0}, "batch_size"),
        ({"resolution": 22.4}, "resolution"),
        ({"seed": -1}, "seed"),
        ({"update_size": 0}, "update_size"),
        ({"indices": [200]}, "outside the beton's 200"),
        ({"indices": [-1]}, "outside"),
        ({"indices": [1, 1]}, "more than once"),
        ({"indices": []}, "one or more"),
        ({"indices": [True, False]}, "sample numbers"),
        ({"order": "sorted"}, "unknown order"),
        ({"crop": "centre"}, "unknown crop"),
        ({"crop": "resized", "scale": (2, 1)}, "scale"),
        ({"scale": (0.5, 1)}, 'crop="resized"'),
        ({"mean": (124, 116, 104)}, "fractions of 255"),
        ({"std": (1, 1)}, "three numbers"),
        ({"explore": 0.3}, "explore must be"),
        ({"refine": Policy(2, MISBuffer(10))}, r"needs a MISBuffer\(200"),
        ({"depth": -1}, "depth"),
        ({"epsilon": float("nan")}, "epsilon"),
        ({"score": "euclidean"}, "score must be a function"),
        ({"autocast": True}, "autocast"),
        ({"copies": 0}, "copies"),
        ({"threads": 0}, "threads"),
    ],
)
def test_a_wrong_setting_is_named_when_the_loader_is_built(tiles, settings, cause):
    with pytest.raises(InputError, match=cause):
        DualLoader(**{"data": tiles, "model": network(), **settings})


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        (lambda z, _: z[:, 0] + 9, "from 0 to 1"),
        (lambda z, _: z.softmax(1), "shape"),
        (lambda z, _: 0.5, "shape"),
    ],
)
def test_wrong_scores_are_refused(tiles, score, cause):
    with pytest.raises(InputError, match=cause):
        looks(DualLoader(tiles, network(), score=score))


@pytest.mark.parametrize("workers", [1, 3])
def test_a_stock_beton_with_other_fields_gives_the_same_batches(tiles, tmp_path, compiled, workers):
    fields = {"note": BytesField(), "picture": RGBImageField(write_mode="raw"), "target": IntField()}
    samples = [(np.zeros(3, np.uint8), image, label) for image, label in pictures(200)]
    writer = DatasetWriter(str(tmp_path / "stock.beton"), fields, num_workers=workers)
    writer.from_indexed_dataset(samples, chunksize=7)
    stock, ours = (list(DualLoader(data, network(), 50)) for data in (tmp_path / "stock.beton", tiles))
    torch.testing.assert_close(stock, ours, rtol=0, atol=0)
