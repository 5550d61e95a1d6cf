"""Food-101, whose splits share one folder of images and are told apart by lists."""

import json

from sra_ffcv.beton.sources.dataset import Dataset, Options, Split
from sra_ffcv.beton.sources.files import Files, basename, parent
from sra_ffcv.beton.sources.parsing import parsing
from sra_ffcv.errors import InputError

_LISTS = ("train.json", "test.json", "train.txt", "test.txt")


def matches(files: Files, options: Options) -> bool:
    return _root(files) is not None or _points_at_images(files)


def read(files: Files, options: Options) -> Dataset:
    if (root := _root(files)) is None:
        raise InputError(
            f"{files.source} holds Food-101's training and test images together. Pass the folder above it"
        )
    splits = {}
    for split in ("train", "test"):
        listed = f"{root}meta/{split}.json"
        if listed not in files.others and (plain := f"{root}meta/{split}.txt") in files.others:
            listed = plain
        with parsing(listed):
            text = files.take(listed).read().decode("utf-8-sig")
            groups = json.loads(text).values() if listed.endswith(".json") else [text.split()]
            entries = sorted(entry for group in groups for entry in group)
        names = [f"{root}images/{entry}.jpg" for entry in entries]
        splits[split] = Split.of(names, [parent(entry) for entry in entries], files.take_images(names))
    return Dataset("Food-101", splits, unrotated=True)


def _root(files: Files) -> str | None:
    for name in files.named(*_LISTS):
        root = parent(name).removesuffix("meta")
        if basename(parent(name)) == "meta" and any(
            each.startswith(f"{root}images/") for each in files.images
        ):
            return root
    return None


def _points_at_images(files: Files) -> bool:
    return files.source.resolve().name == "images" and files.above("meta/train.json", levels=1) is not None
