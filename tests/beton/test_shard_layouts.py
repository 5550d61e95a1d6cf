"""Hugging Face parquet and WebDataset."""

import json

import numpy as np
import pyarrow.parquet
import pytest
from beton.builders import (
    Conversion,
    decoded,
    encoded,
    pairs,
    parquet,
    picture,
    tarred,
    within,
    without,
    zipped,
)

from sra_ffcv.errors import InputError

IMAGES = [encoded(picture(seed), ("PNG", "JPEG", "WEBP")[seed % 3]) for seed in range(24)]
GROUPED = [0] * 8 + [1] * 8 + [2] * 4 + [2, 0, 1, 1]
CLASSES = ["zebra", "ant", "mole"]
PARTS = {"train-0": slice(0, 7), "train-1": slice(7, 14), "train-2": slice(14, 20), "val": slice(20, 24)}


def expected(part):
    return pairs(zip(map(decoded, IMAGES[part]), GROUPED[part], strict=True))


def hub(classes=CLASSES, **columns):
    names = [*(f"train-0000{at}-of-00003" for at in range(3)), "validation-00000-of-00001"]
    return {
        f"data/{name}.parquet": parquet(IMAGES[part], GROUPED[part], classes, **columns)
        for name, part in zip(names, PARTS.values(), strict=True)
    }


def shard(part, label=lambda key, label: {f"{key}.cls": f"{label}\n"}):
    files = {}
    for key in range(part.start, part.stop):
        files |= {f"a/{key}.{('png', 'jpg', 'webp')[key % 3]}": IMAGES[key]} | label(f"a/{key}", GROUPED[key])
    return tarred(files)


def webdataset(names=("set-train-0000", "set-train-0001", "set-train-0002", "set-validation-00"), **settings):
    return {f"{name}.tar": shard(part, **settings) for name, part in zip(names, PARTS.values(), strict=True)}


def info(train):
    return {
        "_info.json": json.dumps(
            {"splits": {"train": {"num_samples": train}, "validation": {"num_samples": 4}}}
        )
    }


SOURCES = {
    "hub": hub() | {"README.md": "# Card", ".gitattributes": ""},
    "hub without names": hub(None),
    "cifar-100's columns": hub(image="img", label="fine_label"),
    "hub in a zip": {"a.zip": zipped(hub())},
    "hub with hashes": {name.replace(".parquet", "-9f3a11.parquet"): data for name, data in hub().items()},
    "hub's own conversion": {
        f"default/{name}.parquet": data
        for name, data in zip(
            ("train/0000", "train/0001", "train/0002", "test/0000"), hub().values(), strict=True
        )
    },
    "webdataset": webdataset() | info(20),
    "webdataset in folders": webdataset(("train/00000", "train/00001", "train/00002", "val/00000")),
    "webdataset with json": webdataset(
        label=lambda key, label: {f"{key}.json": json.dumps({"label": label})}
    ),
    "webdataset in a tar": {"a.tar": tarred(within("wds", webdataset()))},
}


@pytest.mark.parametrize("case", SOURCES)
def test_shards_give_their_pairs(tmp_path, case):
    done = Conversion(tmp_path, SOURCES[case])
    assert done.pairs("train") == expected(slice(0, 20))
    assert done.pairs("val") == expected(PARTS["val"])
    assert done.classes == (["0", "1", "2"] if "webdataset" in case or "without" in case else CLASSES)
    assert (np.diff(done.betons["train"].labels) < 0).sum() > 2, "it was grouped by class"
    assert len(list(done.out.iterdir())) == 4


def test_an_unlabelled_test_split_is_left_out(tmp_path):
    done = Conversion(
        tmp_path, hub() | {"data/test-00000-of-00001.parquet": parquet(IMAGES[:2], [-1, -1], CLASSES)}
    )
    assert done.betons.keys() == {"train", "val"}
    assert "Left out 2 images of the test split" in done.notes


def test_another_label_column_and_repeated_names(tmp_path):
    files = {
        "train_2017.parquet": parquet(IMAGES[:3], [0, 1, 2], ["crane", "crane", "eel"], kind=list("bab"))
    }
    assert Conversion(tmp_path, files).classes == ["crane (0)", "crane (1)", "eel"]
    done = Conversion(tmp_path, label_column="kind", overwrite=True)
    assert done.pairs("train") == pairs(zip(map(decoded, IMAGES[:3]), [1, 0, 1], strict=True))


def test_subsets_of_a_streamed_source_keep_their_pairs(tmp_path):
    done = Conversion(tmp_path, hub(), classes=["mole", "zebra"], per_class=3)
    assert done.classes == ["zebra", "mole"]
    original = [(pixels, 2 * label) for pixels, label in done.pairs("train")]
    assert len(set(original)) == 6
    assert set(original) < set(expected(slice(0, 20)))


ONE = "train.parquet"
REFUSED = {
    "first shard": (without(hub(), "00000-of-00003"), "only 2 of its 3 shards: number 0"),
    "last shard": (without(hub(), "00002-of"), "only 2 of its 3 shards: number 2"),
    "two configurations": (within("a", hub()) | within("b", hub()), "in each of a/data, b/data"),
    "lfs pointer": ({ONE: "version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
    "cut parquet": ({ONE: parquet(IMAGES[:2], [0, 1])[:-50]}, "train.parquet is truncated"),
    "unclear label": ({ONE: parquet(IMAGES[:2], [0, 1], label="age")}, "--label-column"),
    "label outside": ({ONE: parquet(IMAGES[:2], [0, 3], CLASSES)}, "row 1 .* has label 3"),
    "no labels": ({ONE: parquet(IMAGES[:2], [-1, -1], CLASSES)}, "no image .* has a label"),
    "other classes": (hub() | without(hub(CLASSES[::-1]), "train"), "has other classes"),
    "first tar": (without(webdataset(), "train-0000"), "number 0 is the first missing"),
    "middle tar": (without(webdataset(), "train-0001"), "number 1 is the first missing"),
    "last tar": (without(webdataset(), "train-0002") | info(20), "hold 14 samples, but _info.json lists 20"),
    "unlabelled tars": (webdataset([f"shard-0{at}" for at in range(4)], label=lambda *_: {}), "has no label"),
    "label without image": (
        {"a.tar": tarred({"1.jpg": IMAGES[1], "1.cls": "0", "2.cls": "1"})},
        "lacks 1 image",
    ),
    "one key twice": (
        {"a.tar": tarred([("1.jpg", IMAGES[1]), ("1.cls", "0"), ("1.jpg", IMAGES[4]), ("1.cls", "1")])},
        "Give each its own key",
    ),
    "both kinds": (hub() | {"1.jpg": IMAGES[1], "1.cls": "0"}, "several data sets: parquet, webdataset"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_incomplete_shards_are_refused(tmp_path, case):
    files, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        Conversion(tmp_path, files)


def test_all_of_cifar10_is_unchanged(tmp_path, real_data):
    done = Conversion(tmp_path, source=real_data / "cifar10-parquet", workers=2)
    for split, prefix, count in (("train", "train", 50_000), ("val", "test", 10_000)):
        rows = pyarrow.parquet.read_table(
            list(real_data.glob(f"cifar10-parquet/data/{prefix}-*"))
        ).to_pylist()
        assert len(rows) == count
        assert done.pairs(split) == pairs((decoded(row["img"]["bytes"]), row["label"]) for row in rows)
