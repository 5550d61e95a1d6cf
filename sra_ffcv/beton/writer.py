"""Writes samples to a beton and its sidecar."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sra_ffcv.beton import sidecar
from sra_ffcv.beton.container import JPEG, Container
from sra_ffcv.beton.indexable import Indexable
from sra_ffcv.beton.pixels import is_published_unrotated, pillow_settings
from sra_ffcv.beton.pool import Sample, store_in_order
from sra_ffcv.beton.progress import bar, counted, printable
from sra_ffcv.beton.staging import Staging
from sra_ffcv.beton.storage import Storage
from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.machine import available_cores


@dataclasses.dataclass
class Written:
    """What went into one beton. `skipped` pairs each unreadable sample's name with the reason."""

    path: Path
    samples: int = 0
    jpeg: int = 0
    shrunk: int = 0
    labels: set[int] = dataclasses.field(default_factory=set, repr=False)
    skipped: list[tuple[str, str]] = dataclasses.field(default_factory=list)


def write_beton(
    path: str | os.PathLike[str],
    dataset: Any,
    *,
    classes: Sequence[str] | None = None,
    overwrite: bool = False,
    storage: str = "auto",
    max_side: int | None = 500,
    quality: int = 90,
    exif_rotation: bool | None = None,
    shuffle: bool = False,
    seed: int = 0,
    skip_unreadable: bool = False,
    workers: int | None = None,
    threadsafe: bool = False,
    progress: bool = True,
) -> Written:
    """Write any indexable data set of (image, label) to a beton, with its sidecar beside it.

    An image is a Pillow image, a uint8 array or tensor, the bytes of an image file, or a path. A label is a
    whole number, or a name in `classes`. Sample i of the beton is `dataset[i]` unless `shuffle` is set or a
    sample is skipped. Pass `storage="original"` for validation data. The data set is read on the calling
    thread unless `threadsafe` allows more. docs/convert.md describes each option.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"the call is write_beton(path, dataset), and a {type(path).__name__} is no path")
    path = Path(path).expanduser()
    if not path.name or sidecar.beside(path) == path:
        raise InputError(f"{path} cannot be the name of a beton. End it in .beton")
    source = Indexable(dataset, classes)
    if exif_rotation is None:
        exif_rotation = not is_published_unrotated(source.classes or ())
    settings = Storage(storage, max_side, quality, bool(exif_rotation))
    workers = worker_count(workers)
    random = np.random.default_rng(whole_number("seed", seed, least=0))
    order = random.permutation(source.count) if shuffle else np.arange(source.count)
    with Staging(path.parent, path.name) as staging:
        staging.check_replaceable([path], overwrite, "overwrite=True")
        writer = DraftWriter(staging, source.classes, workers, skip_unreadable, progress)
        with contextlib.closing(source.samples(order, workers, threadsafe)) as samples:
            written = writer.write(path, samples, source.count, settings)
        writer.refuse_unreadable("skip_unreadable=True")
        staging.publish([path])
    return written


def worker_count(workers: int | None) -> int:
    return available_cores() if workers is None else whole_number("workers", workers)


@dataclasses.dataclass
class DraftWriter:
    """Writes betons into a staging area. Without `classes`, they are the numbers up to the largest label."""

    staging: Staging
    classes: list[str] | None
    workers: int
    skip_unreadable: bool
    progress: bool
    written: list[Written] = dataclasses.field(default_factory=list)

    def write(self, path: Path, samples: Iterable[Sample], count: int, storage: Storage) -> Written:
        written = Written(path)
        self.written.append(written)
        names: list[str] = []
        with (
            pillow_settings(),
            self.staging.draft(path).open("wb", buffering=1 << 20) as file,
            contextlib.closing(store_in_order(samples, count, storage, self.workers)) as chunks,
            bar(path.name, self.progress, total=count, unit=" images") as shown,
        ):
            container = Container(file, count)
            for chunk, images in chunks:
                # After a first unreadable file the rest is only checked, so that one run lists them all.
                doomed = not self.skip_unreadable and any(each.skipped for each in self.written)
                for (name, _, label), image in zip(chunk, images, strict=True):
                    if isinstance(image, str):
                        written.skipped.append((name, image))
                        shown.set_postfix_str(f"{len(written.skipped):,} unreadable", refresh=False)
                    elif not doomed:
                        container.append(image, label)
                        names.append(name)
                        written.labels.add(label)
                        written.jpeg += image.mode == JPEG
                        written.shrunk += image.shrunk
                shown.update(len(chunk))
            written.samples, written.skipped = container.samples, sorted(written.skipped)
            classes = self.classes or [str(label) for label in range(max(written.labels, default=0) + 1)]
            beton_id = container.finish([classes, names], storage.max_side if written.shrunk else None)
        head = {
            "beton_id": beton_id,
            "samples": written.samples,
            "classes": classes,
            "storage": dataclasses.asdict(storage),
            "skipped": [{"name": name, "reason": reason} for name, reason in written.skipped],
        }
        with self.staging.draft(sidecar.beside(path)).open("w", encoding="ascii") as text:
            sidecar.write(text, head, names)
        return written

    def refuse_unreadable(self, option: str) -> None:
        lines = [printable(f"  {name}: {why}") for each in self.written for name, why in each.skipped]
        if lines and not self.skip_unreadable:
            problem = f"{counted(len(lines), 'image')} cannot be read. Mend or remove them, or pass {option}"
        elif empty := [each.path.name for each in self.written if not each.samples]:
            problem = f"no image for {empty[0]} can be read"
        else:
            return
        raise InputError("\n".join([f"{problem}. Nothing was written.", *lines]))
