"""Checked access to a beton's images. FFCV trusts every table, and crashes or misreads on a damaged file."""

import os
from pathlib import Path

import numpy as np
from ffcv.reader import Reader
from ffcv.types import TYPE_ID_HANDLER

from sra_ffcv.beton import container
from sra_ffcv.beton.blob import Blob
from sra_ffcv.beton.header import check_header, damaged
from sra_ffcv.beton.storage import jpeg_size
from sra_ffcv.errors import DamagedSampleError, InputError
from sra_ffcv.kernels import turbojpeg


def open_reader(path: Path) -> Reader:
    if not all(TYPE_ID_HANDLER.get(kind) for kind in check_header(path)):
        raise InputError(f"{path} has a custom field type, which only its author's code can read")
    try:
        return Reader(str(path))
    except Exception as error:  # Field descriptions are parsed by each field's own code.
        raise damaged(path, "damaged: FFCV cannot read its field descriptions") from error


class StoredImages:
    """The image field of any beton.

    `images` holds each sample's mode, width, height and data_ptr, and `sizes` its stored bytes. `max_side` is
    the size that larger images were shrunk to, if any were.
    """

    def __init__(self, path: str | os.PathLike[str], field: str = "image") -> None:
        self.path = Path(path).expanduser()
        self.reader = open_reader(self.path)
        self._location = str(self.path.absolute())
        at = self._field(field, container.IMAGE_FIELD, "RGB image")
        self.image_field: str = self.reader.field_names[at]
        self.images = self._column(at)
        self.sizes = self._check_tables()
        self.stamp = container.read_stamp(self.reader.field_descriptors[at]["arguments"])
        self.max_side = self.stamp.max_side

    def __len__(self) -> int:
        return len(self.images)

    def image(self, index: int) -> np.ndarray:
        """One decoded sample, as uint8 [height, width, 3]."""
        if not -len(self) <= index < len(self):
            raise InputError(f"{self.path} has no sample {index}: it holds {len(self):,}")
        index = int(index) % len(self)
        return self.decode(index, self.stored_bytes(index))

    def stored_bytes(self, index: int) -> bytes:
        return Blob(self._location, int(self.images["data_ptr"][index]), int(self.sizes[index])).read()

    def decode(self, index: int, data: bytes) -> np.ndarray:
        mode, width, height, _ = self.images[index].item()
        try:
            if mode == container.RAW:
                return np.frombuffer(data, np.uint8).reshape(height, width, 3).copy()
            if jpeg_size(data) != (width, height):
                raise ValueError(f"it is not the {width}x{height} JPEG that the table describes")
            return turbojpeg.decode(data, height, width)
        except ValueError as error:
            raise DamagedSampleError(f"sample {index} of {self.path} is damaged: {error}", index) from None

    def _column(self, field: int) -> np.ndarray:
        return self.reader.metadata[self.reader.metadata.dtype.names[field]]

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
            raise damaged(self.path, "damaged: its table of samples overlaps the end of the file")
        pointers, sizes = reader.alloc_table["ptr"], reader.alloc_table["size"]
        if ((pointers < start) | (pointers > end) | (sizes > end - pointers)).any():
            raise damaged(self.path, "damaged: its allocation table points outside the file's data")
        if (reader.alloc_table["sample_id"] >= samples).any():
            raise damaged(self.path, "damaged: its allocation table names samples that it does not hold")
        page = int(reader.page_size)
        if (pointers % page + sizes > page).any():
            raise damaged(self.path, "damaged: a sample crosses the end of its page")
        if not np.array_equal(pointers, images["data_ptr"]):
            # Several workers or fields wrote it. Among equal pointers the last is the one with the data.
            order = np.lexsort((sizes, pointers))
            found = order[np.searchsorted(pointers[order], images["data_ptr"], side="right") - 1]
            if (sample := first(pointers[found] != images["data_ptr"])) is not None:
                raise damaged(self.path, f"truncated or damaged: sample {sample} points outside its tables")
            sizes = sizes[found]
        raw_size = 3 * images["width"].astype(np.uint64) * images["height"]
        wrong = np.where(images["mode"] == container.RAW, sizes != raw_size, images["mode"] != container.JPEG)
        if (sample := first(wrong | (raw_size == 0))) is not None:
            raise damaged(self.path, f"damaged: sample {sample} has an impossible size or storage mode")
        return sizes


def first(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None
