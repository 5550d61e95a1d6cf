"""CIFAR, SVHN and Food-101, each against torchvision's reader."""

import io
import json
import pickle

import numpy as np
import pytest
import scipy.io
from beton.builders import Conversion, pairs, picture, pictures, save, tarred, within, without
from torchvision import datasets

from sra_ffcv import write_beton
from sra_ffcv.beton.reader import Beton
from sra_ffcv.errors import InputError


@pytest.fixture(autouse=True)
def without_checksums(monkeypatch):
    for module in (datasets.cifar, datasets.svhn):
        monkeypatch.setattr(module, "check_integrity", lambda *arguments: True)


class Python2Pickler(pickle._Pickler):
    """Writes text and bytes alike as Python 2's `str`, as CIFAR's files have them."""

    def save(self, value, save_persistent_id=True):
        if not isinstance(value, str | bytes):
            return super().save(value)
        data = value.encode() if isinstance(value, str) else value
        self.write(pickle.BINSTRING + len(data).to_bytes(4, "little") + data)


def python2(content):
    file = io.BytesIO()
    Python2Pickler(file, protocol=2).dump(content)
    return file.getvalue()


def cifar(kind, dump=python2):
    def batch(seed):
        labels = np.random.default_rng(seed).permutation(3).tolist()
        named = {"labels": labels} if kind == 10 else {"fine_labels": labels, "coarse_labels": [0, 0, 1]}
        return dump({"data": picture(seed, 3, 1024).reshape(3, 3072), "batch_label": "a batch", **named})

    names = ["truck", "bird", "frog"]
    if kind == 10:
        files = {f"data_batch_{at}": batch(at) for at in range(1, 6)} | {"test_batch": batch(9)}
        return within("cifar-10-batches-py", files | {"batches.meta": dump({"label_names": names})})
    meta = dump({"fine_label_names": names, "coarse_label_names": ["a", "b"]})
    return within("cifar-100-python", {"train": batch(1), "test": batch(2), "meta": meta, "file.txt~": ""})


@pytest.mark.parametrize("kind", [10, 100])
@pytest.mark.parametrize("form", ["packed", "unpacked", "both", "saved by Python 3"])
def test_cifar(tmp_path, kind, form):
    files = cifar(kind, pickle.dumps if "Python 3" in form else python2)
    packed = {f"cifar-{kind}-python.tar.gz": tarred(files, "gz")}
    done = Conversion(tmp_path, {"packed": packed, "both": packed | files}.get(form, files))
    root = save(tmp_path / "torchvision", files)
    for split in ("train", "val"):
        theirs = getattr(datasets, f"CIFAR{kind}")(root, train=split == "train")
        assert (done.pairs(split), done.classes) == (pairs(theirs), theirs.classes)


def test_a_pickle_cannot_run_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(InputError, match=r"it would run _?io\.open"):
        Conversion(tmp_path, cifar(10) | {"cifar-10-batches-py/test_batch": pickle.dumps(Touches())})
    assert not (tmp_path / "touched").exists()


def svhn():
    files = {}
    for seed, part in enumerate(("train", "test", "extra")):
        file = io.BytesIO()
        images = picture(seed, 4 * 32, 32).reshape(4, 32, 32, 3).transpose(1, 2, 3, 0)
        scipy.io.savemat(file, {"X": images, "y": np.roll(np.uint8([[10], [1], [9], [1]]), seed)})
        files[f"{part}_32x32.mat"] = file.getvalue()
    return files


def test_svhn(tmp_path):
    core = Conversion(tmp_path, svhn())
    train, test, extra = (list(datasets.SVHN(core.source, split)) for split in ("train", "test", "extra"))
    assert (core.pairs("train"), core.pairs("val")) == (pairs(train), pairs(test))
    assert core.classes == list("0123456789")
    assert "--with-extra" in core.notes
    assert Conversion(tmp_path, with_extra=True, overwrite=True).pairs("train") == pairs(train + extra)


def food101():
    dishes = ["cheesecake", "cheese_plate", "apple_pie"]
    files = pictures(*(f"images/{dish}/{number}.jpg" for dish in dishes for number in (1, 2, 3)))
    for split, numbers in {"train": (1, 3), "test": (2,)}.items():
        listed = {dish: [f"{dish}/{number}" for number in numbers] for dish in dishes}
        files[f"meta/{split}.json"] = json.dumps(listed)
        files[f"meta/{split}.txt"] = "".join(f"{entry}\n" for each in listed.values() for entry in each)
    return within(
        "food-101", files | {"meta/classes.txt": "\n".join(dishes), "license_agreement.txt": "terms"}
    )


@pytest.mark.parametrize("packed", [False, True])
def test_food101(tmp_path, packed):
    done = Conversion(tmp_path, {"food-101.tar.gz": tarred(food101(), "gz")} if packed else food101())
    root = save(tmp_path / "torchvision", food101())
    for split, theirs in {"train": datasets.Food101(root), "val": datasets.Food101(root, "test")}.items():
        assert (done.pairs(split), done.classes) == (pairs(theirs), theirs.classes)
    assert done.betons["train"].sidecar["storage"]["exif_rotation"] is False


def test_write_beton_takes_torchvisions_data_sets(tmp_path):
    root = save(tmp_path, food101() | cifar(10))
    for dataset in (datasets.Food101(root), datasets.CIFAR10(root)):
        beton = Beton(write_beton(root / "a.beton", dataset, overwrite=True, workers=3, progress=False).path)
        assert beton.classes == dataset.classes
        for index, (image, label) in enumerate(dataset):
            assert (beton.image(index).tobytes(), beton.labels[index]) == (image.tobytes(), label)


REFUSED = {
    "cifar batch": (without(cifar(10), "batch_3"), "", "data_batch_3 is missing"),
    "cifar names": (without(cifar(10), "meta"), "", "batches.meta is missing"),
    "cifar cut": (cifar(100) | {"cifar-100-python/test": python2({"a": "b"})[:-4]}, "", "test is truncated"),
    "both cifars": (cifar(10) | cifar(100), "", "several CIFAR data sets"),
    "svhn cut": (
        svhn() | {"test_32x32.mat": svhn()["test_32x32.mat"][:999]},
        "",
        "test_32x32.mat is truncated",
    ),
    "food images": (food101(), "food-101/images", "training and test images together"),
    "food list": (without(food101(), "meta/test"), "", "meta/test.json is missing"),
    "food image": (without(food101(), "cheesecake/2"), "", "(?s)lacks 1 image.*cheesecake/2.jpg"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_incomplete_downloads_are_refused(tmp_path, case):
    files, source, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        Conversion(tmp_path, files, source)
