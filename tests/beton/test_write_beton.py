import ffcv
import numpy as np
import pytest
import torch
from beton.builders import Conversion, encoded, photo, picture, pictures, save
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
from ffcv.pipeline.compiler import Compiler
from ffcv.reader import Reader
from ffcv.writer import DatasetWriter
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.datasets import ImageFolder

from sra_ffcv import write_beton
from sra_ffcv.beton import container
from sra_ffcv.beton.reader import Beton
from sra_ffcv.beton.selection import storage_order
from sra_ffcv.errors import InputError

IMAGE = picture(0)


def written(folder, dataset, **settings):
    return Beton(write_beton(folder / "a.beton", dataset, progress=False, **settings).path)


def test_every_form_of_sample(tmp_path):
    path = save(tmp_path, {"1.png": encoded(IMAGE)}) / "1.png"
    tensor = torch.tensor(IMAGE)
    images = [IMAGE, IMAGE.transpose(2, 0, 1), tensor, tensor.permute(2, 0, 1), Image.fromarray(IMAGE)]
    images += [encoded(IMAGE), path, str(path), Image.open(path), np.dstack([IMAGE, IMAGE[..., 0] | 255])]
    labels = [1, np.uint8(1), torch.tensor(1), "b", np.array(1)] * 2
    dataset = [*zip(images, labels, strict=True), {"image": IMAGE, "label": 1}, (IMAGE[..., 0], 0)]
    beton = written(tmp_path, dataset, classes=["a", "b"])
    assert beton.labels.tolist() == [1] * 11 + [0]
    assert all(np.array_equal(beton.image(index), IMAGE) for index in range(11))
    assert np.array_equal(beton.image(-1), IMAGE[..., [0, 0, 0]])


def test_a_data_set_may_reuse_its_buffer(tmp_path):
    class Reusing:
        buffer = IMAGE.copy()

        def __len__(self):
            return 200

        def __getitem__(self, index):
            self.buffer[:] = index
            return self.buffer, index

    beton = written(tmp_path, Reusing(), workers=3, shuffle=True)
    assert sorted(beton.labels) == list(range(200)) != beton.labels.tolist()
    assert all((beton.image(at) == label).all() for at, label in enumerate(beton.labels))
    assert beton.names() == [str(label) for label in beton.labels]


@pytest.mark.parametrize("transform", [None, lambda image: image.resize((5, 4))])
def test_torchvisions_image_folder(tmp_path, transform):
    dataset = ImageFolder(save(tmp_path / "source", pictures("b/1.jpg", "a/1.png", "a/2.jpg")), transform)
    beton = written(tmp_path, dataset, threadsafe=True)
    assert (beton.classes, beton.labels.tolist()) == (["a", "b"], [0, 0, 1])
    assert all(np.array_equal(beton.image(at), image) for at, (image, _) in enumerate(dataset))


