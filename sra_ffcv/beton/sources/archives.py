"""Lists the members of tar and zip archives. No name from an archive ever becomes a path on disk."""

import bz2
import contextlib
import gzip
import lzma
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from sra_ffcv.beton.blob import Blob
from sra_ffcv.beton.progress import printable
from sra_ffcv.beton.sources.parsing import parsing
from sra_ffcv.errors import InputError

ARCHIVE = re.compile(r"(.*)\.(?:zip|tar|tgz|tbz2|txz|tar\.gz|tar\.bz2|tar\.xz)", re.IGNORECASE | re.DOTALL)
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_ZIP_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
Spill = Callable[[IO[bytes]], Blob]


def members(name: str, archive: Blob, spill: Spill) -> Iterator[tuple[str, Blob]]:
    """`spill` copies a stream to a scratch file, which a compressed archive needs for random access."""
    with parsing(name):
        if archive.zipped is not None:
            with archive.open() as file:
                archive = spill(file)
        with archive.open() as file:
            start = file.read(tarfile.BLOCKSIZE)
            file.seek(0)
            is_tar = start[257:262] == b"ustar"
            if not is_tar and (decompress := _COMPRESSED.get(start[:3])):
                archive = spill(decompress(file))
        is_zip = not is_tar and (start.startswith(b"PK") or name.lower().endswith(".zip"))
        yield from _zip_members(name, archive) if is_zip else _tar_members(archive)


def _clean(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/")).lstrip("/")


def _zip_members(name: str, archive: Blob) -> Iterator[tuple[str, Blob]]:
    with archive.open() as file, zipfile.ZipFile(file) as packed:
        for member in packed.infolist():
            if member.flag_bits & _ENCRYPTED:
                raise InputError(f"{printable(name)} has a password. Unpack it, and pass the folder")
            if member.is_dir():
                continue
            if member.compress_type not in _ZIP_METHODS:
                raise InputError(
                    f"{printable(name)} is compressed in a way that Python cannot read, such as Deflate64. "
                    "Unpack it, and pass the folder"
                )
            path = member.filename
            if not member.flag_bits & _UTF8_NAME:
                # macOS and Linux write UTF-8 names without saying so.
                with contextlib.suppress(UnicodeError):
                    path = path.encode("cp437").decode("utf-8")
            start = archive.offset + member.header_offset
            yield _clean(path), Blob(archive.path, start, member.file_size, member)


def _tar_members(archive: Blob) -> Iterator[tuple[str, Blob]]:
    blobs: dict[str, Blob] = {}
    links: dict[str, str] = {}
    with archive.open() as file, tarfile.open(fileobj=file, mode="r:") as packed:
        while member := packed.next():
            packed.members.clear()  # type: ignore[attr-defined]  # It would keep a kilobyte for each.
            name = _clean(member.name)
            if member.islnk() or member.issym():
                base = posixpath.dirname(name) if member.issym() else ""
                links[name] = _clean(posixpath.join(base, member.linkname))
            elif member.issparse():
                raise InputError(f"{printable(name)} is a sparse file. Unpack its tar, and pass the folder")
            elif member.isfile():
                blobs[name] = Blob(archive.path, archive.offset + member.offset_data, member.size)
                yield name, blobs[name]
        # tarfile takes a cut or garbled header for the end, which would drop the rest without a word.
        file.seek(packed.offset)
        end = file.read(1 << 20)
        if len(end) < tarfile.BLOCKSIZE or any(end):
            raise tarfile.ReadError(f"no proper end after {len(blobs):,} files")
    for name, target in links.items():
        # A link that leads out of the archive is never followed. It counts as an empty file.
        yield name, blobs.get(target, Blob(archive.path, 0, 0))
