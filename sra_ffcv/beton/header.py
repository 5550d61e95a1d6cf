"""Checks that need only a beton's first bytes, and so need not wait seconds for FFCV's import."""

import os
from pathlib import Path

from sra_ffcv.beton import container
from sra_ffcv.errors import InputError


def check_header(path: Path) -> bytes:
    """Return the type of each field."""
    if not path.is_file():
        problem = "is not a beton file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. `sra-ffcv convert` writes betons")
    size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(container.HEADER.size)
        if len(header) < container.HEADER.size:
            raise damaged(path, f"truncated or not a beton: it has only {size} bytes")
        version, fields, page_size, samples, table = container.HEADER.unpack(header)
        if version != container.VERSION or not fields or page_size.bit_count() != 1:
            raise InputError(f"{path} is not a beton in FFCV's format {container.VERSION}")
        types = file.read(fields * container.FIELD.size)[:: container.FIELD.size]
    if table == 0:
        raise damaged(path, "unfinished: its writer stopped early")
    if samples == 0:
        raise InputError(f"{path} holds no samples")
    if size < table + types.count(container.IMAGE_FIELD) * samples * container.ALLOCATION.size:
        raise damaged(path, f"truncated: its tables end beyond its {size:,} bytes")
    return types


def training_beton(data_dir: str | os.PathLike[str]) -> Path:
    folder = Path(data_dir).expanduser()
    if folder.is_file():
        raise InputError(f"{folder} is a file. --data is the folder that holds train.beton")
    check_header(folder / "train.beton")
    return folder / "train.beton"


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is {cause}. Copy it again, or convert again")
