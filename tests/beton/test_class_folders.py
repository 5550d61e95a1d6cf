import io
import tarfile
import unicodedata
import zipfile

import pytest
from beton.builders import Conversion, pairs, pictures, save, tarred, within, zipped
from torchvision.datasets import ImageFolder

from sra_ffcv.errors import InputError

TRAIN = pictures("cat/1.jpg", "cat/2.png", "dog/1.jpg", "dog/deep/2.JPEG", "eel/1.png")
VAL = pictures("cat/1.jpg", "eel/1.png", start=10)
SPLIT = within("train", TRAIN) | within("val", VAL)
CLUTTER = {
    **pictures("train/.ipynb_checkpoints/1.png", "__MACOSX/train/cat/1.jpg", "train/cat/@eaDir/1.jpg"),
    **dict.fromkeys((".DS_Store", "train/cat/._1.jpg", "train/dog/Thumbs.db", "LICENSE.txt"), "clutter"),
    "train/notes/README.md": "not a class",
}
PACKINGS = {
    "folders": (SPLIT, ""),
    "clutter": (SPLIT | CLUTTER, ""),
    "wrapped": (within("pets/v2", SPLIT), ""),
    "other words": (within("Training", TRAIN) | within("VALID", VAL), ""),
    "test as val": (within("train", TRAIN) | within("test", VAL), ""),
    "doubled": (within("seg_train/seg_train", TRAIN) | within("seg_test/seg_test", VAL), ""),
    "tar": ({"a.tar": tarred(within("./pets", SPLIT | CLUTTER))}, "a.tar"),
    "tgz": ({"a.tgz": tarred(SPLIT, "gz")}, "a.tgz"),
    "bz2": ({"a.tar.bz2": tarred(SPLIT, "bz2")}, "a.tar.bz2"),
    "xz in a folder": ({"pets-1.0.tar.xz": tarred(SPLIT, "xz")}, ""),
    "zip": ({"a.ZIP": zipped(SPLIT | CLUTTER)}, "a.ZIP"),
    "stored zip with a year": ({"pets-2023.zip": zipped(SPLIT, zipfile.ZIP_STORED)}, ""),
    "an archive per split": ({"train.zip": zipped(within("train", TRAIN)), "val.tar": tarred(VAL)}, ""),
    "archives in an archive": (
        {"a.zip": zipped({"train.zip": zipped(TRAIN), "val.tar": tarred(VAL)})},
        "a.zip",
    ),
    "half unpacked": (within("train", TRAIN) | {"train.zip": zipped(TRAIN), "val.zip": zipped(VAL)}, ""),
    "download beside its copy": (SPLIT | {"pets.zip": zipped(SPLIT)}, ""),
    "a third folder": (within("seg_train", TRAIN) | within("seg_test", VAL) | pictures("seg_pred/1.jpg"), ""),
    "unlabelled test": (SPLIT | pictures("test/1.jpg", "test/2.jpg"), ""),
    "unlabelled test in a folder": (SPLIT | pictures("test/unknown/1.jpg"), ""),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("expected"), SPLIT)
    train, val = ImageFolder(folder / "train"), ImageFolder(folder / "val")
    # By itself, ImageFolder would give the eel the absent dog's label.
    return pairs(train), pairs((image, train.class_to_idx[val.classes[label]]) for image, label in val)


@pytest.mark.parametrize("packing", PACKINGS)
def test_every_packing_gives_torchvisions_pairs(tmp_path, expected, packing):
    done = Conversion(tmp_path, *PACKINGS[packing])
    assert done.classes == ["cat", "dog", "eel"]
    assert (done.pairs("train"), done.pairs("val")) == expected
    assert {path.name for path in done.out.iterdir()} == {
        "train.beton",
        "train.json",
        "val.beton",
        "val.json",
    }


def test_a_source_without_splits_becomes_the_training_set(tmp_path, expected):
    done = Conversion(tmp_path, TRAIN)
    assert list(done.betons) == ["train"]
    assert done.pairs("train") == expected[0]
    assert "no validation split" in done.notes


def test_a_labelled_test_split_beside_val_is_kept_apart(tmp_path):
    done = Conversion(tmp_path, SPLIT | pictures("test/dog/1.png"))
    assert done.named()["test"] == {"test/dog/1.png": "dog"}
    assert len(done.betons["val"]) == 2


def test_the_summary_names_what_was_left_out(tmp_path):
    (tmp_path / "source/train/fox").mkdir(parents=True)
    notes = Conversion(tmp_path, SPLIT | CLUTTER | pictures("test/9.jpg", "cover.png")).notes
    for part in (
        "test split, which has no labels: test/9.jpg",
        "cover.png",
        "LICENSE.txt",
        "train/fox/",
        "hidden",
    ):
        assert part in notes


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ([str(number) for number in range(12)], [str(number) for number in range(12)]),
        (["01", "03"], ["0", "01", "2", "03"]),
        (["2019", "999", "10000"], ["999", "2019", "10000"]),
        (["bus", "car", "train"], ["bus", "car", "train"]),
        (["invalid", "valid"], ["invalid", "valid"]),
        (["bullet_train", "test_tube", "zebra"], ["bullet_train", "test_tube", "zebra"]),
        (["Cat", "cat", "a b", "x.y"], ["Cat", "a b", "cat", "x.y"]),
    ],
)
def test_class_names(tmp_path, folders, classes):
    done = Conversion(tmp_path, pictures(*(f"{folder}/1.png" for folder in folders)))
    assert done.classes == classes
    assert done.named() == {"train": {f"{folder}/1.png": folder for folder in folders}}


