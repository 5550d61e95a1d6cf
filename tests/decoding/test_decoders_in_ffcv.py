"""Both decoders in a stock `ffcv.Loader`, on betons that stock FFCV wrote."""

import tracemalloc

import ffcv
import numpy as np
import pytest
import torch
from decoding.samples import Sample, scene
from ffcv.fields import BytesField, IntField, RGBImageField
from ffcv.transforms import ToTensor
from ffcv.writer import DatasetWriter
from torchvision import transforms

from sra_ffcv import CenterCropDecoder, RandomResizedCropDecoder, write_beton
from sra_ffcv.beton.reader import Beton
from sra_ffcv.errors import DamagedSampleError, InputError

COUNT = 23
VARIED = [scene(30 + 7 * at % 61, 25 + 11 * at % 83, at) for at in range(COUNT)]
CONSTANT = [scene(32, 32, at) for at in range(COUNT)]


def write_stock(path, images, mode):
    fields = {"image": RGBImageField(write_mode=mode, smart_threshold=10_000), "label": IntField()}
    samples = [(image, at) for at, image in enumerate(images)]
    DatasetWriter(str(path), fields, num_workers=1).from_indexed_dataset(samples, chunksize=5)
    return path


def stored(path):
    beton = Beton(path)
    return [
        Sample(beton.stored_bytes(at), *row[["mode", "height", "width"]].item())
        for at, row in enumerate(beton.images)
    ]


def loader(path, decoder, **settings):
    settings = {"batch_size": 10, "num_workers": 2, "drop_last": False, **settings}
    pipelines = {"image": [decoder, ToTensor()], "label": None, **settings.pop("pipelines", {})}
    return ffcv.Loader(str(path), pipelines=pipelines, **settings)


def epoch(batches):
    return np.concatenate([images.numpy().copy() for (images,) in batches])


def validation(samples, size, resize):
    transform = transforms.Compose([transforms.Resize(resize), transforms.CenterCrop(size)])
    return np.stack([transform(sample.pillow()) for sample in samples])


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    path = write_stock(tmp_path_factory.mktemp("mixed") / "mixed.beton", VARIED, "smart")
    assert {sample.mode for sample in stored(path)} == {0, 1}
    return path


@pytest.mark.parametrize("mode", ["raw", "jpg"])
def test_images_of_one_size_come_out_as_they_are(tmp_path, mode):
    path = write_stock(tmp_path / "a.beton", CONSTANT, mode)
    expected = np.stack([sample.pillow() for sample in stored(path)])
    np.testing.assert_array_equal(epoch(loader(path, CenterCropDecoder(32, 32))), expected)


@pytest.mark.parametrize("os_cache", [True, False])
def test_centre_crops_of_mixed_storage_and_sizes(mixed, os_cache):
    batches = loader(mixed, CenterCropDecoder(28), os_cache=os_cache)
    np.testing.assert_array_equal(epoch(batches), validation(stored(mixed), 28, 32))


def test_beside_an_empty_field_that_shares_the_images_address(tmp_path):
    fields = {"empty": BytesField(), "image": RGBImageField(), "label": IntField()}
    samples = [(np.zeros(0, np.uint8), image, 0) for image in CONSTANT]
    DatasetWriter(str(tmp_path / "a.beton"), fields, num_workers=1).from_indexed_dataset(samples)
    batches = loader(tmp_path / "a.beton", CenterCropDecoder(32, 32), pipelines={"empty": None})
    np.testing.assert_array_equal(epoch(batches), CONSTANT)


def test_random_crops_are_torchvisions_for_the_drawn_boxes(mixed):
    decoder = RandomResizedCropDecoder((24, 40), flip=True, seed=3)
    crops, samples = epoch(loader(mixed, decoder)), stored(mixed)
    windows = decoder.windows(Beton(mixed).images, (24, 40), 0, np.arange(COUNT))
    assert 0 < windows[:, 1, 5].sum() < COUNT
    for crop, sample, (rows, columns) in zip(crops, samples, windows.tolist(), strict=True):
        box, bicubic = (rows[0], columns[0], rows[1], columns[1]), transforms.InterpolationMode.BICUBIC
        expected = np.array(transforms.functional.resized_crop(sample.pillow(), *box, (24, 40), bicubic), int)
        assert np.abs(expected[:, :: -1 if columns[5] else 1] - crop).max() <= 2


