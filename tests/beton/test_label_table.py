import csv
import io
import unicodedata

import pytest
from beton.builders import Conversion, decoded, pairs, pictures, save, within, zipped
from hypothesis import given, settings
from hypothesis import strategies as st

from sra_ffcv.errors import InputError

LABELS = {"001.jpg": "cat", "002.png": "crème brûlée", "003.jpg": "sea lion, young", "café.jpg": "cat"}
IMAGES = within("images", pictures(*LABELS))
EXPECTED = {"train": within("images", LABELS)}
SPELLINGS = {
    "plain": str,
    "no suffix": lambda name: name[:-4],
    "as a number": lambda name: name[:-4].lstrip("0"),
    "upper case": str.upper,
    "with its folder": "./images/{}".format,
    "from Windows": "C:\\data\\images\\{}".format,
    "from macOS": lambda name: unicodedata.normalize("NFD", name),
    "padded": " {} ".format,
}


@settings(max_examples=100)
@given(
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.sampled_from([None, ("file", "label"), ("Image ID", "CLASS"), ("Fichier", "Espèce")]),
    title=st.sampled_from([[], [["Our labels"]], [["Labels of 2024, checked", "", ""], []]]),
    footer=st.sampled_from([[], [[], ["Total", "4"]], [["# end"]]]),
    spelling=st.sampled_from(list(SPELLINGS)),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    swapped=st.booleans(),
    blanks=st.booleans(),
)
def test_one_result_however_it_was_saved(
    tmp_path_factory, delimiter, encoding, newline, header, title, footer, spelling, quoting, swapped, blanks
):
    rows = [header] * bool(header) + [(SPELLINGS[spelling](name), label) for name, label in LABELS.items()]
    rows = [row[::-1] if swapped else row for row in rows]
    if blanks:
        rows = [each for row in rows for each in ([*row, ""], [], ["", "", ""])]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows(title + rows + ([] if swapped else footer))
    table = unicodedata.normalize("NFC", text.getvalue()) if encoding == "cp1252" else text.getvalue()
    done = Conversion(tmp_path_factory.mktemp("table"), IMAGES | {"labels.csv": table.encode(encoding)})
    assert done.named() == EXPECTED


