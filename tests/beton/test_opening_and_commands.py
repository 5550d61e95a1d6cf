"""Damaged betons, stock betons, and the commands `convert` and `inspect`."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from beton.builders import Conversion, encoded, photo, picture, pictures, save
from ffcv.fields import BytesField, FloatField, IntField, RGBImageField
from ffcv.writer import DatasetWriter
from hypothesis import given, settings
from hypothesis import strategies as st

from sra_ffcv.beton.describe import describe
from sra_ffcv.beton.reader import Beton
from sra_ffcv.cli import main
from sra_ffcv.errors import InputError

FILES = pictures("train/a/1.png", "train/b/1.png", "val/b/1.png") | {
    "train/b/2.png": encoded(photo(0, 120, 600))
}


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return Conversion(tmp_path_factory.mktemp("pristine"), FILES).out


@pytest.fixture
def path(tmp_path, pristine):
    return shutil.copytree(pristine, tmp_path / "data") / "train.beton"


def stock(path, fields, rows):
    DatasetWriter(str(path), fields, num_workers=2).from_indexed_dataset(rows, chunksize=1)
    return path


def inspected(capsys, *arguments):
    main(["inspect", *map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


DAMAGE = {
    "does not exist": lambda path: path.unlink(),
    "truncated: its tables": lambda path: os.truncate(path, path.stat().st_size - 1),
    "only 0 bytes": lambda path: os.truncate(path, 0),
    "unfinished": lambda path: overwrite(path, 16, bytes(8)),
    "not a beton": lambda path: path.write_bytes(encoded(picture(0))),
    "label 7, outside the classes 0 to 1": lambda path: overwrite(path, 24 + 2 * 1041 + 16, b"\x07"),
    "sidecar of another conversion": lambda path: shutil.copy(
        path.with_name("val.json"), path.with_suffix(".json")
    ),
    "train.json is damaged": lambda path: os.truncate(path.with_suffix(".json"), 40),
    "format version 2": lambda path: overwrite(path.with_suffix(".json"), 34, b"2"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named_on_opening(path, message):
    DAMAGE[message](path)
    with pytest.raises(InputError, match=message):
        Beton(path)


@settings(max_examples=200)
@given(
    part=st.sampled_from(["header", "rows", "images", "allocations"]),
    at=st.integers(0),
    flip=st.integers(1, 255),
)
def test_no_changed_byte_passes_the_check_and_alters_a_sample(tmp_path_factory, pristine, part, at, flip):
    good, data = Beton(pristine / "train.beton"), bytearray((pristine / "train.beton").read_bytes())
    start, end = {"header": (0, 42), "rows": (2106, 2178), "images": (2178, -72), "allocations": (-72, None)}[
        part
    ]
    places = range(len(data))[start:end]
    data[places[at % len(places)]] ^= flip
    path = save(tmp_path_factory.getbasetemp(), {"changed.beton": bytes(data)}) / "changed.beton"
    try:
        check = describe(path, check=True, workers=1, progress=False)["check"]
    except InputError:
        return
    if check and check["ok"]:
        changed = Beton(path)
        assert changed.labels.tolist() == good.labels.tolist()
        assert all(np.array_equal(changed.image(index), good.image(index)) for index in range(3))


def test_the_sidecar_is_plain_json_that_may_be_reformatted_or_absent(path):
    content = json.loads(path.with_suffix(".json").read_text())
    assert (content["format"], content["version"], content["classes"]) == ("sra-ffcv", 1, ["a", "b"])
    path.with_suffix(".json").write_text(json.dumps(content | {"added": "later"}, indent=2, sort_keys=True))
    assert Beton(path).names() == content["names"]
    path.with_suffix(".json").unlink()
    beton = Beton(path)
    assert (beton.classes, beton.names(), beton.num_classes, beton.max_side) == (None, None, 2, 500)


def test_inspect_describes_a_folder(path, capsys):
    train, val = inspected(capsys, path.parent, "--check")
    assert (train["samples"], train["class_counts"]) == (3, {"a": 1, "b": 2})
    assert (val["samples"], val["class_counts"]) == (1, {"a": 0, "b": 1})
    assert train["images"]["width"] == {"min": 16, "median": 16, "max": 500}
    assert (train["images"]["jpeg"], train["images"]["raw"], train["images"]["shrunk_to"]) == (1, 2, 500)
    assert train["check"] == {"ok": True, "checksum_matches": True, "damaged": []}


def test_the_check_names_a_damaged_sample(path, capsys):
    beton = Beton(path)
    sample = beton.names().index("train/b/2.png")
    overwrite(path, int(beton.images["data_ptr"][sample]) + 900, b"\xff\xd9")
    with pytest.raises(SystemExit, match="found damage"):
        main(["inspect", str(path), "--check"])
    assert f"sample {sample} (train/b/2.png): " in capsys.readouterr().out


def test_stock_betons_of_any_fields(tmp_path, path, capsys):
    fields = {"y": IntField(), "extra": BytesField(), "x": RGBImageField("smart", smart_threshold=999)}
    rows = [(at % 2, np.zeros(at, np.uint8), photo(at, 10 * at + 1, 20)) for at in range(4)]
    facts = inspected(capsys, stock(path, fields, rows).rename(tmp_path / "mixed.beton"), "--check")
    assert (facts["class_counts"], facts["images"]["jpeg"]) == ({"0": 2, "1": 2}, 2)
    assert facts["check"] == {"ok": True, "checksum_matches": None, "damaged": []}
    assert np.array_equal(Beton(tmp_path / "mixed.beton").image(1), rows[1][2])

    shutil.copy(tmp_path / "mixed.beton", path)
    with pytest.raises(SystemExit, match="sidecar of another conversion"):
        inspected(capsys, path)

    facts = inspected(
        capsys, stock(tmp_path / "numbers.beton", {"value": FloatField()}, [(0.5,)] * 3), "--check"
    )
    assert (facts["samples"], facts["fields"], facts["images"]) == (3, {"value": "FloatField"}, None)


def test_convert_shows_progress_and_a_summary(tmp_path, capsys):
    source = save(tmp_path / "source", FILES | pictures("train/\x1b[2J/1.png", "train/c/1.png"))
    (tmp_path / "keep.txt").write_bytes("a\r\n\r\nb \r\n\x1b[2J".encode("utf-8-sig"))
    main(
        [
            "convert",
            str(source),
            str(tmp_path / "out"),
            "--classes",
            str(tmp_path / "keep.txt"),
            "--max-side=0",
        ]
    )
    shown = capsys.readouterr()
    assert "train.beton: 100%" in shown.err
    assert "3 classes (\\x1b[2J, a, b)" in shown.out
    assert "(1 JPEG, 3 raw)" in shown.out
    assert Beton(tmp_path / "out/train.beton").images["width"].max() == 600


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert absent new/out", "absent does not exist"),
        ("convert source file", "file is a file"),
        ("convert source new/out --layout coco", "unknown layout 'coco'"),
        ("convert source new/out --layout cifar", "does not have the layout cifar"),
        ("convert source new/out --per-class 0", "per_class must be"),
        ("convert source new/out --with-extra", "is for SVHN"),
        ("convert source new/out --label-column kind", "--label-column is for"),
        ("convert source/train/a new/out", "have no labels"),
        ("inspect source", "there is no beton at source"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(save(tmp_path, {f"source/{name}": data for name, data in FILES.items()} | {"file": ""}))
    with pytest.raises(SystemExit, match=f"^sra-ffcv: error: [^\n]*{message}[^\n]*$"):
        main(arguments.split())
    assert not (tmp_path / "new").exists()


def test_converting_loads_neither_torch_nor_ffcv(tmp_path):
    script = (
        "import sys, sra_ffcv.cli as cli; cli.main(); assert not {'torch', 'ffcv', 'numba'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, "convert", save(tmp_path, FILES), tmp_path], check=True)
    assert len(Beton(tmp_path / "train.beton")) == 3
