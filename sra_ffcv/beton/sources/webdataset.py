"""WebDataset shards: tars of `<key>.jpg` with `<key>.cls`, or with a `<key>.json` that has a label."""

import json

from sra_ffcv.beton.progress import bar, counted, some
from sra_ffcv.beton.sources.dataset import Dataset, Options, Split
from sra_ffcv.beton.sources.files import Files, basename, parent
from sra_ffcv.beton.sources.parsing import parsing
from sra_ffcv.beton.sources.splits import group_shards, shard_number, split_in
from sra_ffcv.errors import InputError


def matches(files: Files, options: Options) -> bool:
    # Numbered shards without labels must not pass for class folders.
    return bool(_numbered_shards(files)) or any(f"{_key(name)}.cls" in files.others for name in files.images)


def read(files: Files, options: Options) -> Dataset:
    if files.repeated:
        raise InputError(
            f"several samples of one shard are named {some(files.repeated)}. Give each its own key"
        )
    held: dict[str, dict[str, str]] = {shard: {} for shard in _numbered_shards(files)}
    for name in files.images:
        key, shard = _key(name), _shard(files, name)
        if (first := held.setdefault(shard, {}).setdefault(key, name)) != name:
            raise InputError(f"one sample has two images: {some([first, name])}. Write shards with one each")
    for name in files.others:
        if name.endswith(".cls"):
            held.setdefault(_shard(files, name), {}).setdefault(_key(name), f"{_key(name)}.jpg")
    groups, _ = group_shards(held)
    _check_counts(
        files, {split: sum(len(held[shard]) for shard in shards) for split, shards in groups.items()}
    )
    splits = {}
    for split, shards in groups.items():
        names = [name for shard in shards for name in held[shard].values()]
        found = [_label(files, _key(name), options) for name in bar("labels", files.progress, names)]
        labels = [label for label in found if label is not None]
        if not labels and split != "train":
            files.leave_out(names, f"of the {split} split, which has no labels")
        elif len(labels) < len(names):
            raise InputError(
                f"{some([names[found.index(None)]])} has no label. Each image in a shard needs a .cls file, "
                "or a .json file with the key label or the one given as --label-column. "
                "If each tar is a class, pass --layout folders"
            )
        else:
            splits[split] = Split.of(names, labels, files.take_images(names))
    return Dataset("WebDataset", splits, unrotated=any("imagenet" in shard.lower() for shard in held))


def _numbered_shards(files: Files) -> list[str]:
    """Tars such as `train-0000.tar`. A zip, a year or a version is more likely something else."""
    digits = {
        folder: found[2]
        for folder, archive in files.opened.items()
        if not archive.lower().endswith(".zip") and (found := shard_number(basename(folder)))
    }
    shortest = 2 if len(digits) > 1 else 4
    return list(digits) if any(each[0] == "0" and len(each) >= shortest for each in digits.values()) else []


def _key(name: str) -> str:
    """The files of one sample agree up to the first dot of their last part."""
    dot = name.find(".", name.rfind("/") + 1)
    return name if dot < 0 else name[:dot]


def _shard(files: Files, name: str) -> str:
    folder = parent(name)
    while folder and folder not in files.opened:
        folder = parent(folder)
    return folder or (name.partition("/")[0] if "/" in name and split_in(name.partition("/")[0]) else "")


def _label(files: Files, key: str, options: Options) -> str | None:
    plain, described = files.others.pop(f"{key}.cls", None), files.others.pop(f"{key}.json", None)
    label = None
    if plain and not options.label_column:
        label = plain.read().decode(errors="replace").strip()
    elif described:
        with parsing(f"{key}.json"):
            label = json.loads(described.read()).get(options.label_column or "label")
    return str(label) if isinstance(label, str | int) and str(label) not in ("", "-1") else None


def _check_counts(files: Files, counts: dict[str, int]) -> None:
    """timm's `_info.json` is the only way to tell that the last shards are missing."""
    for info in files.named("_info.json"):
        with parsing(info):
            listed = json.loads(files.take(info).read()).get("splits", {})
            expected = {split_in(name): split.get("num_samples") for name, split in listed.items()}
        for split, count in counts.items():
            if expected.get(split) not in (None, count):
                raise InputError(
                    f"the {split} shards hold {counted(count, 'sample')}, "
                    f"but {info} lists {expected[split]}. Download the missing shards"
                )
        if absent := [split for split in expected if split and split not in counts]:
            files.notes.append(f"{info} also lists {some(absent)}, of which there is no shard")