FLAT = pictures("1.png", "2.png", "3.png")
SHARED = within("train", FLAT) | within("test", pictures("1.png", "2.png", start=7))
SHARED_LABELS = {
    "train": {"train/1.png": "a", "train/2.png": "b", "train/3.png": "a"},
    "val": {"test/1.png": "b", "test/2.png": "a"},
}
ABA = {"train": {"1.png": "a", "2.png": "b", "3.png": "a"}}
HELD_OUT = {"train": {"1.png": "a", "2.png": "b"}, "val": {"3.png": "a"}}
CASES = {
    "split column": (FLAT | {"a.csv": "id,label,split\n1,a,Train\n2,b,train\n3,a,valid"}, HELD_OUT),
    "a table per split": (FLAT | {"train.txt": "1.png a\n2.png b\n", "val.txt": "3.png a\n"}, HELD_OUT),
    "pandas": (
        FLAT | {"a.csv": ",path,label\n0,1.png,1.0\n1,2.png,0.0\n2,3.png,1.0\n"},
        {"train": {"1.png": "1", "2.png": "0", "3.png": "1"}},
    ),
    "more columns": (FLAT | {"a.tsv": "age\tclass\timage\tdataset\n3\ta\t1\tx\n1\tb\t2\ty\n2\ta\t3\tx"}, ABA),
    "prose beside it": (
        FLAT | {"a.csv": "1,a\n2,b\n3,a", "README.txt": "These 3 images have 2 classes"},
        ABA,
    ),
    "same names in two splits": (
        SHARED | {"trainLabels.csv": "id,label\n1,a\n2,b\n3,a", "testLabels.csv": "id,label\n1,b\n2,a"},
        SHARED_LABELS,
    ),
    "a table in each split": (
        SHARED
        | {
            "train/metadata.csv": "file_name,label\n1.png,a\n2.png,b\n3.png,a",
            "test/metadata.csv": "file_name,label\n1.png,b\n2.png,a",
        },
        SHARED_LABELS,
    ),
    "kaggle": (
        {
            "train.zip": zipped(within("train", FLAT)),
            "test.zip": zipped(pictures("1.png", start=7)),
            "labels.csv": "id,breed\n1,a\n2,b\n3,a",
            "sample_submission.csv": "id,breed\n1,b",
        },
        {"train": SHARED_LABELS["train"]},
    ),
    "class folders with captions": (
        pictures("a/1.png", "b/2.png") | {"captions.csv": "file,text\n1.png,x\n2.png,y"},
        {"train": {"a/1.png": "a", "b/2.png": "b"}},
    ),
    "class folders partly listed": (
        pictures("a/1.png", "b/2.png") | {"a.csv": "file,label\n1.png,a"},
        {"train": {"a/1.png": "a", "b/2.png": "b"}},
    ),
    "train in folders, val in a table": (
        pictures("train/a/1.png", "train/b/2.png", "val/3.png") | {"val.csv": "file,label\n3.png,b"},
        {"train": {"train/a/1.png": "a", "train/b/2.png": "b"}, "val": {"val/3.png": "b"}},
    ),
    "val in folders, train in a table": (
        pictures("train/1.png", "train/2.png", "val/b/3.png") | {"train.csv": "file,label\n1.png,a\n2.png,b"},
        {"train": {"train/1.png": "a", "train/2.png": "b"}, "val": {"val/b/3.png": "b"}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_tables_as_people_arrange_them(tmp_path, case):
    files, expected = CASES[case]
    assert Conversion(tmp_path, files).named() == expected


def test_the_table_may_be_the_source_and_its_column_chosen(tmp_path):
    save(
        tmp_path / "source",
        FLAT | {"a.csv": "file,size,colour\n1.png,s,red\n3.png,s,blue", "b.csv": "1.png,x"},
    )
    done = Conversion(tmp_path, source="a.csv", label_column="Colour")
    assert done.pairs("train") == pairs([(decoded(FLAT["1.png"]), 1), (decoded(FLAT["3.png"]), 0)])
    assert "Left out 1 image without a label: 2.png" in done.notes


REFUSED = {
    "file,size,colour\n1.png,s,red": "Choose among file, size, colour with --label-column",
    "file,label\n1.png,a\n2.png,": "no label for 2.png",
    "file,label\n1.png,a\n1.png,b": "line 3 of a.csv lists 1.png in train as b",
    "file,label,split\n1.png,a,train\n1.png,a,val": "already in train",
    "file,label,split\n1.png,a,0": "line 2 of a.csv has the split 0",
    "file,label\n1.png,cat\n2.png,Cat": "both the labels Cat, cat",
    "file,label\n1.png,cat\n2.png,cat.": "both the labels cat, cat.",
    "file,label\n1.png,a\n2.png,b,c": "line 3 of a.csv has 3 cells",
    'file,label\n1.png,"a\n2.png,b\n3.png,a\n': "a quote before line 4 that is not closed",
    "file,label\n1.png,a\n,b": "line 3 of a.csv names no file",
    "9.png,c\n1.png,a\n8.png,b": "(?s)lacks 2 images.*8.png.*9.png",
    "file,label\n9,c\n1,a": "(?s)lacks 1 image.*9",
    "file,label\n": "No row of a.csv has both",
}


@pytest.mark.parametrize("table", REFUSED)
def test_unclear_tables_are_refused(tmp_path, table):
    with pytest.raises(InputError, match=REFUSED[table]):
        Conversion(tmp_path, FLAT | {"a.csv": table})


def test_a_table_that_contradicts_the_folders_needs_a_choice(tmp_path):
    files = pictures("a/1.png", "b/2.png", "b/3.png") | {"a.csv": "file,label\n1,a\n2,b\n3,a"}
    with pytest.raises(InputError, match="--layout table or --layout folders"):
        Conversion(tmp_path, files)
    assert Conversion(tmp_path, layout="table").named()["train"]["b/3.png"] == "a"
    assert Conversion(tmp_path, layout="folders", overwrite=True).named()["train"]["b/3.png"] == "b"
