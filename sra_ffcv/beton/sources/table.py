"""A table of file names and labels beside the images."""

import re
import unicodedata
from collections.abc import Iterable

from sra_ffcv.beton.progress import some
from sra_ffcv.beton.sources import folders
from sra_ffcv.beton.sources.dataset import Dataset, Options, Split
from sra_ffcv.beton.sources.files import IMAGE_SUFFIXES, TABLE_SUFFIXES, Files, basename, parent, suffix
from sra_ffcv.beton.sources.sheet import Row, Sheet
from sra_ffcv.beton.sources.splits import split_in, split_of_path
from sra_ffcv.errors import InputError

_MOST_TABLES = 20  # of one kind. More are annotations of single images or classes.
_REMARK = re.compile(r"#|(grand )?(total|sum|count)\W*$", re.IGNORECASE)
_NO_LABEL = ("", "-1")
Entries = dict[str, tuple[str, str]]  # each image's split and label


def matches(files: Files, options: Options) -> bool:
    return bool(_tables(files) and _sheets(files, options))


def read(files: Files, options: Options) -> Dataset:
    finder = _Finder(files.images)
    entries: Entries = {}
    sheets = _sheets(files, options)
    for name, sheet in sheets.items():
        _add_rows(entries, sheet, name, finder)
    if not _is_asked_for(files, options) and _repeats_folders(entries):
        return folders.read(files, options)
    _refuse_spellings({label for _, label in entries.values()})
    splits = {}
    for split in sorted({split for split, _ in entries.values()}):
        names = sorted(name for name, entry in entries.items() if entry[0] == split)
        labels = [entries[name][1] for name in names]
        if all(label in _NO_LABEL for label in labels):
            files.leave_out(names, f"of the {split} split, which has no labels")
        elif "" in labels:
            blank = [name for name, label in zip(names, labels, strict=True) if not label]
            raise InputError(f"the table has no label for {some(blank)}. Fill it in, or delete the row")
        else:
            splits[split] = Split.of(names, labels, files.take_images(names))
    for name in sheets:
        files.take(name)
    return Dataset("table of labels", splits | _splits_without_table(files, splits))


def _tables(files: Files) -> list[str]:
    if files.root != files.source:
        return [files.source.name]
    kinds = [[name for name in files.others if suffix(name) == kind] for kind in TABLE_SUFFIXES]
    # Kaggle's sample submissions give every test image a made-up label.
    return [
        name
        for kind in kinds
        if len(kind) <= _MOST_TABLES
        for name in kind
        if "submission" not in name.lower()
    ]


def _sheets(files: Files, options: Options) -> dict[str, Sheet]:
    stems = {_parts(basename(name))[1] for name in files.images}
    sheets = {
        name: Sheet(
            name, files.others[name].read(), lambda cell: _parts(cell)[1] in stems, options.label_column
        )
        for name in _tables(files)
    }
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.names_images}
    declared = {name: sheet for name, sheet in sheets.items() if sheet.declares_labels}
    # Beside class folders, a table of captions or sizes is not meant as labels.
    places = {
        folder for folder in set(map(parent, files.images)) if folder and not split_in(basename(folder))
    }
    return declared or (sheets if _is_asked_for(files, options) or len(places) < 2 else {})


def _is_asked_for(files: Files, options: Options) -> bool:
    return bool(options.layout or options.label_column) or files.root != files.source


def _add_rows(entries: Entries, sheet: Sheet, table: str, finder: _Finder) -> None:
    table_split, place = split_in(basename(table)), split_of_path(parent(table))
    for row in sheet.rows():
        where = f"line {row.line} of {sheet.name}"
        split = split_in(row.split) if row.split else table_split
        if row.split and not split:
            raise InputError(f"{where} has the split {some([row.split])}. Use train, val or test")
        if not row.file:
            raise InputError(f"{where} names no file. Fill it in, or delete the row")
        found = finder.find(row.file, split, place)
        if len(found) > 1:
            raise InputError(f"{where} could mean any of {some(found)}. Write the file's whole path")
        if not found and _is_remark(row):
            continue
        name = found[0] if found else row.file
        entry = split or split_of_path(parent(name)) or "train", row.label
        if entries.setdefault(name, entry) != entry:
            earlier, now = (some([" as ".join(each)]) for each in (entries[name], entry))
            raise InputError(
                f"{where} lists {some([name])} in {now}, but it is already in {earlier}. Keep one"
            )


