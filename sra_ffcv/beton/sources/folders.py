"""Class folders: `[split/]class/file`."""

import unicodedata
from collections.abc import Container, Iterable, Mapping

from sra_ffcv.beton.progress import counted, some
from sra_ffcv.beton.sources.dataset import Dataset, Options, Split
from sra_ffcv.beton.sources.files import Files, parent, suffix
from sra_ffcv.beton.sources.splits import SPLIT_WORDS, split_in
from sra_ffcv.errors import InputError

_NO_CLASS = ("images", "imgs", "img", "photos", "unknown", "unlabeled", "unlabelled")
Tree = dict[str, list[str]]  # the images under each folder of one level. Those beside them are under ""


def matches(files: Files, options: Options) -> bool:
    return any("/" in name for name in files.images)


def read(files: Files, options: Options) -> Dataset:
    return Dataset("class folders", read_splits(files, split_folders(files)))


def split_folders(files: Files) -> dict[str, tuple[str, list[str]]]:
    """Each split's folder and the images under it."""
    prefix, tree = _first_fork("", sorted(files.images), stop_at_split=True)
    named = {top: split for top in tree if (split := split_in(top))}
    if not _are_splits(prefix, tree, named):
        _refuse_inner_splits(prefix, tree)
        return {"train": ("", sorted(files.images))}
    splits: dict[str, tuple[str, list[str]]] = {}
    for top, split in named.items():
        if split in splits:
            both = some([splits[split][0], f"{prefix}{top}/"])
            raise InputError(f"two folders could be the {split} split: {both}. Merge them, or move one away")
        splits[split] = f"{prefix}{top}/", tree[top]
    return splits


def read_splits(files: Files, found: Mapping[str, tuple[str, list[str]]]) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    for split in sorted(found, key=lambda split: split != "train"):
        known = set(splits["train"].labels) if "train" in splits else set()
        prefix, tree = _first_fork(*found[split], stop_at_split=False, classes=known)
        loose, total = tree.pop("", []), sum(map(len, tree.values()))
        # A lone folder such as `test/unknown` is there only to satisfy loaders that want one.
        lone = _class_name(next(iter(tree))) if len(tree) == 1 else None
        if lone and lone not in known and (lone.lower() in _NO_CLASS or (split == "test" and known)):
            loose, total = loose + tree.popitem()[1], 0
        if split == "test" and not total:
            files.leave_out(loose, "of the test split, which has no labels")
            continue
        if len(loose) >= total or (loose and split != "train"):
            where = some([prefix or str(files.source)])
            raise InputError(f"{where} has {counted(len(loose), 'image')} in no class folder. {cure(files)}")
        names = [name for names in tree.values() for name in names]
        labels = [label for top, names in tree.items() for label in [_class_name(top)] * len(names)]
        splits[split] = Split.of(names, labels, files.take_images(names))
    return splits


def cure(files: Files) -> str:
    """What to do about images without labels."""
    tables = [name for name in files.others if suffix(name) in ("csv", "tsv")]
    unused = f". No row of {some(tables)} has both the name of an image and a label" if tables else ""
    return f"Sort them into one folder per class, or add a CSV file with the columns file and label{unused}"


def _class_name(folder: str) -> str:
    return unicodedata.normalize("NFC", folder)  # macOS spells accents in two code points.


def _branches(prefix: str, names: Iterable[str]) -> Tree:
    tree: Tree = {}
    for name in names:
        top, slash, _ = name[len(prefix) :].partition("/")
        tree.setdefault(top if slash else "", []).append(name)
    return tree


def _are_splits(prefix: str, tree: Tree, named: Mapping[str, str]) -> bool:
    """Classes are called `train`, `bullet_train` and `test_tube` too, so the neighbours decide."""

    def folders_in(tops: Iterable[str]) -> set[str]:
        return {inner for top in tops for inner in _branches(f"{prefix}{top}/", tree[top]) if inner}

    others = [top for top in tree if top and top not in named]
    exact = [top for top in named if top.lower() in SPLIT_WORDS]
    nested, kinds = [top for top in named if folders_in([top])], len(set(named.values()))
    if not others:
        return bool(nested or exact) or kinds > 1
    if nested and (len(exact) > 1 or (kinds > len(others) and not set(exact) & set(nested))):
        return True
    unclear = [top for top in exact if top in nested or top.lower() not in ("train", "training", "valid")]
    if nested and len(folders_in(nested) & folders_in(others)) > 1:
        unclear += nested
    if unclear:
        raise InputError(
            f"{some([prefix + unclear[0]])} could be a split or a class: it lies beside {some(others)}. "
            "If it is a split, keep only train, val and test side by side. If it is a class, rename it"
        )
    return False


def _first_fork(
    prefix: str, names: list[str], stop_at_split: bool, classes: Container[str] = ()
) -> tuple[str, Tree]:
    """Step into folders that only wrap others, as archives add them."""
    tree = _branches(prefix, names)
    while len(tops := [top for top in tree if top]) == 1:
        top = tops[0]
        inner = _branches(f"{prefix}{top}/", tree[top])
        is_split = stop_at_split and split_in(top) and not any(map(split_in, inner))
        if (
            is_split
            or _class_name(top) in classes
            or not any(inner)
            or len(tree.get("", ())) >= len(tree[top])
        ):
            break
        inner[""] = tree.get("", []) + inner.get("", [])
        prefix, tree = f"{prefix}{top}/", inner
    return prefix, tree


def _refuse_inner_splits(prefix: str, tree: Tree) -> None:
    """Read as a class, a folder with splits inside would put its test images into the training set."""
    for top in filter(None, tree):
        inner = {
            part.lower() for folder in set(map(parent, tree[top])) for part in _below(prefix + top, folder)
        }
        if len({SPLIT_WORDS[part] for part in inner & SPLIT_WORDS.keys()}) > 1:
            raise InputError(
                f"{some([prefix + top])} has splits inside, so it is not a class. Pass it as SOURCE, "
                "or arrange the folders as split/class/file"
            )


def _below(folder: str, path: str) -> list[str]:
    return path[len(folder) + 1 :].split("/")
