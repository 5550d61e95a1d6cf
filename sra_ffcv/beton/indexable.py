"""Takes samples from a user's own data set object."""

import operator
import os
import sys
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sra_ffcv.beton import sidecar
from sra_ffcv.beton.blob import Blob
from sra_ffcv.beton.pool import Sample, ordered_map
from sra_ffcv.beton.storage import Source
from sra_ffcv.errors import InputError

MAX_CLASSES = 10_000_000
_CHANNELS = (1, 3, 4)


class Indexable:
    def __init__(self, dataset: Any, classes: Sequence[str] | None) -> None:
        if isinstance(dataset, str | os.PathLike):
            raise InputError("the data set is a path. Convert folders and archives with `sra-ffcv convert`")
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise InputError(f"the data set needs __len__ and __getitem__; it is a {type(dataset).__name__}")
        self.count = len(dataset)
        if not self.count:
            raise InputError("the data set is empty")
        if classes is not None and (isinstance(classes, str | set | Mapping) or not len(classes)):
            raise InputError("classes must be a list of names, in the order of their labels")
        self.classes = _own_classes(dataset) if classes is None else sidecar.distinct(classes)
        self._labels = {name: label for label, name in enumerate(self.classes or ())}
        self._limit = len(self.classes) if self.classes else MAX_CLASSES
        self._dataset = dataset.samples if _is_plain_image_folder(dataset) else dataset

    def samples(self, order: np.ndarray, workers: int, threadsafe: bool) -> Generator[Sample]:
        # One thread is the default: a data set that shares a file handle or a buffer between samples
        # would give wrong images on several, and nothing could tell.
        threads = workers if threadsafe or _reads_a_file_each(self._dataset) else 1
        indices = order.tolist()
        yield from map(self._sample, indices) if threads == 1 else ordered_map(self._sample, indices, threads)

    def _sample(self, index: int) -> Sample:
        name = str(index)
        try:
            item = self._dataset[index]
        except OSError as error:
            return Sample(name, error, 0)
        except Exception as error:
            error.add_note(f"while reading sample {index} of the data set")
            raise
        if not (isinstance(item, tuple | list) and len(item) == 2):
            if not (isinstance(item, Mapping) and "image" in item and "label" in item):
                raise InputError(f"sample {index} must be a pair (image, label), not {_kind(item)}")
            item = item["image"], item["label"]
        image, label = item[0], self._label(item[1], index)
        if _is_unread_file(image):
            image = image.filename
        try:
            if isinstance(image, str | os.PathLike):
                name = os.fsdecode(image)
                path = Path(name).absolute()
                return Sample(name, Blob(str(path), 0, path.stat().st_size), label)
            return Sample(name, _own_copy(image, index), label)
        except OSError as error:
            return Sample(name, error, label)

    def _label(self, value: Any, index: int) -> int:
        try:
            label = self._labels[value] if isinstance(value, str) else operator.index(value)
        except KeyError, TypeError:
            raise InputError(
                f"the label of sample {index} must be a whole number or a name in classes, not {value!r:.60}"
            ) from None
        if not 0 <= label < self._limit:
            raise InputError(f"sample {index} has label {label}, outside the classes 0 to {self._limit - 1}")
        return label


def _own_copy(image: Any, index: int) -> Source:
    """A copy, because the data set may reuse its buffer while the image waits for a worker."""
    if isinstance(image, Image.Image):
        return image.copy()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    is_tensor = hasattr(image, "detach")
    array = image.detach().cpu().numpy() if is_tensor else image
    if isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.ndim in (2, 3):
        if array.ndim == 2:
            array = array[..., None]
        # A shape that fits both ways follows its library's habit: channels first in torch, last in NumPy.
        elif array.shape[0] in _CHANNELS and (is_tensor or array.shape[2] not in _CHANNELS):
            array = array.transpose(1, 2, 0)
        if array.shape[2] == 4:
            return Image.fromarray(array.copy())
        if array.shape[2] in _CHANNELS:
            return array.copy() if array.shape[2] == 3 else array.repeat(3, axis=2)
    raise InputError(
        f"the image of sample {index} must be a Pillow image, a uint8 array or tensor with 1, 3 or 4 "
        f"channels, the bytes of an image file, or a path, not {_kind(image)}"
    )


def _kind(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    return f"{len(value)} values" if isinstance(value, tuple | list) else f"a {type(value).__name__}"


def _is_unread_file(image: Any) -> bool:
    """Straight from `Image.open(path)`. The workers can then decode it, or keep its original bytes."""
    return (
        isinstance(image, Image.Image)
        and bool(getattr(image, "tile", None) and getattr(image, "filename", None))
        and image.tell() == 0
        and not getattr(image, "decoderconfig", None)
    )


def _own_classes(dataset: Any) -> list[str] | None:
    """torchvision's data sets name their classes, but a target transform may renumber them."""
    names = getattr(dataset, "wnids", None) or getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None):
        return None
    return sidecar.distinct(names) or None


def _reads_a_file_each(dataset: Any) -> bool:
    """One of torchvision's own data sets with no code of the user's. Those in memory gain nothing."""
    return (
        getattr(type(dataset).__getitem__, "__module__", "").startswith("torchvision.datasets.")
        and not any(getattr(dataset, hook, None) for hook in ("transform", "target_transform", "transforms"))
        and getattr(getattr(dataset, "loader", dataset), "__module__", "").startswith("torchvision.")
        and not hasattr(dataset, "data")
    )


def _is_plain_image_folder(dataset: Any) -> bool:
    """torchvision's ImageFolder with nothing changed, whose files the workers can read by themselves."""
    folder = sys.modules.get("torchvision.datasets.folder")
    return (
        folder is not None
        and type(dataset).__getitem__ is folder.DatasetFolder.__getitem__
        and dataset.loader in (folder.default_loader, folder.pil_loader)
        and dataset.transform is None
        and dataset.target_transform is None
    )