def _is_remark(row: Row) -> bool:
    return bool(_REMARK.match(row.file)) or not (row.label or suffix(row.file) in IMAGE_SUFFIXES)


def _repeats_folders(entries: Entries) -> bool:
    """Whether the table only says what class folders say. Those may hold more images than it lists."""
    same = {name: basename(parent(name)) == label for name, (_, label) in entries.items() if "/" in name}
    if any(same.values()) and not all(same.values()):
        name = min(same, key=same.__getitem__)
        raise InputError(
            f"the table gives {some([name])} the label {some([entries[name][1]])}, against its folder. "
            "Choose with --layout table or --layout folders"
        )
    return any(same.values()) and all(
        split == (split_of_path(parent(parent(name))) or "train") for name, (split, _) in entries.items()
    )


def _refuse_spellings(labels: set[str]) -> None:
    seen: dict[str, str] = {}
    # Single letters are classes in both cases.
    for label in sorted(label for label in labels if len(label) > 1):
        plain = unicodedata.normalize("NFKC", label).casefold().replace("_", " ").rstrip(".")
        if (other := seen.setdefault(plain or label, label)) != label:
            raise InputError(
                f"the table has both the labels {some([other, label])}. Spell each class one way"
            )


def _splits_without_table(files: Files, covered: Iterable[str]) -> dict[str, Split]:
    """One split may have class folders although another has a table."""
    found: dict[str, tuple[str, list[str]]] = {}
    for name in sorted(files.images):
        parts = name.split("/")[:-1]
        depth = next((at for at, part in enumerate(parts) if split_in(part)), None)
        if depth is not None and (split := split_in(parts[depth])) and split not in covered:
            found.setdefault(split, ("/".join(parts[: depth + 1]) + "/", []))[1].append(name)
    return folders.read_splits(files, found)


class _Finder:
    """Matches cells to images. A cell may lack folders, the suffix or leading zeros, or differ in case."""

    def __init__(self, images: Iterable[str]) -> None:
        self._index: dict[tuple[str | None, str], list[str]] = {}
        self._splits: set[str | None] = set()
        self._shared_names = False
        for name in images:
            folders, stem, _ = _parts(name)
            self._splits.add(split := split_of_path(parent(name)))
            alike = self._index.setdefault((None, stem), [])
            self._shared_names |= bool(alike) and split_of_path(parent(alike[0])) != split
            alike.append(name)
            self._index.setdefault((folders[-1] if folders else "", stem), []).append(name)

    def find(self, cell: str, split: str | None, place: str | None) -> list[str]:
        """`split` is the row's, and `place` that of the folder where its table lies."""
        folders, stem, ending = _parts(cell)
        keys = [(folders[-1], stem), ("", stem)] if folders else [(None, stem)]
        found = [name for key in keys for name in self._index.get(key, ()) if _fits(name, folders, ending)]
        # `train/1.png` and `test/1.png` are different images, and one must never stand in for the other.
        if not split and not split_of_path("/".join(folders)):
            split = place or ("train" if self._shared_names and not folders else None)
        if split and split in self._splits and (self._shared_names or len(found) > 1):
            found = [name for name in found if split_of_path(parent(name)) in (split, None)]
        if len(found) > 1:
            exact = [
                name for name in found if cell in (name, basename(name), basename(name).rpartition(".")[0])
            ]
            return exact or found
        return found


def _parts(path: str) -> tuple[list[str], str, str]:
    *folders, stem = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")
    ending = suffix(stem) if suffix(stem) in IMAGE_SUFFIXES else ""
    stem = stem.removesuffix(f".{ending}") if ending else stem
    return (
        [part for part in folders if part.strip(".")],
        stem.lstrip("0") or "0" if stem.isdigit() else stem,
        ending,
    )


def _fits(name: str, folders: list[str], ending: str) -> bool:
    own_folders, _, own_ending = _parts(name)
    shared = zip(reversed(own_folders), reversed(folders), strict=False)
    return ending in ("", own_ending) and all(own == given for own, given in shared)
