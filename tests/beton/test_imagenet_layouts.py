import io
import json

import numpy as np
import pytest
import scipy.io
import timm.data
from beton.builders import Conversion, decoded, pairs, parquet, pictures, save, tarred, within, zipped
from torchvision.datasets import ImageNet, imagenet

from sra_ffcv.errors import InputError

# In the devkit's order, which is not the labels'.
WNIDS = ["n02119789", "n01751748", "n03126707", "n02012849"]
TRAIN = pictures(*(f"{wnid}/{wnid}_{number}.JPEG" for wnid in WNIDS for number in (10, 7)))
ANSWERS = [2, 1, 4, 3, 2, 1]
VAL = pictures(*(f"ILSVRC2012_val_{number:08d}.JPEG" for number in range(1, 7)), start=50)
VAL_CLASS = {name: WNIDS[answer - 1] for name, answer in zip(VAL, ANSWERS, strict=True)}
SORTED_VAL = {f"{VAL_CLASS[name]}/{name}": data for name, data in VAL.items()}


def devkit():
    columns = ["ILSVRC2012_ID", "WNID", "words", "gloss", "num_children", "children", "height", "images"]
    rows = [(at, wnid, "crane, bird", "a gloss", 0, [], 0, 2) for at, wnid in enumerate(WNIDS, 1)]
    rows.append((1001, "n00001740", "entity", "the root", 4, [1, 2, 3, 4], 1, 0))
    meta = io.BytesIO()
    scipy.io.savemat(meta, {"synsets": np.array(rows, [(name, object) for name in columns]).reshape(-1, 1)})
    truth = "".join(f"{answer}\n" for answer in ANSWERS)
    files = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": truth}
    return tarred(within("ILSVRC2012_devkit_t12/data", files), "gz")


def train_tar(wnids=WNIDS):
    inner = {wnid: {name[10:]: data for name, data in TRAIN.items() if name[:9] == wnid} for wnid in wnids}
    return tarred({f"{wnid}.tar": tarred(files) for wnid, files in inner.items()})


DEVKIT = {"ILSVRC2012_devkit_t12.tar.gz": devkit()}
IMAGE_TARS = {
    "ILSVRC2012_img_train.tar": train_tar(),
    "ILSVRC2012_img_val.tar": tarred(list(VAL.items())[::-1]),
}
TARS = IMAGE_TARS | DEVKIT
TEST = pictures("test/ILSVRC2012_test_00000001.JPEG")


def kaggle(val=VAL):
    rows = [f"{name[:-5]},{wnid} 1 2 3 4 {wnid} 5 6 7 8 \n" for name, wnid in VAL_CLASS.items()]
    return {
        **within("ILSVRC/Data/CLS-LOC", within("train", TRAIN) | within("val", val) | TEST),
        "ILSVRC/Annotations/CLS-LOC/val/ILSVRC2012_val_00000001.xml": "<annotation/>",
        "ILSVRC/ImageSets/CLS-LOC/train_cls.txt": "".join(
            f"{n[:-5]} {at}\n" for at, n in enumerate(TRAIN, 1)
        ),
        "LOC_val_solution.csv": "ImageId,PredictionString\n" + "".join(rows[::-1]),
        "LOC_sample_submission.csv": "ImageId,PredictionString\nILSVRC2012_test_00000001,n02119789 1 1 9 9\n",
        "LOC_synset_mapping.txt": "".join(f"{wnid} crane\n" for wnid in sorted(WNIDS)),
    }


def numbered(files):
    return [(data, sorted(WNIDS).index(name[:9])) for name, data in files.items()]


def shard(samples):
    files = {}
    for key, (data, label) in enumerate(samples):
        files |= {f"{key}.cls": str(label), f"{key}.jpg": data, f"{key}.json": json.dumps({"label": label})}
    return tarred(files)


