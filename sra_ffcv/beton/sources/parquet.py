"""Parquet files as the Hugging Face hub has them."""

import contextlib
import functools
import importlib.util
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sra_ffcv.beton import sidecar
from sra_ffcv.beton.blob import Blob
from sra_ffcv.beton.progress import bar, counted, some
from sra_ffcv.beton.sources.dataset import Dataset, Options, Split
from sra_ffcv.beton.sources.files import Files, suffix
from sra_ffcv.beton.sources.parsing import parsing
from sra_ffcv.beton.sources.splits import group_shards
from sra_ffcv.beton.storage import Source
from sra_ffcv.errors import InputError, require

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "fine_label", "labels")


class _Shard(NamedTuple):
    name: str
    blob: Blob
    column: str  # of the images' bytes
    classes: list[str] | None
    labels: list[str | None]
    paths: list[str | None]


def matches(files: Files, options: Options) -> bool:
    """Parquet files that are smaller than the images around them only describe those."""
    size = sum(blob.size for name, blob in files.others.items() if name.endswith(".parquet"))
    return size > sum(blob.size for blob in files.images.values())


def read(files: Files, options: Options) -> Dataset:
    groups, others = group_shards(name for name in files.others if suffix(name) == "parquet")
    splits, classes = {}, None
    for split, names in sorted(groups.items(), key=lambda group: group[0] != "train"):
        shards = [_index(files, name, options, split) for name in bar("labels", files.progress, names)]
        classes = classes or shards[0].classes
        if odd := [shard.name for shard in shards if shard.classes not in (None, classes)]:
            raise InputError(f"{some(odd)} has other classes than the shards before it. Use one download")
        rows = [row for shard in shards for row in _rows(shard, classes)]
        kept = [at for at, (_, label) in enumerate(rows) if label is not None]
        if len(kept) < len(rows):
            left_out = counted(len(rows) - len(kept), "image")
            files.notes.append(f"Left out {left_out} of the {split} split without labels")
        if kept:
            fetch = functools.partial(_fetch, files, shards, np.array(kept))
            splits[split] = Split([rows[at][0] for at in kept], [rows[at][1] for at in kept], fetch)
    if others:
        files.notes.append(f"Left out shards that are not train, validation or test: {some(others)}")
        for name in others:
            files.take(name)
    return Dataset("parquet", splits, classes)


def _rows(shard: _Shard, classes: list[str] | None) -> Iterator[tuple[str, Any]]:
    names = {str(number): name for number, name in enumerate(classes or ())}
    for row, (path, label) in enumerate(zip(shard.paths, shard.labels, strict=True)):
        if classes and label is not None and label not in names:
            raise InputError(
                f"row {row} of {some([shard.name])} has label {some([label])}, which is no class"
            )
        yield path or f"{shard.name}:{row}", names.get(label, label) if label else None


@contextlib.contextmanager
def _opened(name: str, blob: Blob) -> Iterator[Any]:
    parquet = require("pyarrow.parquet", "parquet")
    with blob.open() as file, parsing(name):
        if file.read(23) == b"version https://git-lfs":
            raise InputError(f"{some([name])} is only a Git LFS pointer. Run `git lfs pull` to download it")
        # Without these settings pyarrow holds all that it has read of a file until it is closed.
        yield parquet.ParquetFile(
            file, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        )


def _index(files: Files, name: str, options: Options, split: str) -> _Shard:
    blob = files.take(name)
    if blob.zipped is not None:
        with blob.open() as stream:
            blob = files.spill(stream)
    with _opened(name, blob) as file:
        schema, leaves = file.schema_arrow, {column.path for column in file.schema}
        features = (
            json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
        )
        images = [f"{field.name}.bytes" for field in schema if f"{field.name}.bytes" in leaves]
        images += [field.name for field in schema if "binary" in str(field.type) and field.name in leaves]
        images = [column for column in images if column.partition(".")[0] in _IMAGE_COLUMNS] or images
        if len(images) != 1:
            raise InputError(f"{some([name])} needs one column of images. It has {some(schema.names, 12)}")
        blanks: list[str | None] = [None] * file.metadata.num_rows
        path = images[0].removesuffix(".bytes") + ".path"
        paths = file.read([path]).flatten().column(0).to_pylist() if path in leaves else blanks
        label = _label_column(schema.names, features, options)
        if label is None and split == "test":
            return _Shard(name, blob, images[0], None, blanks, paths)
        values = file.read([label]).column(0).to_pylist() if label else None
        if values is None or not all(isinstance(value, int | str | None) for value in values):
            raise InputError(
                f"{some([name])} has no clear column of labels, one whole number or name for each image. "
                f"Choose among {some(schema.names, 12)} with --label-column"
            )
        labels = [None if value in (None, -1, "") else str(value) for value in values]
        return _Shard(name, blob, images[0], _class_names(features.get(label)), labels, paths)


def _label_column(columns: list[str], features: dict[str, Any], options: Options) -> str | None:
    if options.label_column:
        return options.label_column if options.label_column in columns else None
    usual = [name for name in _LABEL_COLUMNS if name in columns]
    declared = [name for name in columns if _class_names(features.get(name))]
    return usual[0] if usual else declared[0] if len(declared) == 1 else None


def _class_names(feature: Any) -> list[str] | None:
    names = feature.get("names") if isinstance(feature, dict) else None
    if not names:
        return None
    if len(names) == 1000 and names[0].startswith("tench") and names[-1].startswith("toilet"):
        return _imagenet_ids()
    return sidecar.distinct(names)


@functools.cache
def _imagenet_ids() -> list[str]:
    """The hub names ImageNet's classes in English, in the standard order. Importing timm would load torch."""
    timm = importlib.util.find_spec("timm")
    assert timm and timm.origin
    return (Path(timm.origin).parent / "data/_info/imagenet_synsets.txt").read_text().split()


def _fetch(
    files: Files, shards: list[_Shard], rows: np.ndarray, positions: Sequence[int]
) -> Iterator[Source]:
    """Parquet is read from front to back, so any other order goes through a scratch file."""
    wanted = rows[np.asarray(positions, int)]
    images = _stream(shards, wanted)
    if (np.diff(wanted) > 0).all():
        return images
    path, ends = files.scratch().absolute(), [0]
    with path.open("wb", buffering=1 << 20) as file:
        for image in bar("reading", files.progress, images, total=len(wanted), unit=" images"):
            ends.append(ends[-1] + file.write(image))
    place = str(path)
    return (Blob(place, ends[at], ends[at + 1] - ends[at]) for at in wanted.argsort().argsort().tolist())


def _stream(shards: list[_Shard], wanted: np.ndarray) -> Iterator[bytes]:
    chosen = np.zeros(sum(len(shard.labels) for shard in shards), bool)
    chosen[wanted] = True
    start = 0
    for shard in shards:
        with _opened(shard.name, shard.blob) as file:
            for group in range(file.num_row_groups):
                flags = chosen[start : start + file.metadata.row_group(group).num_rows]
                start += len(flags)
                if flags.any():
                    batches = file.iter_batches(64, [group], [shard.column], use_threads=False)
                    yield from itertools.compress(itertools.chain.from_iterable(map(_bytes, batches)), flags)


def _bytes(batch: Any) -> list[bytes]:
    column = batch.column(0)
    return [data or b"" for data in (column.flatten()[0] if column.type.num_fields else column).to_pylist()]
