"""The place of a file's bytes, on disk or inside an archive. Reading one unpacks nothing."""

import io
import os
import struct
import zipfile
from typing import IO, Any, NamedTuple

_ZIP_HEADER = struct.Struct("<26xHH")  # the lengths of the name and extra field that precede a member's data


class Blob(NamedTuple):
    path: str
    offset: int
    size: int
    zipped: zipfile.ZipInfo | None = None

    def open(self) -> IO[bytes]:
        if self.zipped is None:
            return io.BufferedReader(_Window(io.FileIO(self.path), self.offset, self.size))
        length = _ZIP_HEADER.size
        start = self.offset + length
        start += sum(_ZIP_HEADER.unpack(Blob(self.path, self.offset, length).read()))
        # A ZipFile would read the whole directory of the archive again, in every worker.
        packed = Blob(self.path, start, self.zipped.compress_size).open()
        return zipfile.ZipExtFile(packed, "r", self.zipped, close_fileobj=True)  # type: ignore[return-value]

    def read(self) -> bytes:
        if self.zipped is not None:
            with self.open() as member:
                return member.read()
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.pread(descriptor, self.size, self.offset)
        finally:
            os.close(descriptor)


class _Window(io.RawIOBase):
    """A stretch of a file, as a file."""

    def __init__(self, file: io.FileIO, offset: int, size: int) -> None:
        self._file, self._offset, self._size, self._position = file, offset, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer)[: max(0, self._size - self._position)]
        count = os.preadv(self._file.fileno(), [wanted], self._offset + self._position)
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
