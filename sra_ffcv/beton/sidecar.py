"""The JSON file beside a beton. docs/convert.md specifies it.

Every later release must read every earlier version. New keys may be added freely, because readers ignore
the ones they do not know. The version rises only when an existing key changes its meaning.
"""

import collections
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from sra_ffcv.errors import InputError

FORMAT, VERSION = "sra-ffcv", 1
_START = json.dumps({"format": FORMAT})[:-1].encode()
# The names, which can be a hundred megabytes, follow the first line, so opening a beton need not read them.
_END_OF_HEAD = ', "names":\n'


def beside(beton: Path) -> Path:
    return beton.with_suffix(".json")


def distinct(classes: Sequence[Any]) -> list[str]:
    """Two classes may share a name, as ImageNet's two cranes do. Their labels then tell them apart."""
    names = [str(name) for name in classes]
    uses = collections.Counter(names)
    return [name if uses[name] == 1 else f"{name} ({label})" for label, name in enumerate(names)]


def write(file: TextIO, head: dict[str, Any], names: Sequence[str]) -> None:
    file.write(json.dumps({"format": FORMAT, "version": VERSION, **head})[:-1] + _END_OF_HEAD)
    file.write(json.dumps(names, indent=0))
    file.write("}\n")


def is_sidecar(path: Path) -> bool:
    """Whether this is or was a sidecar at all: `train.json` is also a common name for annotations."""
    with path.open("rb") as file:
        cut_or_garbled = _START.startswith(file.read(len(_START)))
    return cut_or_garbled or _load(path, with_names=False) is not None


def read(path: Path, with_names: bool = False) -> dict[str, Any]:
    content = _load(path, with_names)
    if content is not None and content.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {content.get('version')}, and this release reads up to {VERSION}. "
            "Upgrade sra-ffcv"
        )
    lists = ("classes", "names") if with_names else ("classes",)
    if content is None or not all(isinstance(content.get(key), list) for key in lists):
        raise InputError(f"{path} is damaged or is not a sidecar. Copy it again, or convert again")
    return content


def _load(path: Path, with_names: bool) -> dict[str, Any] | None:
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = file.readline()
            skip_names = head.endswith(_END_OF_HEAD) and not with_names
            content = json.loads(head + ("null}" if skip_names else file.read()))
    except ValueError:
        return None
    return content if isinstance(content, dict) and content.get("format") == FORMAT else None
