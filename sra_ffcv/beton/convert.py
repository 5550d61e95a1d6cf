"""Converts a whole data set: finds its layout, and writes all its splits or none."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sra_ffcv.beton import selection, sidecar
from sra_ffcv.beton.pixels import is_published_unrotated
from sra_ffcv.beton.pool import Sample
from sra_ffcv.beton.progress import counted, printable, some
from sra_ffcv.beton.sources import read_source
from sra_ffcv.beton.sources.dataset import Dataset, Options, Split
from sra_ffcv.beton.sources.files import Files
from sra_ffcv.beton.sources.splits import SPLITS
from sra_ffcv.beton.staging import Staging
from sra_ffcv.beton.storage import Storage
from sra_ffcv.beton.writer import DraftWriter, Written, worker_count
from sra_ffcv.errors import InputError, whole_number


@dataclass
class Converted:
    """`notes` says what was left out or ignored, and what else the user might not expect."""

    layout: str
    classes: list[str]
    written: list[Written]
    notes: list[str]


def convert(
    source: str | os.PathLike[str],
    data_dir: str | os.PathLike[str],
    options: Options | None = None,
    *,
    storage: str = "auto",
    val_storage: str = "original",
    max_side: int | None = 500,
    quality: int = 90,
    exif_rotation: bool | None = None,
    classes: Sequence[str] | None = None,
    per_class: int | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> Converted:
    """The arguments are the flags of `sra-ffcv convert`."""
    source, data_dir, options = Path(source).expanduser(), Path(data_dir).expanduser(), options or Options()
    if not source.exists():
        raise InputError(f"{source} does not exist")
    for_training, for_validation = (Storage(mode, max_side, quality) for mode in (storage, val_storage))
    workers, seed = worker_count(workers), whole_number("seed", seed, least=0)
    per_class = None if per_class is None else whole_number("per_class", per_class)
    paths = {split: data_dir / f"{split}.beton" for split in SPLITS}
    with Staging(data_dir, "convert") as staging:
        staging.check_replaceable(list(paths.values()), overwrite, "--overwrite")
        files = Files(source, staging.scratch, progress)
        dataset = read_source(files, options)
        notes = files.ignored()
        _settle_splits(dataset, notes)
        names = selection.class_list(dataset)
        if exif_rotation is None:
            exif_rotation = not (dataset.unrotated or is_published_unrotated(names))
        names = names if classes is None else selection.class_subset(names, classes)
        selection.refuse_untrained(dataset, names)
        label_of = {name: label for label, name in enumerate(names)}
        orders = _orders(dataset, label_of, per_class, seed, notes)
        if not skip_unreadable:
            _refuse_missing(dataset, orders, files)
        stale = _stale_betons(paths, orders, names)

        writer = DraftWriter(staging, names, workers, skip_unreadable, progress)
        for split, order in orders.items():
            stored = for_training if split == "train" else for_validation
            samples = _samples(dataset.splits.pop(split), order.tolist(), label_of)
            writer.write(paths[split], samples, len(order), replace(stored, exif_rotation=exif_rotation))
        writer.refuse_unreadable("--skip-unreadable")
        staging.publish([written.path for written in writer.written], remove=stale)
    if "train" in orders:
        trained = writer.written[0].labels
        if empty := [name for name, label in label_of.items() if label not in trained]:
            notes.append(f"No training image in {counted(len(empty), 'class')}: {some(empty)}")
    notes += [f"Removed the earlier {path.name}, which does not belong with these files" for path in stale]
    return Converted(dataset.layout, names, writer.written, notes)


def _orders(
    dataset: Dataset, label_of: dict[str, int], per_class: int | None, seed: int, notes: list[str]
) -> dict[str, np.ndarray]:
    """For each split that has any, the positions of the samples to store. The training split comes first."""
    orders = {}
    for split in filter(dataset.splits.__contains__, SPLITS):
        labels = np.array([label_of.get(name, -1) for name in dataset.splits[split].labels], np.int64)
        if (labels >= 0).any():
            orders[split] = selection.storage_order(labels, per_class if split == "train" else None, seed)
        elif orders:
            notes.append(f"Left out the {split} split, which has no image of the chosen classes")
        else:
            raise InputError(f"the {split} split has no image of the chosen classes")
    if "val" not in orders:
        notes.append("There is no validation split, so training will hold out a tenth")
    return orders


def _refuse_missing(dataset: Dataset, orders: dict[str, np.ndarray], files: Files) -> None:
    """These are known before any image is read, so the user need not wait hours to learn of them."""
    wanted = (dataset.splits[split].names[at] for split, order in orders.items() for at in order)
    if files.missing and (missing := sorted(files.missing.intersection(wanted))):
        problem = f"{files.source} lacks {counted(len(missing), 'image')} that it lists"
        cure = "Download or unlist them, or pass --skip-unreadable. Nothing was written."
        raise InputError("\n".join([f"{problem}. {cure}", *(printable(f"  {name}") for name in missing)]))


def _samples(split: Split, order: list[int], label_of: dict[str, int]) -> Iterator[Sample]:
    images = zip(order, split.fetch(order), strict=True)
    return (Sample(split.names[at], image, label_of[split.labels[at]]) for at, image in images)


def _settle_splits(dataset: Dataset, notes: list[str]) -> None:
    splits = dataset.splits
    if not any(split.names for split in splits.values()):
        raise InputError(f"no image of this data set ({dataset.layout}) has a label")
    if "test" in splits and "val" not in splits:
        splits["val"] = splits.pop("test")
        notes.append("The test split is stored as val.beton")


def _stale_betons(paths: dict[str, Path], splits: Collection[str], classes: list[str]) -> list[Path]:
    """An earlier validation set may overlap the new training set. An earlier training set always stays."""
    train = paths["train"]
    if "train" not in splits and train.exists():
        described = sidecar.beside(train)
        if not (described.is_file() and sidecar.read(described)["classes"] == classes):
            raise InputError(f"{train} has other classes than this validation set. Write to another folder")
    return [path for split, path in paths.items() if split not in ("train", *splits) and path.exists()]
