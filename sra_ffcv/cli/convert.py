"""`sra-ffcv convert`."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

from sra_ffcv.beton.progress import counted, in_bytes, printable, some
lazy from sra_ffcv.beton.convert import Converted, convert
lazy from sra_ffcv.beton.sources.dataset import Options
lazy from sra_ffcv.beton.sources.parsing import decode_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a folder, an archive, or a table of labels")
    add("data_dir", type=Path, metavar="DATA_DIR", help="the folder for train.beton and val.beton")
    add("--overwrite", action="store_true", help="replace earlier output")
    add(
        "--skip-unreadable",
        action="store_true",
        help="leave unreadable images out, and list them in the sidecar",
    )
    add("--workers", type=int, metavar="N", help="cores to use (default: all)")
    add("--quiet", action="store_true", help="show no progress bars")

    add = parser.add_argument_group("what to store").add_argument
    add("--classes", metavar="LIST", help="keep these classes: names with commas, or a file with one a line")
    add("--per-class", type=int, metavar="N", help="keep at most N training images of each class")
    add(
        "--seed", type=int, default=0, metavar="N", help="seed of the shuffle and of --per-class (default: 0)"
    )
    add("--layout", metavar="NAME", help="the layout to read, where SOURCE has several")
    add("--label-column", metavar="NAME", help="the column of labels in a table or parquet file")
    add("--with-extra", action="store_true", help="train on SVHN's extra images too")

    add = parser.add_argument_group("how to store it").add_argument
    add(
        "--storage",
        default="auto",
        metavar="MODE",
        help="training images: auto (default: JPEG, but lossless up to 96x96), jpeg, raw or original",
    )
    add("--val-storage", default="original", metavar="MODE", help="validation images (default: original)")
    add(
        "--max-side",
        type=int,
        default=500,
        metavar="PIXELS",
        help="shrink larger images, unless stored as original (default: 500; 0 for no limit)",
    )
    add("--quality", type=int, default=90, metavar="N", help="JPEG quality (default: 90)")
    add(
        "--exif-rotation",
        action=argparse.BooleanOptionalAction,
        help="turn photographs upright (default: yes, except for ImageNet and Food-101)",
    )


def run(args: argparse.Namespace) -> None:
    start = time.monotonic()
    # A scheduler's SIGTERM then clears the unfinished files, as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        converted = convert(
            args.source,
            args.data_dir,
            Options(args.layout, args.label_column, args.with_extra),
            storage=args.storage,
            val_storage=args.val_storage,
            max_side=args.max_side or None,
            quality=args.quality,
            exif_rotation=args.exif_rotation,
            classes=None if args.classes is None else _class_names(args.classes),
            per_class=args.per_class,
            seed=args.seed,
            skip_unreadable=args.skip_unreadable,
            overwrite=args.overwrite,
            workers=args.workers,
            progress=not args.quiet,
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    print("\n".join(map(printable, _summary(converted, args.max_side, time.monotonic() - start))))


def _class_names(given: str) -> list[str]:
    # Path.is_file would raise on a list that is too long for a file name.
    is_file = os.path.isfile(given)  # noqa: PTH113
    names = decode_text(Path(given).read_bytes()).splitlines() if is_file else given.split(",")
    return [name.strip() for name in names if name.strip()]


def _summary(converted: Converted, max_side: int, seconds: float) -> list[str]:
    classes = f"{counted(len(converted.classes), 'class')} ({some(converted.classes)})"
    lines = [f"Converted {converted.layout} with {classes} in {seconds:.1f} s"]
    for each in converted.written:
        counts = {
            "JPEG": each.jpeg,
            "raw": each.samples - each.jpeg,
            f"shrunk to {max_side} px": each.shrunk,
            "unreadable and skipped": len(each.skipped),
        }
        details = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
        size = in_bytes(each.path.stat().st_size)
        lines.append(f"  {each.path}: {counted(each.samples, 'image')}, {size} ({details})")
    return lines + converted.notes
