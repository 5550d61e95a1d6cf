"""What the names of folders and shards say about splits."""

import functools
import re
from collections.abc import Iterable, Sequence

from sra_ffcv.beton.progress import some
from sra_ffcv.errors import InputError

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
WORDNET_ID = re.compile(r"n\d{8}")
_NUMBERED = re.compile(r"(.*[-_.]|)([0-9]+)")
_SHARD_OF = re.compile(r"(.*?)([0-9]+)-of-([0-9]+).*")


@functools.lru_cache(maxsize=4096)
def split_in(name: str) -> str | None:
    """The one split that a name mentions, as in `Val`, `seg_train` or `trainLabels.csv`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    found = {SPLIT_WORDS[word.lower()] for word in words if word.lower() in SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


def split_of_path(path: str) -> str | None:
    """The split that the innermost part of a path mentions."""
    return next(filter(None, map(split_in, reversed(path.split("/")))), None)


def shard_number(stem: str) -> tuple[str, int | None, str] | None:
    """The series, its length if the name gives it, and the digits of the shard's own number."""
    if found := _SHARD_OF.fullmatch(stem):
        return found[1], int(found[3]), found[2]
    return (found[1], None, found[2]) if (found := _NUMBERED.fullmatch(stem)) else None


def group_shards(shards: Iterable[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Each split's shards, checked to be complete, and the shards that belong to no split."""
    groups: dict[str | None, list[str]] = {}
    for shard in sorted(shards):
        groups.setdefault(split_of_path(shard), []).append(shard)
    others = groups.pop(None, [])
    splits = {split: names for split, names in groups.items() if split}
    if "train" not in splits and others:
        splits["train"], others = others, []
    for split, names in splits.items():
        _check_complete(split, names)
    return splits, others


def _check_complete(split: str, shards: Sequence[str]) -> None:
    places = sorted({shard.rpartition("/")[0] or "." for shard in shards})
    if len(places) > 1:
        raise InputError(f"there are {split} shards in each of {some(places)}. Pass the folder that you want")
    series: dict[tuple[str, int | None], list[str]] = {}
    for shard in shards:
        if found := shard_number(shard.removesuffix(".parquet")):
            series.setdefault(found[:2], []).append(found[2])
    if len(series) > 1 or any(len(set(digits)) < len(digits) for digits in series.values()):
        raise InputError(f"the {split} shards are of several sets: {some(shards, 4)}. Keep only one set")
    for (_, total), digits in series.items():
        present = set(map(int, digits))
        if total:
            expected = range(1, total + 1) if max(present) == total else range(total)
        elif any(each.startswith("0") for each in digits):
            expected = range(max(present) + 1)  # WebDataset and the hub count from 0.
        else:
            expected = range(min(present), max(present) + 1)  # The number may be a year or a size.
        if (absent := next((number for number in expected if number not in present), None)) is not None:
            raise InputError(
                f"{split} has only {len(present):,} of its {len(expected):,} shards: number {absent} is the "
                f"first missing beside {some(shards[:1])}. Download the rest, or renumber them from 0"
            )