LAYOUTS = {
    "tars": (TARS, ""),
    "all the site's tars": (
        TARS
        | {"ILSVRC2012_img_test_v10102019.tar": tarred(TEST), "ILSVRC2012_img_train_t3.tar": train_tar()},
        "",
    ),
    "train unpacked": (TARS | within("train", TRAIN), ""),
    "flat val with devkit": (DEVKIT | within("train", TRAIN) | within("val", VAL), ""),
    "class folders": (within("train", TRAIN) | within("val", SORTED_VAL), ""),
    "torchvision's root": (TARS | within("train", TRAIN) | within("val", SORTED_VAL) | {"meta.bin": "x"}, ""),
    "kaggle": (kaggle(), ""),
    "kaggle's zip": ({"a.zip": zipped(kaggle())}, "a.zip"),
    "kaggle from within": (kaggle(), "ILSVRC/Data/CLS-LOC"),
    "kaggle, val sorted": (kaggle(SORTED_VAL), ""),
    "kaggle, val half sorted": (kaggle(dict([*list(VAL.items())[:3], *list(SORTED_VAL.items())[3:]])), ""),
    "webdataset": (
        {
            "imagenet1k-train-0000.tar": shard(numbered(TRAIN)[:5]),
            "imagenet1k-train-0001.tar": shard(numbered(TRAIN)[5:]),
            "imagenet1k-validation-00.tar": shard(numbered(SORTED_VAL)),
        },
        "",
    ),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    root = save(tmp_path_factory.mktemp("torchvision"), TARS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(imagenet, "check_integrity", lambda path, md5=None: True)
        for parse in ("devkit", "train", "val"):
            getattr(imagenet, f"parse_{parse}_archive")(root)
        return [pairs(ImageNet(root, split)) for split in ("train", "val")]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_torchvisions_pairs(tmp_path, expected, layout):
    done = Conversion(tmp_path, *LAYOUTS[layout])
    assert [done.pairs("train"), done.pairs("val")] == expected
    assert done.classes == (list("0123") if layout == "webdataset" else sorted(WNIDS))
    assert done.betons["val"].sidecar["storage"]["exif_rotation"] is False


def test_the_hubs_english_names_become_wordnet_ids(tmp_path):
    info = timm.data.ImageNetInfo()
    english = [info.index_to_description(label) for label in range(1000)]
    image = TRAIN["n02119789/n02119789_7.JPEG"]
    done = Conversion(tmp_path, {"data/train-00000-of-00001.parquet": parquet([image], [278], english)})
    assert (done.classes[278], done.classes[65]) == ("n02119789", "n01751748")
    assert done.pairs("train") == pairs([(decoded(image), 278)])


def test_the_validation_set_alone_keeps_the_standard_labels(tmp_path, expected):
    done = Conversion(tmp_path, DEVKIT | {"ILSVRC2012_img_val.tar": tarred(VAL)})
    assert list(done.betons) == ["val"]
    assert done.pairs("val") == expected[1]


def test_a_subset_may_train_on_validation_files_as_imagenette_does(tmp_path):
    moved = dict(list(SORTED_VAL.items())[:2])
    done = Conversion(
        tmp_path, within("train", TRAIN | moved) | within("val", dict(list(SORTED_VAL.items())[2:]))
    )
    assert (len(done.betons["train"]), len(done.betons["val"])) == (10, 4)


REFUSED = {
    "no devkit": (IMAGE_TARS, "has no label. Put ILSVRC2012_devkit_t12.tar.gz"),
    "train lacks a class": (
        TARS | {"ILSVRC2012_img_train.tar": train_tar(WNIDS[1:])},
        "train lacks: n02119789",
    ),
    "train cut short": (
        TARS | {"ILSVRC2012_img_train.tar": train_tar()[:25_000]},
        "img_train.tar is truncated",
    ),
    "val incomplete": (kaggle(dict(list(VAL.items())[2:])), "(?s)lacks 2 images.*00001.JPEG.*00002.JPEG"),
    "val sorted wrongly": (kaggle(within(WNIDS[0], VAL)), "is of class n01751748 by the official answers"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_incomplete_downloads_are_refused(tmp_path, case):
    files, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        Conversion(tmp_path, files)