def test_accents_from_macos_and_windows_name_one_class(tmp_path):
    def unflagged(name, encoding):
        plain = "x" * len(name.encode(encoding))
        return zipped(pictures(f"{plain}/1.png"), zipfile.ZIP_STORED).replace(
            plain.encode(), name.encode(encoding)
        )

    files = {
        "train.zip": unflagged(unicodedata.normalize("NFD", "crème brûlée"), "utf-8"),
        "val.zip": unflagged("crème brûlée", "cp437"),
    }
    assert Conversion(tmp_path, files).classes == ["crème brûlée"]


def test_images_are_known_by_content_and_links_are_followed(tmp_path):
    source = save(tmp_path / "source", pictures("cat/photo", "cat/photo.jpg_large"))
    (source / "dog").symlink_to(save(tmp_path / "elsewhere", pictures("1.png")))
    (source / "cat/loop").symlink_to(source)
    assert Conversion(tmp_path).named()["train"] == {
        "cat/photo": "cat",
        "cat/photo.jpg_large": "cat",
        "dog/1.png": "dog",
    }


def test_nothing_in_an_archive_reaches_outside(tmp_path):
    outside = save(tmp_path / "outside", pictures("private.png"))
    file = io.BytesIO(tarred(TRAIN | pictures("../../escaped.png")))
    with tarfile.open(fileobj=file, mode="a") as archive:
        for name, target in {"cat/out.png": str(outside / "private.png"), "cat/same.png": "2.png"}.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    done = Conversion(tmp_path, {"a.tar": file.getvalue()}, "a.tar", skip_unreadable=True)
    assert done.named()["train"].keys() == {*TRAIN, "cat/same.png"}
    assert not list(tmp_path.parent.rglob("escaped.png"))


def deflate64(files):
    data = bytearray(zipped(files))
    data[data.index(b"PK\x01\x02") + 10] = 9
    return bytes(data)


REFUSED = {
    "flat folder": (pictures("1.jpg", "2.jpg"), "have no labels"),
    "flat folder one down": (pictures("images/1.jpg", "images/2.jpg"), "in no class folder"),
    "flat train": (pictures("train/1.jpg", "test/2.jpg"), "train/ has 1 image in no class folder"),
    "flat val": (within("train", TRAIN) | pictures("val/1.jpg"), "val/ has 1 image in no class folder"),
    "val partly sorted": (SPLIT | pictures("val/3.jpg"), "val/ has 1 image in no class folder"),
    "class only in val": (SPLIT | pictures("val/fox/1.jpg"), "val has 1 class that train lacks: fox"),
    "two val folders": (SPLIT | within("validation", VAL), "two folders could be the val split"),
    "split or class": (within("train", TRAIN) | within("more", VAL), "could be a split or a class"),
    "unknown split": (within("train_set", TRAIN) | within("dev", VAL), "could be a split or a class"),
    "flat test beside classes": (TRAIN | pictures("test/1.jpg"), "test could be a split or a class"),
    "splits inside classes": (
        pictures("cat/train/1.jpg", "cat/test/1.jpg", "dog/train/1.jpg"),
        "splits inside",
    ),
    "two data sets": (within("a", SPLIT) | within("b", SPLIT), "splits inside"),
    "one number twice": (pictures("1/a.png", "01/a.png"), "the same number"),
    "no images": ({"notes.md": "text"}, "holds no images.*notes.md"),
    "tar cut in a file": ({"a.tar": tarred(TRAIN)[:1700]}, "a.tar is truncated"),
    "tar cut between files": ({"a.tar": tarred({"a/1.png": bytes(512), "b/1.png": "x"})[:1024]}, "truncated"),
    "cut tgz": ({"a.tgz": tarred(TRAIN, "gz")[:-200]}, "a.tgz is truncated"),
    "garbled bz2": ({"a.tar.bz2": tarred(TRAIN, "bz2")[:99] + bytes(999)}, "a.tar.bz2 is truncated"),
    "cut zip": ({"a.zip": zipped(TRAIN)[:-30]}, "a.zip is truncated"),
    "web page": ({"a.tar.gz": "<html>Please sign in</html>"}, "a.tar.gz is truncated"),
    "deflate64": ({"a.zip": deflate64(TRAIN)}, "Deflate64. Unpack it"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_ambiguous_and_incomplete_sources_are_refused(tmp_path, case):
    files, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        Conversion(tmp_path, files)
    assert not (tmp_path / "out").exists()
