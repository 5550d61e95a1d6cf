"""Converts a whole data set: finds its layout, and writes all its splits or none."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sra_ffcv.beton import selection, sidecar
from sra_ffcv.beton.pixels import is_published_unrotated
from sra_ffcv.beton.pool import Sample
from sra_ffcv.beton.progress import counted, some
from sra_ffcv.beton.sources import read_source
from sra_ffcv.beton.sources.dataset import Dataset, Options
from sra_ffcv.beton.sources.files import Files
from sra_ffcv.beton.sources.splits import SPLITS
from sra_ffcv.beton.staging import Staging
from sra_ffcv.beton.storage import Storage
from sra_ffcv.beton.writer import DraftWriter, Written, worker_count
from sra_ffcv.errors import InputError, whole_number


@dataclasses.dataclass
class Converted:
    """`notes` says what was left out or ignored, and what else the user might not expect."""

    layout: str
    classes: list[str]
    written: list[Written]
    notes: list[str]


def convert(
    source: Path,
    data_dir: Path,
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
    source, data_dir, options = source.expanduser(), data_dir.expanduser(), options or Options()
    for_training, for_validation = (Storage(mode, max_side, quality) for mode in (storage, val_storage))
    workers, seed = worker_count(workers), whole_number("seed", seed, least=0)
    per_class = None if per_class is None else whole_number("per_class", per_class)
    paths = {split: data_dir / f"{split}.beton" for split in SPLITS}
    with Staging(data_dir, "convert") as staging:
        staging.check_replaceable(list(paths.values()), overwrite, "--overwrite")
        files = Files(source, staging.scratch, progress)
        dataset = read_source(files, options)
        notes = files.ignored()
        _settle_splits(dataset, options, notes)
        names = selection.class_list(dataset)
        if exif_rotation is None:
            exif_rotation = not (dataset.unrotated or is_published_unrotated(names))
        names = names if classes is None else selection.class_subset(names, classes)
        selection.refuse_untrained(dataset, names)
        stale = _stale_betons(paths, dataset, names)

        writer = DraftWriter(staging, names, workers, skip_unreadable, progress)
        label_of = {name: label for label, name in enumerate(names)}
        for split in filter(dataset.splits.__contains__, SPLITS):
            part, training = dataset.splits.pop(split), split == "train"
            labels = np.array([label_of.get(name, -1) for name in part.labels])
            order = selection.storage_order(labels, per_class if training else None, seed).tolist()
            if not order:
                raise InputError(f"the {split} split has no image of the chosen classes")
            images = zip(order, part.fetch(order), strict=True)
            samples = (Sample(part.names[at], image, label_of[part.labels[at]]) for at, image in images)
            stored = dataclasses.replace(
                for_training if training else for_validation, exif_rotation=exif_rotation
            )
            written = writer.write(paths[split], samples, len(order), stored)
            if training and (
                empty := [name for label, name in enumerate(names) if label not in written.labels]
            ):
                notes.append(f"No training image in {counted(len(empty), 'class')}: {some(empty)}")
        writer.refuse_unreadable("--skip-unreadable")
        staging.publish([written.path for written in writer.written], remove=stale)
    notes += [f"Removed the earlier {path.name}, which does not belong with these files" for path in stale]
    return Converted(dataset.layout, names, writer.written, notes)


def _settle_splits(dataset: Dataset, options: Options, notes: list[str]) -> None:
    splits = dataset.splits
    if not any(split.names for split in splits.values()):
        raise InputError(f"no image of this data set ({dataset.layout}) has a label")
    if options.with_extra and dataset.layout != "SVHN":
        raise InputError(f"--with-extra is for SVHN's .mat files, and this layout is {dataset.layout}")
    if "test" in splits and "val" not in splits:
        splits["val"] = splits.pop("test")
        notes.append("The test split is stored as val.beton")
    if "val" not in splits:
        notes.append("There is no validation split, so training will hold out a tenth")


def _stale_betons(paths: dict[str, Path], dataset: Dataset, classes: list[str]) -> list[Path]:
    """An earlier validation set may overlap the new training set. An earlier training set is never removed."""
    train = paths["train"]
    if "train" not in dataset.splits and train.exists():
        described = sidecar.beside(train)
        if not (described.is_file() and sidecar.read(described)["classes"] == classes):
            raise InputError(f"{train} has other classes than this validation set. Write to another folder")
    return [
        path for split, path in paths.items() if split not in ("train", *dataset.splits) and path.exists()
    ]
