"""SVHN's cropped digits."""

import numpy as np

from sra_ffcv.beton.progress import some
from sra_ffcv.beton.sources.dataset import Dataset, Options, Split
from sra_ffcv.beton.sources.files import Files, basename
from sra_ffcv.beton.sources.parsing import load_mat, parsing
from sra_ffcv.errors import InputError

_TRAIN, _TEST, _EXTRA = (f"{part}_32x32.mat" for part in ("train", "test", "extra"))
_DIGITS = {number: str(number % 10) for number in range(11)}  # Digit 0 is stored as 10.


def matches(files: Files, options: Options) -> bool:
    return bool(files.named(_TRAIN, _TEST))


def read(files: Files, options: Options) -> Dataset:
    found = files.named(_TRAIN, _TEST)
    places = sorted({name.removesuffix(basename(name)) for name in found})
    if len(places) > 1:
        raise InputError(f"there are SVHN files in each of {some(places)}. Pass the folder that you want")
    train, test, extra = (places[0] + name for name in (_TRAIN, _TEST, _EXTRA))
    splits = {}
    if train in found or options.with_extra:
        splits["train"] = _split(files, [train, extra] if options.with_extra else [train])
    if test in found:
        splits["test"] = _split(files, [test])
    if extra in files.others:
        files.take(extra)
        files.notes.append(f"Left out {_EXTRA}. Pass --with-extra to train on it too")
    return Dataset("SVHN", splits, [str(digit) for digit in range(10)])


def _split(files: Files, parts: list[str]) -> Split:
    names: list[str] = []
    labels: list[str] = []
    images: list[np.ndarray] = []
    for name in parts:
        with parsing(name):
            content = load_mat(files.take(name))
            numbers = content["y"].ravel().tolist()
            if content["X"].dtype != np.uint8:
                raise ValueError(f"its pixels are {content['X'].dtype}, not uint8")
            images.extend(content["X"].reshape(32, 32, 3, len(numbers)).transpose(3, 0, 1, 2))
            labels += (_DIGITS[number] for number in numbers)
            names += (f"{name}:{row}" for row in range(len(numbers)))
    return Split.of(names, labels, images)
