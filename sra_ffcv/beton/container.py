"""The bytes of a beton with the fields `image` and `label`.

Importing any part of FFCV takes seconds, which is longer than many whole conversions. So the records of its
file format (version 2) are declared here, and the tests hold them to what FFCV's own writer produces.
"""

import hashlib
import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

VERSION = 2
HEADER = struct.Struct("<HHIQQ")  # version, fields, page size, samples, where the allocation table starts
FIELD = struct.Struct("<B16s1024s")  # type, name, arguments
INT_FIELD, IMAGE_FIELD = 1, 2
JPEG, RAW = 0, 1
PAGE_SIZE = 8 << 20
_ROW = struct.Struct("<BHHQ3xq")  # mode, width, height, pointer, label
ALLOCATION = struct.Struct("<QQQ")  # sample, pointer, size

# FFCV ignores the arguments of an image field. Ours hold a mark and a Stamp, which so stays with the beton.
_STAMP = struct.Struct("<8s16sI16s")
_MARK = b"sra-ffcv"


class Stored(NamedTuple):
    """One image as it lies in a beton."""

    mode: int
    width: int
    height: int
    data: bytes
    crc: int
    shrunk: bool


class Stamp(NamedTuple):
    """The id that the sidecar must repeat, the size that images were shrunk to, and the samples' checksum."""

    beton_id: str | None = None
    max_side: int | None = None
    checksum: bytes | None = None


def read_stamp(arguments: np.ndarray) -> Stamp:
    """Stock FFCV's files give an empty stamp."""
    mark, beton_id, max_side, checksum = _STAMP.unpack_from(arguments.tobytes())
    return Stamp(beton_id.hex(), max_side or None, checksum) if mark == _MARK else Stamp()


class Checksum:
    """Covers every sample's bytes and label, in order. Workers supply the CRC-32 of the bytes."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, crc: int, label: int) -> None:
        self._hash.update(struct.pack("<Iq", crc, label))

    def value(self) -> bytes:
        return self._hash.digest()[:16]


class Container:
    """Appends up to `capacity` samples to an open file. It is a beton only after `finish`."""

    def __init__(self, file: BinaryIO, capacity: int) -> None:
        self._file = file
        self._page_size = PAGE_SIZE
        self._rows, self._allocations = bytearray(), bytearray()
        self._checksum = Checksum()
        self._end = file.seek(HEADER.size + 2 * FIELD.size + capacity * _ROW.size)
        self.samples = 0

    def append(self, image: Stored, label: int) -> None:
        size = len(image.data)
        # No sample may cross a page boundary. Doubling the page only removes boundaries, so it is safe late.
        while size > self._page_size:
            self._page_size *= 2
        room = -self._end % self._page_size
        if size > room:
            self._end = self._file.seek(self._end + room)
        self._file.write(image.data)
        self._rows += _ROW.pack(image.mode, image.width, image.height, self._end, label)
        self._allocations += ALLOCATION.pack(self.samples, self._end, size)
        self._checksum.add(image.crc, label)
        self._end += size
        self.samples += 1

    def finish(self, described_by: Sequence[Sequence[str]], shrunk_to: int | None) -> str:
        """Write the tables and return the id, which covers the samples and the lists that describe them."""
        checksum = self._checksum.value()
        content = hashlib.sha256(checksum + self._rows)
        for texts in described_by:
            content.update("\0".join(texts).encode(errors="surrogatepass"))
        beton_id = content.digest()[:16]
        self._file.write(self._allocations)
        self._file.seek(0)
        self._file.write(HEADER.pack(VERSION, 2, self._page_size, self.samples, self._end))
        self._file.write(
            FIELD.pack(IMAGE_FIELD, b"image", _STAMP.pack(_MARK, beton_id, shrunk_to or 0, checksum))
        )
        self._file.write(FIELD.pack(INT_FIELD, b"label", b""))
        self._file.write(self._rows)
        return beton_id.hex()
