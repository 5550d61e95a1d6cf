"""ImageNet with a flat validation folder: the ILSVRC tars with their devkit, and Kaggle's download."""

import csv
import re

from sra_ffcv.beton.progress import some
from sra_ffcv.beton.sources import folders
from sra_ffcv.beton.sources.dataset import Dataset, Options, Split
from sra_ffcv.beton.sources.files import Files, basename, parent
from sra_ffcv.beton.sources.parsing import load_mat, parsing
from sra_ffcv.beton.sources.splits import WORDNET_ID, split_in
from sra_ffcv.errors import InputError

_VAL_IMAGE = re.compile(r"(?:^|/)(ILSVRC2012_val_\d{8})\.\w+$")
_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_SOLUTION, _MAPPING = "LOC_val_solution.csv", "LOC_synset_mapping.txt"


def matches(files: Files, options: Options) -> bool:
    """Once every validation image is in a class folder and nothing else tells, it is plain class folders."""
    if files.named(_SOLUTION, _MAPPING) and files.images:
        return True
    places = {basename(parent(name)) for name in files.images if "_val_" in name and _VAL_IMAGE.search(name)}
    return any(not place or split_in(place) == "val" for place in places)


def read(files: Files, options: Options) -> Dataset:
    files.leave_out([name for name in files.images if "_train_t3/" in name], "of the dog breeds task")
    held = [(name, found[1]) for name in files.images if (found := _VAL_IMAGE.search(name))]
    # Imagenette and other subsets train on some of the validation images.
    val = sorted((key, name) for name, key in held if split_in(basename(parent(parent(name)))) != "train")
    with_devkit = bool(files.named(_GROUND_TRUTH))
    answers, classes = _devkit(files) if with_devkit else _kaggle(files)
    splits = {"val": _validation(files, val, answers)} if val else {}
    files.leave_out(
        [name for name in files.images if "ILSVRC2012_test_" in name], "of the unlabelled test split"
    )
    if files.images:
        splits |= folders.read_splits(files, folders.split_folders(files))
    return Dataset("ImageNet", splits, classes)


def _validation(files: Files, images: list[tuple[str, str]], answers: dict[str, str]) -> Split:
    found: dict[str, tuple[str, str]] = {}
    for key, name in images:
        folder = basename(parent(name))
        moved = folder if WORDNET_ID.fullmatch(folder) else None
        if not (label := answers.get(key, moved)):
            cure = (
                f"Put ILSVRC2012_devkit_t12.tar.gz or Kaggle's {_SOLUTION} beside it, and pass their folder"
            )
            problem = "has no answer in the list of answers" if answers else "has no label"
            raise InputError(f"the validation image {some([name])} {problem}. {cure}")
        if moved not in (None, label):
            raise InputError(f"{some([name])} is of class {label} by the official answers. Move it there")
        if key in found:
            files.leave_out([name], "that is there twice")
        found.setdefault(key, (name, label))
    for key in answers.keys() - found.keys():
        found[key] = f"{key}.JPEG", answers[key]
    names, labels = zip(*(found[key] for key in sorted(found)), strict=True)
    return Split.of(list(names), list(labels), files.take_images(names))


def _devkit(files: Files) -> tuple[dict[str, str], list[str] | None]:
    truth = files.named(_GROUND_TRUTH)[0]
    meta = truth.replace(_GROUND_TRUTH, "meta.mat")
    with parsing(meta):
        synsets = load_mat(files.take(meta), squeeze_me=True)["synsets"].reshape(-1)
        # The devkit's ids are not the labels, and its synsets include the inner nodes of the tree.
        wnids = {int(synset[0]): str(synset[1]) for synset in synsets if synset[4] == 0}
    with parsing(truth):
        ids = files.take(truth).read().split()
        answers = {f"ILSVRC2012_val_{line:08d}": wnids[int(id_)] for line, id_ in enumerate(ids, 1)}
    return answers, sorted(wnids.values())


def _kaggle(files: Files) -> tuple[dict[str, str], list[str] | None]:
    with parsing(_SOLUTION):
        rows = csv.DictReader(_text(files, _SOLUTION).splitlines())
        answers = {row["ImageId"]: row["PredictionString"].split()[0] for row in rows}
    with parsing(_MAPPING):
        wnids = {line.split()[0] for line in _text(files, _MAPPING).splitlines() if line.strip()}
    return answers, sorted(wnids) or None


def _text(files: Files, name: str) -> str:
    if found := files.named(name):
        return files.take(found[0]).read().decode("utf-8-sig")
    path = files.above(name, levels=3)  # SOURCE may be ILSVRC/Data/CLS-LOC.
    return path.read_text("utf-8-sig") if path else ""
