"""Every file of a source by its relative name, whether it lies on disk or in an archive."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from sra_ffcv.beton.blob import Blob
from sra_ffcv.beton.progress import bar, counted, some
from sra_ffcv.beton.sources import archives
from sra_ffcv.beton.sources.parsing import parsing
from sra_ffcv.beton.sources.splits import WORDNET_ID, shard_number, split_in
from sra_ffcv.beton.storage import Source
from sra_ffcv.errors import InputError

TABLE_SUFFIXES = ("csv", "tsv", "txt")
# Pillow cannot read the second row. Those files are reported as unreadable, rather than passed over.
IMAGE_SUFFIXES = {
    *("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "avif", "gif", "bmp", "tif", "tiff", "tga", "jp2"),
    *("ppm", "pgm", "pbm", "pnm", "heic", "heif", "jxl"),
}
_NO_IMAGE_SUFFIXES = {"cls", "json", "xml", *TABLE_SUFFIXES}
_IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP", re.DOTALL)
_CLUTTER = re.compile(
    r"(^|/)(\.|(__MACOSX|__pycache__|@eaDir|lost\+found|\$RECYCLE\.BIN|Thumbs\.db|desktop\.ini)(/|$))"
)


def suffix(name: str) -> str:
    _, dot, ending = basename(name).rpartition(".")
    return ending.lower() if dot else ""


def basename(name: str) -> str:
    return name.rpartition("/")[2]


def parent(name: str) -> str:
    return name.rpartition("/")[0]


class Files:
    """A reader takes the files that it uses, so those that remain are the ones it ignored."""

    def __init__(self, source: Path, scratch: Callable[[], Path], progress: bool) -> None:
        self.source, self.scratch, self.progress = source, scratch, progress
        self.images: dict[str, Blob] = {}
        self.others: dict[str, Blob] = {}
        self.opened: dict[str, str] = {}  # the folder under which each open archive appears, and its name
        self.missing: set[str] = set()  # images that a list names, but that are not there
        self.repeated: list[str] = []  # images whose name came twice. As on unpacking, the last one counts
        self.notes: list[str] = []
        self._clutter = 0
        self._empty: list[str] = []
        # A table stands for the folder that holds its images.
        self.root = source.parent if source.is_file() and suffix(source.name) in TABLE_SUFFIXES else source
        if self.root.is_dir():
            self._add(self._walk(str(self.root.absolute()), "", frozenset()))
            return
        blob = Blob(str(source.absolute()), 0, source.stat().st_size)
        is_archive = archives.ARCHIVE.fullmatch(source.name)
        self._add(archives.members(source.name, blob, self.spill) if is_archive else [(source.name, blob)])

    def __iter__(self) -> Iterator[str]:
        yield from self.images
        yield from self.others

    def __len__(self) -> int:
        return len(self.images) + len(self.others)

    def named(self, *names: str) -> list[str]:
        """The files, other than images, that have one of these names in any folder."""
        return [name for name in self.others if name.endswith(names) and basename(name) in names]

    def above(self, name: str, levels: int) -> Path | None:
        """A file that belongs to the data set although SOURCE points further in."""
        folders = self.source.resolve().parents[:levels]
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    def take(self, name: str) -> Blob:
        if name not in self.others:
            raise InputError(f"{self.source} is incomplete: {some([name])} is missing. Download it again")
        return self.others.pop(name)

    def take_images(self, names: Sequence[str]) -> list[Source]:
        self.missing.update(name for name in names if name not in self.images)
        missing = FileNotFoundError("the file is missing")
        return [self.images.pop(name, missing) for name in names]

    def leave_out(self, images: list[str], reason: str) -> None:
        if images:
            self.take_images(images)
            self.notes.append(f"Left out {counted(len(images), 'image')} {reason}: {some(images)}")

    def ignored(self) -> list[str]:
        """Lines for the summary, once the reader is done."""
        self.leave_out(list(self.images), "without a label")
        shut = self._archives()
        rest = [name for name in self.others if name not in shut]
        found = {
            "unopened archive": list(shut),
            "other file": rest,
            "empty folder": self._empty,
            "repeated image": self.repeated,
        }
        lines = [f"Ignored {counted(len(each), kind)}: {some(each)}" for kind, each in found.items() if each]
        if self._clutter:
            lines.append(f"Ignored {counted(self._clutter, 'hidden or system file')}")
        return self.notes + lines

    def spill(self, stream: IO[bytes]) -> Blob:
        path = self.scratch()
        with path.open("wb") as file, bar("unpacking", self.progress, unit="B", unit_scale=True) as shown:
            while block := stream.read(1 << 20):
                shown.update(file.write(block))
            return Blob(str(path.absolute()), 0, file.tell())

    def open_archives(self, names: Iterable[str] | None = None) -> bool:
        """Show `a/b.tar` as the folder `a/b`. Returns whether there was any to open."""
        shut = self._archives()
        chosen = {name: shut[name] for name in (shut if names is None else names)}
        if chosen:
            self._add(each for name, folder in chosen.items() for each in self._members(name, folder))
        return bool(chosen)

    def open_missing_parts(self) -> None:
        """Open the archives whose names show that they are part of the data set and not yet unpacked."""
        while shut := self._archives():
            unpacked = set()
            for folder in {parent(name) for name in self.images}:
                parts = folder.split("/")
                unpacked |= {("/".join(parts[:depth]), split_in(part)) for depth, part in enumerate(parts)}
            wanted = [
                name
                for name, folder in shut.items()
                if WORDNET_ID.fullmatch(stem := basename(folder))
                or stem.startswith("ILSVRC2012_devkit")
                or (shard_number(stem) and split_in(stem))
                or (self.images and split_in(stem) and (parent(name), split_in(stem)) not in unpacked)
            ]
            # Archives within these wait for the next round, so that one which holds itself cannot loop.
            if not self.open_archives(name for name in wanted if self._depth(name) < 3):
                return

    def _depth(self, name: str) -> int:
        return sum(name[:at] in self.opened for at, letter in enumerate(name) if letter == "/")

    def _archives(self) -> dict[str, str]:
        return {name: found[1] for name in self.others if (found := archives.ARCHIVE.fullmatch(name))}

    def _members(self, archive: str, folder: str) -> Iterator[tuple[str, Blob]]:
        self.opened[folder] = archive
        for name, blob in archives.members(archive, self.others.pop(archive), self.spill):
            # `cats.zip` may or may not hold a folder `cats`.
            yield f"{folder}/{name.removeprefix(basename(folder) + '/')}", blob

    def _add(self, found: Iterable[tuple[str, Blob]]) -> None:
        for name, blob in bar("listing", self.progress, found, unit=" files"):
            if _CLUTTER.search(name):
                self._clutter += 1
            elif not _is_image(name, blob):
                self.others[name] = blob
            else:
                if name in self.images:
                    self.repeated.append(name)
                self.images[name] = blob

    def _walk(self, folder: str, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, Blob]]:
        # Links to folders are followed, since subsets are often made of them, but not round a loop.
        if (real := os.path.realpath(folder)) in above:
            return
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        if prefix and not entries:
            self._empty.append(prefix)
        for entry in entries:
            if entry.is_dir() and not _CLUTTER.search(entry.name):
                yield from self._walk(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif not entry.is_dir():
                size = entry.stat().st_size if entry.is_file() else 0
                if not size and not suffix(entry.name) and not Path(entry.path).exists():
                    raise InputError(f"{some([entry.path])} is a link that leads nowhere. Mend or remove it")
                yield prefix + entry.name, Blob(entry.path, 0, size)


def _is_image(name: str, blob: Blob) -> bool:
    ending = suffix(name)
    if ending in IMAGE_SUFFIXES or ending in _NO_IMAGE_SUFFIXES or not blob.size:
        return ending in IMAGE_SUFFIXES
    # Downloads often have names such as `photo` or `photo.jpg_large`.
    with parsing(name), blob.open() as file:
        return bool(_IMAGE_START.match(file.read(12)))
