"""Reads data sets as people download them.

A layout is a module with `matches(files, options)` and `read(files, options)`, and a line in LAYOUTS.
"""

from sra_ffcv.beton.progress import some
from sra_ffcv.beton.sources import cifar, folders, food101, imagenet, parquet, svhn, table, webdataset
from sra_ffcv.beton.sources.dataset import Dataset, Options
from sra_ffcv.beton.sources.files import Files
from sra_ffcv.errors import InputError, one_of

LAYOUTS = {
    "cifar": cifar,
    "svhn": svhn,
    "food101": food101,
    "imagenet": imagenet,
    "parquet": parquet,
    "webdataset": webdataset,
    "table": table,
    "folders": folders,
}
# Nearly any collection of images looks like these, so they are tried in turn only when no other matches.
_GENERAL = ("table", "folders")
_DEEPEST_ARCHIVE = 3


def read_source(files: Files, options: Options) -> Dataset:
    if options.layout is not None:
        one_of("layout", options.layout, list(LAYOUTS))
    # Archives stay shut while the files around them make a data set: people keep a download beside its copy.
    for _ in range(_DEEPEST_ARCHIVE + 1):
        files.open_missing_parts()
        if layout := _recognise(files, options):
            _refuse_unused(options, layout)
            return LAYOUTS[layout].read(files, options)
        if not files.open_archives():
            break
    raise _unrecognised(files, options)


def _recognise(files: Files, options: Options) -> str | None:
    found: list[str] = []
    for name in [options.layout] if options.layout else LAYOUTS:
        if not (found and name in _GENERAL) and LAYOUTS[name].matches(files, options):
            found.append(name)
    if len(found) > 1:
        raise InputError(
            f"{files.source} holds several data sets: {', '.join(found)}. Choose one with --layout"
        )
    return found[0] if found else None


def _refuse_unused(options: Options, layout: str) -> None:
    if options.with_extra and layout != "svhn":
        raise InputError(f"--with-extra is for SVHN's .mat files, and this layout is {layout}")
    if options.label_column and layout not in ("parquet", "webdataset", "table"):
        raise InputError(f"--label-column is for tables and shards, and this layout is {layout}")


def _unrecognised(files: Files, options: Options) -> InputError:
    source = files.source
    if options.layout:
        return InputError(f"{source} does not have the layout {options.layout}")
    if files.images:
        return InputError(f"the images in {source} have no labels. {folders.cure(files)}")
    held = f"only {some(list(files))}" if len(files) else "no files"
    return InputError(f"{source} holds no images and no known data set: it has {held}")
