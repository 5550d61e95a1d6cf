"""Checked opening of betons. FFCV itself trusts every table, and crashes or misreads on a damaged file."""

import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from ffcv.reader import Reader
from ffcv.types import TYPE_ID_HANDLER
from PIL.Image import DecompressionBombError

from sra_ffcv.beton import container, sidecar
from sra_ffcv.beton.blob import Blob
from sra_ffcv.beton.pixels import open_image
from sra_ffcv.errors import DamagedSampleError, InputError
from sra_ffcv.kernels import turbojpeg


class Beton:
    """A beton of images and labels, written here or by stock FFCV.

    `images` holds each sample's mode, width, height and data_ptr, and `sizes` its stored bytes. `classes` is
    None without a sidecar. `max_side` is the size that larger images were shrunk to, if any were.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.reader = self._open()
        self._location = str(self.path.absolute())
        image = self._field("image", container.IMAGE_FIELD, "RGB image")
        label = self._field("label", container.INT_FIELD, "integer")
        columns = self.reader.metadata.dtype.names
        self.image_field: str = self.reader.field_names[image]
        self.images: np.ndarray = self.reader.metadata[columns[image]]
        self.labels: np.ndarray = np.ascontiguousarray(self.reader.metadata[columns[label]], np.int64)
        self.sizes = self._check_tables()
        self._id, self.max_side = container.read_stamp(self.reader.field_descriptors[image]["arguments"])
        self.sidecar = self._read_sidecar(with_names=False)
        self.classes: list[str] | None = self.sidecar["classes"] if self.sidecar else None
        self.num_classes = int(self.labels.max()) + 1 if self.classes is None else len(self.classes)
        if (sample := _first((self.labels < 0) | (self.labels >= self.num_classes))) is not None:
            raise InputError(
                f"sample {sample} of {self.path} has label {self.labels[sample]}, "
                f"outside the classes 0 to {max(self.num_classes - 1, 0)}"
            )

    def __len__(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the content, wherever the file is copied: its tables, its id and some of its samples."""
        digest = hashlib.sha256((self._id or "").encode())
        # Pointers are left out: in stock FFCV's files they depend on the number of workers.
        for column in (self.labels, self.images["width"], self.images["height"], self.sizes):
            digest.update(np.ascontiguousarray(column).data)
        for index in np.unique(np.linspace(0, len(self) - 1, 64).astype(int)):
            digest.update(self._stored_bytes(index))
        return digest.hexdigest()[:32]

    def names(self) -> list[str] | None:
        """Each sample's source name. They are read on every call, and not kept."""
        content = self._read_sidecar(with_names=True)
        if content and len(content["names"]) != len(self):
            raise InputError(f"{sidecar.beside(self.path)} is damaged: it does not name every sample")
        return content["names"] if content else None

    def image(self, index: int) -> np.ndarray:
        """One decoded sample, as uint8 [height, width, 3]."""
        if not -len(self) <= index < len(self):
            raise InputError(f"{self.path} has no sample {index}: it holds {len(self):,}")
        index = int(index) % len(self)
        mode, width, height, _ = self.images[index].item()
        data = self._stored_bytes(index)
        try:
            if mode == container.RAW:
                return np.frombuffer(data, np.uint8).reshape(height, width, 3).copy()
            if (size := open_image(data).size) != (width, height):
                raise ValueError(f"it is {size[0]}x{size[1]}, but the table says {width}x{height}")
            return turbojpeg.decode(data, height, width)
        except (ValueError, OSError, DecompressionBombError) as error:
            raise DamagedSampleError(f"sample {index} of {self.path} is damaged: {error}", index) from None

    def _stored_bytes(self, index: int) -> bytes:
        return Blob(self._location, int(self.images["data_ptr"][index]), int(self.sizes[index])).read()

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"{self.path} is {cause}. Copy it again, or convert again")

    def _open(self) -> Reader:
        if not self.path.is_file():
            problem = "is not a beton file" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {problem}. `sra-ffcv convert` writes betons")
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            header = file.read(container.HEADER.size)
            if len(header) < container.HEADER.size:
                raise self._damaged(f"truncated or not a beton: it has only {size} bytes")
            version, fields, page_size, samples, table = container.HEADER.unpack(header)
            if version != container.VERSION or not fields or page_size.bit_count() != 1:
                raise InputError(f"{self.path} is not a beton in FFCV's format {container.VERSION}")
            types = file.read(fields * container.FIELD.size)[:: container.FIELD.size]
        if table == 0:
            raise self._damaged("unfinished: its writer stopped early")
        if samples == 0:
            raise InputError(f"{self.path} holds no samples")
        if size < table + samples * container.ALLOCATION.size:
            raise self._damaged(f"truncated: its tables end beyond its {size:,} bytes")
        if not all(TYPE_ID_HANDLER.get(kind) for kind in types):
            raise InputError(f"{self.path} has a custom field type, which only its author's code can read")
        try:
            return Reader(str(self.path))
        except Exception as error:  # Field descriptions are parsed by each field's own code.
            raise self._damaged("damaged: FFCV cannot read its field descriptions") from error

    def _field(self, name: str, kind: int, described: str) -> int:
        names = self.reader.field_names
        fitting = np.flatnonzero(self.reader.field_descriptors["type_id"] == kind).tolist()
        chosen = [index for index in fitting if names[index] == name] or fitting
        if len(chosen) != 1:
            raise InputError(
                f"{self.path} needs one {described} field, or one named {name!r}. Its fields are {names}"
            )
        return chosen[0]

    def _check_tables(self) -> np.ndarray:
        """Make sure that every image lies within the file, and return each one's size."""
        reader, images = self.reader, self.images
        samples, end = int(reader.num_samples), int(reader.header["alloc_table_ptr"])
        start = container.HEADER.size + reader.field_descriptors.nbytes + reader.metadata.nbytes
        if len(images) != samples or start > end:
            raise self._damaged("damaged: its table of samples overlaps the end of the file")
        pointers, sizes = reader.alloc_table["ptr"], reader.alloc_table["size"]
        if ((pointers < start) | (pointers > end) | (sizes > end - pointers)).any():
            raise self._damaged("damaged: its allocation table points outside the file's data")
        if (reader.alloc_table["sample_id"] >= samples).any():
            raise self._damaged("damaged: its allocation table names samples that it does not hold")
        page = int(reader.page_size)
        if (pointers % page + sizes > page).any():
            raise self._damaged("damaged: a sample crosses the end of its page")
        if not np.array_equal(pointers, images["data_ptr"]):
            # Several workers or fields wrote it. Among equal pointers the last is the one with the data.
            order = np.lexsort((sizes, pointers))
            found = order[np.searchsorted(pointers[order], images["data_ptr"], side="right") - 1]
            if (sample := _first(pointers[found] != images["data_ptr"])) is not None:
                raise self._damaged(f"truncated or damaged: sample {sample} points outside its tables")
            sizes = sizes[found]
        raw_size = 3 * images["width"].astype(np.uint64) * images["height"]
        wrong = np.where(images["mode"] == container.RAW, sizes != raw_size, images["mode"] != container.JPEG)
        if (sample := _first(wrong | (raw_size == 0))) is not None:
            raise self._damaged(f"damaged: sample {sample} has an impossible size or storage mode")
        return sizes

    def _read_sidecar(self, with_names: bool) -> dict[str, Any] | None:
        path = sidecar.beside(self.path)
        if not path.is_file() or (self._id is None and not sidecar.is_sidecar(path)):
            return None
        content = sidecar.read(path, with_names)
        if self._id is None or content.get("beton_id") != self._id:
            raise InputError(
                f"{path} is the sidecar of another conversion than {self.path.name}. "
                "Copy both from one run, or convert again"
            )
        return content


def _first(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None
