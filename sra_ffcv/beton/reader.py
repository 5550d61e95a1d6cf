"""A beton of images and labels together with its sidecar, checked on opening."""

import functools
import hashlib
import os
from typing import Any

import numpy as np

from sra_ffcv.beton import container, sidecar
from sra_ffcv.beton.images import StoredImages, first
from sra_ffcv.errors import InputError


class Beton(StoredImages):
    """A beton of images and labels, written here or by stock FFCV. `classes` is None without a sidecar."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        labels = self._column(self._field("label", container.INT_FIELD, "integer"))
        self.labels: np.ndarray = np.ascontiguousarray(labels, np.int64)
        self.sidecar = self._read_sidecar(with_names=False)
        self.classes: list[str] | None = self.sidecar["classes"] if self.sidecar else None
        self.num_classes = int(self.labels.max()) + 1 if self.classes is None else len(self.classes)
        if (sample := first((self.labels < 0) | (self.labels >= self.num_classes))) is not None:
            raise InputError(
                f"sample {sample} of {self.path} has label {self.labels[sample]}, "
                f"outside the classes 0 to {max(self.num_classes - 1, 0)}"
            )

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the content, wherever the file is copied: its tables, its id and some of its samples."""
        digest = hashlib.sha256((self.stamp.beton_id or "").encode())
        # Pointers are left out: in stock FFCV's files they depend on the number of workers.
        for column in (self.labels, self.images["width"], self.images["height"], self.sizes):
            digest.update(np.ascontiguousarray(column).data)
        for index in np.unique(np.linspace(0, len(self) - 1, 64).astype(int)):
            digest.update(self.stored_bytes(index))
        return digest.hexdigest()[:32]

    def names(self) -> list[str] | None:
        """Each sample's source name. They are read on every call, and not kept."""
        content = self._read_sidecar(with_names=True)
        if content and len(content["names"]) != len(self):
            raise InputError(f"{sidecar.beside(self.path)} is damaged: it does not name every sample")
        return content["names"] if content else None

    def _read_sidecar(self, with_names: bool) -> dict[str, Any] | None:
        path = sidecar.beside(self.path)
        if not path.is_file() or (self.stamp.beton_id is None and not sidecar.is_sidecar(path)):
            return None
        content = sidecar.read(path, with_names)
        if self.stamp.beton_id is None or content.get("beton_id") != self.stamp.beton_id:
            raise InputError(
                f"{path} is the sidecar of another conversion than {self.path.name}. "
                "Copy both from one run, or convert again"
            )
        return content
