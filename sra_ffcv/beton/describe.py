"""What a beton holds, and whether all of it can be read."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from sra_ffcv.beton import container, sidecar
from sra_ffcv.beton.images import StoredImages, open_reader
from sra_ffcv.beton.pool import ordered_map
from sra_ffcv.beton.progress import bar
from sra_ffcv.beton.reader import Beton
from sra_ffcv.errors import DamagedSampleError, InputError

_BYTES_PER_TASK = 1 << 20


def describe(path: Path, check: bool, workers: int, progress: bool) -> dict[str, Any]:
    """Plain values for JSON. What a beton of other fields than an image and a label lacks is None."""
    reader = open_reader(path)
    kinds = dict(zip(reader.field_names, reader.field_descriptors["type_id"].tolist(), strict=True))
    stored = _open(path, kinds)
    facts = {
        "path": str(path),
        "bytes": path.stat().st_size,
        "samples": int(reader.num_samples),
        "fields": {name: type(handler).__name__ for name, handler in reader.handlers.items()},
        **dict.fromkeys(("images", "classes", "class_counts", "storage", "skipped", "check")),
    }
    if stored is None:
        return facts
    jpeg = int((stored.images["mode"] == container.JPEG).sum())
    facts["images"] = {
        "jpeg": jpeg,
        "raw": len(stored) - jpeg,
        "shrunk_to": stored.max_side,
        "width": _spread(stored.images["width"]),
        "height": _spread(stored.images["height"]),
        "bytes": _spread(stored.sizes),
    }
    if isinstance(stored, Beton):
        labels, counts = (each.tolist() for each in np.unique(stored.labels, return_counts=True))
        facts["classes"] = stored.classes
        found = zip(
            [stored.classes[label] for label in labels] if stored.classes else labels, counts, strict=True
        )
        facts["class_counts"] = dict.fromkeys(stored.classes or (), 0) | {str(name): n for name, n in found}
        facts |= {key: (stored.sidecar or {}).get(key) for key in ("storage", "skipped")}
    if check:
        facts["check"] = _check(stored, workers, progress)
    return facts


def _open(path: Path, kinds: dict[str, int]) -> StoredImages | None:
    images = [name for name, kind in kinds.items() if kind == container.IMAGE_FIELD]
    if not images:
        return None
    stored = StoredImages(path, images[0])
    try:
        return Beton(path)
    except InputError:
        # Stock betons may hold any fields and any labels. Ours must open, and so must a sidecar.
        described = sidecar.beside(path)
        if stored.stamp.beton_id or (described.is_file() and sidecar.is_sidecar(described)):
            raise
        return stored


def _spread(values: np.ndarray) -> dict[str, int]:
    return {"min": int(values.min()), "median": int(np.median(values)), "max": int(values.max())}


def _check(stored: StoredImages, workers: int, progress: bool) -> dict[str, Any]:
    def read(indices: np.ndarray) -> list[tuple[int, int, str | None]]:
        results: list[tuple[int, int, str | None]] = []
        for index in indices.tolist():
            data, fault = stored.stored_bytes(index), None
            try:
                stored.decode(index, data)
            except DamagedSampleError as error:
                fault = str(error).rpartition(" is damaged: ")[2]
            results.append((index, zlib.crc32(data), fault))
        return results

    tasks = np.array_split(np.arange(len(stored)), 1 + int(stored.sizes.sum()) // _BYTES_PER_TASK)
    checksum, faults = container.Checksum(), {}
    with bar("checking", progress, total=len(stored), unit=" images") as shown:
        for results in ordered_map(read, tasks, workers):
            for index, crc, fault in results:
                checksum.add(crc, int(stored.labels[index]) if isinstance(stored, Beton) else 0)
                if fault:
                    faults[index] = fault
            shown.update(len(results))
    names = stored.names() if isinstance(stored, Beton) else None
    # Changed raw pixels and labels, and many changed JPEGs, still decode. Only the checksum shows them.
    unchanged = None if stored.stamp.checksum is None else stored.stamp.checksum == checksum.value()
    return {
        "ok": not faults and unchanged is not False,
        "checksum_matches": unchanged,
        "damaged": [{"sample": at, "name": names and names[at], "reason": why} for at, why in faults.items()],
    }
