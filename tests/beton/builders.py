"""Small data sets in their real formats. Every picture is unique, so a mix-up of any two shows."""

import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

from sra_ffcv.beton.convert import convert
from sra_ffcv.beton.reader import Beton
from sra_ffcv.beton.sources.dataset import Options


def picture(seed, height=12, width=16):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def photo(seed, height, width):
    """Smooth, so that JPEG keeps it well."""
    return np.asarray(Image.fromarray(picture(seed, 4, 5)).resize((width, height), Image.Resampling.BICUBIC))


def encoded(image, kind="PNG", **settings):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **settings)
    return file.getvalue()


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def pictures(*names, start=0):
    """A different image file for each name."""
    return {
        name: encoded(picture(seed), "JPEG" if name.lower().endswith(("jpg", "jpeg")) else "PNG")
        for seed, name in enumerate(names, start)
    }


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder


def tarred(files, compression=""):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=f"w:{compression}") as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            member = tarfile.TarInfo(name)
            member.size = len(as_bytes(content))
            archive.addfile(member, io.BytesIO(as_bytes(content)))
    return file.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def within(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def without(files, part):
    return {name: data for name, data in files.items() if part not in name}


def parquet(images, labels, classes=None, image="image", label="label", **more):
    """One shard as the `datasets` library writes it."""
    table = pyarrow.table({image: [{"bytes": data, "path": None} for data in images], label: labels, **more})
    if classes:
        features = {image: {"_type": "Image"}, label: {"names": classes, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file, row_group_size=3)
    return file.getvalue()


class Conversion:
    """Saves `files`, converts them, and opens the result."""

    def __init__(
        self, folder, files=None, source="", layout=None, label_column=None, with_extra=False, **flags
    ):
        self.source, self.out = save(folder / "source", files or {}), folder / "out"
        options = Options(layout, label_column, with_extra)
        result = convert(
            self.source / source, self.out, options, **{"progress": False, "workers": 1, **flags}
        )
        self.layout, self.classes, self.notes = result.layout, result.classes, "\n".join(result.notes)
        self.betons = {path.stem: Beton(path) for path in self.out.glob("*.beton")}
        assert all(beton.classes == self.classes for beton in self.betons.values())

    def pairs(self, split):
        beton = self.betons[split]
        return pairs((beton.image(index), label) for index, label in enumerate(beton.labels))

    def named(self):
        """Each split's samples as {source name: class name}."""
        return {
            split: {
                name: self.classes[label] for name, label in zip(beton.names(), beton.labels, strict=True)
            }
            for split, beton in self.betons.items()
        }


def pairs(samples):
    """Comparable whatever the order."""
    return sorted((np.asarray(image).tobytes(), int(label)) for image, label in samples)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