def test_pixels_depend_on_seed_and_epoch_alone(mixed):
    runs = []
    for threads, batch_size, seed in (1, 23, 0), (2, 5, 0), (7, 10, 0), (1, 23, 1):
        decoder = RandomResizedCropDecoder(24, flip=True, seed=seed, threads=threads)
        batches = loader(mixed, decoder, batch_size=batch_size)
        runs.append(np.stack([epoch(batches), epoch(batches)]))
    np.testing.assert_array_equal(runs[0], runs[1])
    np.testing.assert_array_equal(runs[0], runs[2])
    for other in runs[0][1], runs[3][0], runs[3][1]:
        assert (runs[0][0] != other).any(axis=(1, 2, 3)).all()
    decoder.set_epoch(1)
    np.testing.assert_array_equal(epoch(batches), runs[3][1])


def test_the_size_can_change_between_epochs(mixed):
    decoder = CenterCropDecoder(14)
    batches = loader(mixed, decoder)
    assert epoch(batches).shape == (COUNT, 14, 14, 3)
    decoder.output_size = 28
    np.testing.assert_array_equal(epoch(batches), validation(stored(mixed), 28, 32))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # Its SystemExit.
@pytest.mark.parametrize("damage", ["bytes", "address", "size"])
def test_damage_is_raised_in_the_consumer(mixed, tmp_path, damage):
    beton, content = Beton(mixed), mixed.read_bytes()
    sample = max(np.flatnonzero(beton.images["mode"] == 0))
    record = beton.images[[sample]].copy()
    old = beton.stored_bytes(sample) if damage == "bytes" else record.tobytes()
    record["data_ptr" if damage == "address" else "width"] += 1 << (40 if damage == "address" else 0)
    new = old[:700].ljust(len(old), b"\0") if damage == "bytes" else record.tobytes()
    assert content.count(old) == 1
    (tmp_path / "a.beton").write_bytes(content.replace(old, new))
    with pytest.raises(DamagedSampleError, match=f"sample {sample} of"):
        epoch(loader(tmp_path / "a.beton", RandomResizedCropDecoder(24)))


def test_one_huge_image_adds_little_memory(tmp_path):
    huge = np.tile(scene(80, 120).repeat(5, 0).repeat(5, 1), (10, 10, 1))
    path = tmp_path / "huge.beton"
    write_beton(path, [(huge, 0), (CONSTANT[1], 1)], storage="jpeg", max_side=None, progress=False)
    assert stored(path)[0][2:] == (4000, 6000)
    decoder = RandomResizedCropDecoder(32, scale=(0.95, 1), ratio=(1.5, 1.5))
    batches = loader(path, decoder, batch_size=256, indices=[0, 0] + [1] * 254)
    tracemalloc.start()
    try:
        assert len(epoch(batches)) == 256
        assert 70e6 < tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_torchvisions_spellings_of_arguments():
    decoder = RandomResizedCropDecoder(
        [24, np.int64(32)], interpolation=transforms.InterpolationMode.BILINEAR
    )
    assert (decoder.output_size, decoder.interpolation) == ((24, 32), "bilinear")
    assert RandomResizedCropDecoder(torch.Size([8, 9])).output_size == (8, 9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RandomResizedCropDecoder(0), "size must be a whole number"),
        (lambda: RandomResizedCropDecoder(22.4), "size must be a whole number"),
        (lambda: RandomResizedCropDecoder((3, 224, 224)), r"one side or \(height, width\)"),
        (lambda: RandomResizedCropDecoder(70_000), "at most 65,535"),
        (lambda: RandomResizedCropDecoder(224, scale=0.08), "scale must be two numbers"),
        (lambda: RandomResizedCropDecoder(224, scale=(1, 0.08)), "low <= high"),
        (lambda: RandomResizedCropDecoder(224, scale=(8, 100)), "share of the image's area"),
        (lambda: RandomResizedCropDecoder(224, ratio=(0, 1)), "ratio must lie above 0"),
        (lambda: RandomResizedCropDecoder(224, flip=0.5), "True or False"),
        (lambda: RandomResizedCropDecoder(224, interpolation="area"), "bicubic, bilinear"),
        (lambda: RandomResizedCropDecoder(224, threads=0), "threads"),
        (lambda: CenterCropDecoder((224, 224), 224 / 256), "pass resize=256"),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises(InputError, match=message):
        make()
