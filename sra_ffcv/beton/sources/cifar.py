"""CIFAR-10 and CIFAR-100, in their Python version."""

import io
import pickle
from typing import Any

import numpy as np

from sra_ffcv.beton.progress import some
from sra_ffcv.beton.sources.dataset import Dataset, Options, Split
from sra_ffcv.beton.sources.files import Files, basename
from sra_ffcv.beton.sources.parsing import parsing
from sra_ffcv.errors import InputError

# By the name of the file of class names: the title, the prefix of the keys, and each split's files.
_KINDS = {
    "batches.meta": (
        "CIFAR-10",
        "",
        {"train": [f"data_batch_{n}" for n in range(1, 6)], "test": ["test_batch"]},
    ),
    "meta": ("CIFAR-100", "fine_", {"train": ["train"], "test": ["test"]}),
}


def matches(files: Files, options: Options) -> bool:
    return bool(_metas(files))


def read(files: Files, options: Options) -> Dataset:
    meta, *more = _metas(files)
    if more:
        raise InputError(f"there are several CIFAR data sets: {some([meta, *more])}. Pass the folder of one")
    title, prefix, parts = _KINDS[basename(meta)]
    folder = meta.removesuffix(basename(meta))
    with parsing(meta):
        classes = [_text(name) for name in _load(files, meta)[f"{prefix}label_names"]]
    splits = {}
    for split, batches in parts.items():
        names: list[str] = []
        labels: list[str] = []
        images: list[np.ndarray] = []
        for name in (folder + batch for batch in batches):
            with parsing(name):
                batch = _load(files, name)
                numbers = batch[f"{prefix}labels"]
                images.extend(batch["data"].pixels().reshape(len(numbers), 3, 32, 32).transpose(0, 2, 3, 1))
                labels += map(dict(enumerate(classes)).__getitem__, numbers)
                names += (f"{name}:{row}" for row in range(len(numbers)))
        splits[split] = Split.of(names, labels, images)
    return Dataset(title, splits, classes)


def _metas(files: Files) -> list[str]:
    """Where each data set's class names should be, going by its batches."""
    ten = {
        name.removesuffix(basename(name)) + "batches.meta"
        for name in files.named("data_batch_1", "test_batch")
    }
    hundred = {name.removesuffix(basename(name)) + "meta" for name in files.named("train", "test")}
    return sorted(ten | (hundred & files.others.keys()))


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _load(files: Files, name: str) -> dict[str, Any]:
    content = _Unpickler(io.BytesIO(files.take(name).read()), encoding="bytes").load()
    return {_text(key): value for key, value in content.items()}


class _Recorded:
    """Stands in for NumPy's constructors, and only records what the pickle would have passed to them."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def pixels(self) -> np.ndarray:
        if hasattr(self, "state"):
            _, shape, _, fortran, data = self.state
        else:
            data, _, shape, order = self.arguments
            fortran = order == "F"
        return np.frombuffer(data, np.uint8).reshape(shape, order="F" if fortran else "C")


class _Unpickler(pickle.Unpickler):
    """A pickle can call any function that it names. This one is given nothing that has an effect."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        ):
            return _Recorded
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, encoding: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it would run {module}.{name}, which CIFAR's files never do")
