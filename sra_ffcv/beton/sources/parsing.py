"""Turns the errors of other people's parsers into one line that names the file."""

import contextlib
from collections.abc import Iterator
from typing import Any

import charset_normalizer
lazy import scipy.io  # It takes longer to import than a small conversion does.

from sra_ffcv.beton.blob import Blob
from sra_ffcv.beton.progress import printable
from sra_ffcv.errors import InputError, one_line


@contextlib.contextmanager
def parsing(name: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # On a damaged file, parsers raise errors of any type.
        if isinstance(error, OSError) and error.errno:
            raise
        cause = f"{type(error).__name__}: {one_line(error):.160}"
        raise InputError(printable(f"{name} is truncated or damaged ({cause}). Download it again")) from None


def decode_text(data: bytes) -> str:
    """Text as editors and spreadsheets save it."""
    found = charset_normalizer.from_bytes(data, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"])
    return str(found.best() or "")


def load_mat(blob: Blob, **settings: Any) -> dict[str, Any]:
    with blob.open() as file:
        return scipy.io.loadmat(file, **settings)