@pytest.mark.parametrize(
    ("dataset", "settings", "message"),
    [
        ([], {}, "empty"),
        ("a/folder", {}, "sra-ffcv convert"),
        (iter([]), {}, "needs __len__"),
        ([IMAGE], {}, "sample 0 must be a pair"),
        ([(IMAGE, 0), (IMAGE / 255, 0)], {}, r"sample 1 .* not float64 of shape \(12, 16, 3\)"),
        ([(IMAGE[..., :2], 0)], {}, "1, 3 or 4 channels"),
        ([(IMAGE[:0], 0)], {}, "16x0 is outside"),
        ([(IMAGE, 0.5)], {}, "label of sample 0 must be a whole number"),
        ([(IMAGE, -1)], {}, "label -1, outside"),
        ([(IMAGE, 2)], {"classes": ["a", "b"]}, "label 2, outside the classes 0 to 1"),
        ([(IMAGE, "a")], {"classes": ["a", "a"]}, "a name in classes, not 'a'"),
        ([(IMAGE, 0), ("absent.png", 0)], {}, "(?s)skip_unreadable=True.*absent.png"),
        ([(b"text", 0)], {"skip_unreadable": True}, "no image for a.beton can be read"),
        ([(IMAGE, 0)], {"quality": 101}, "quality"),
        ([(IMAGE, 0)], {"storage": "png"}, "auto, jpeg, original, raw"),
        ([(IMAGE, 0)], {"workers": 0}, "workers"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, dataset, settings, message):
    with pytest.raises(InputError, match=message):
        written(tmp_path, dataset, **settings)
    assert not list(tmp_path.iterdir())


def test_swapped_arguments_are_named(tmp_path):
    with pytest.raises(InputError, match=r"write_beton\(path, dataset\)"):
        write_beton([(IMAGE, 0)], tmp_path / "a.beton")


def test_an_error_in_the_data_set_reaches_the_caller(tmp_path):
    with pytest.raises(KeyError) as raised:
        written(tmp_path, {0: (IMAGE, 0), 2: (IMAGE, 0)}, threadsafe=True)
    assert raised.value.__notes__ == ["while reading sample 1 of the data set"]


def write_stock(path, dataset, mode):
    image = RGBImageField(write_mode=mode, max_resolution=500, jpeg_quality=90)
    DatasetWriter(str(path), {"image": image, "label": IntField()}, num_workers=1).from_indexed_dataset(
        dataset
    )
    return Beton(path)


def test_the_file_is_what_ffcvs_writer_makes(tmp_path):
    dataset = [(photo(seed, 300 + 90 * seed, 400), seed) for seed in range(3)]
    ours, stock = written(tmp_path, dataset, storage="raw"), write_stock(tmp_path / "b.beton", dataset, "raw")
    for key in ("version", "num_fields", "page_size", "num_samples"):
        assert ours.reader.header[key] == stock.reader.header[key]
    assert ours.reader.field_names == stock.reader.field_names
    assert ours.reader.metadata_type == stock.reader.metadata_type
    # FFCV leaves its first page empty. Apart from that shift, every record and every byte is the same.
    shift = stock.images["data_ptr"][0] - ours.images["data_ptr"][0]
    rows, allocations = ours.reader.metadata.copy(), ours.reader.alloc_table.copy()
    rows["f0"]["data_ptr"] += shift
    allocations["ptr"] += shift
    assert (rows.tolist(), allocations.tolist()) == (
        stock.reader.metadata.tolist(),
        stock.reader.alloc_table.tolist(),
    )
    assert all(ours.stored_bytes(at) == stock.stored_bytes(at) for at in range(3))


@pytest.mark.parametrize("os_cache", [True, False])
def test_stock_ffcv_reads_every_sample(tmp_path, monkeypatch, os_cache):
    monkeypatch.setattr(container, "PAGE_SIZE", 4096)
    monkeypatch.setattr(Compiler, "is_enabled", False)
    images = [photo(seed, 48, 48) for seed in range(40)]
    dataset = [(encoded(image, "JPEG" if at < 30 else "PNG"), at) for at, image in enumerate(images)]
    beton = written(tmp_path, dataset, storage="original")
    assert Reader(str(beton.path)).page_size == 8192, "the raw samples at the end outgrew the page"
    pipelines = {"image": [SimpleRGBImageDecoder()], "label": [IntDecoder()]}
    loader = ffcv.Loader(str(beton.path), 8, num_workers=1, os_cache=os_cache, pipelines=pipelines)
    seen = {int(label[0]): image.copy() for batch in loader for image, label in zip(*batch, strict=True)}
    assert all(np.abs(seen[at] - beton.image(at).astype(int)).mean() < 2 for at in range(40))


def test_real_training_betons_are_within_six_percent_of_stock(tmp_path, real_data):
    dataset = ImageFolder(real_data / "imagenet-250")
    ours, stock = written(tmp_path, dataset), write_stock(tmp_path / "b.beton", dataset, "jpg")
    assert ours.sizes.sum() <= 1.06 * stock.sizes.sum()
    assert ours.path.stat().st_size <= 1.06 * stock.path.stat().st_size


@given(st.lists(st.integers(-1, 5), min_size=1).filter(lambda x: max(x) >= 0), st.none() | st.integers(1, 4))
def test_the_order_holds_each_chosen_sample_once(labels, per_class):
    order = storage_order(np.array(labels), per_class, seed=0).tolist()
    kept = [labels[at] for at in set(order)]
    assert len(kept) == len(order)
    for label in set(labels):
        assert kept.count(label) == (label >= 0) * min(labels.count(label), per_class or len(labels))


@pytest.mark.parametrize(
    "labels",
    [np.arange(20_000) // 200, np.arange(20_000) % 50 + np.arange(20_000) // 10_000 * 50],
    ids=["by class", "in two halves"],
)
def test_every_page_of_a_grouped_source_mixes_classes(labels):
    first, again, other = (storage_order(labels, None, seed) for seed in (0, 0, 1))
    assert min(len(set(page)) for page in labels[first].reshape(-1, 160)) > 65
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_mixed_source_keeps_its_order():
    labels = np.random.default_rng(5).integers(0, 10, 20_000)
    assert storage_order(labels, None, 0).tolist() == list(range(20_000))


def test_subsets(tmp_path):
    files = pictures(
        *(f"train/{name}/{at}.png" for name in "abc" for at in range(4)), "val/c/1.png", "val/c/2.png"
    )
    done = Conversion(tmp_path, files, classes=["c", "a"], per_class=1)
    assert done.classes == ["a", "c"]
    assert (sorted(done.betons["train"].labels), list(done.betons["val"].labels)) == ([0, 1], [1, 1])
    assert "Left out the val split" in Conversion(tmp_path, classes=["a", "b"], overwrite=True).notes
    with pytest.raises(InputError, match=r"there is no class d\. The classes are a, b, c"):
        Conversion(tmp_path, classes=["a", "d"], overwrite=True)
