"""`sra-ffcv inspect`."""

import argparse
import json
from pathlib import Path
from typing import Any

from sra_ffcv.beton.progress import counted, in_bytes, printable, some
from sra_ffcv.errors import InputError
lazy from sra_ffcv.beton.describe import describe
lazy from sra_ffcv.beton.header import check_header
lazy from sra_ffcv.beton.writer import worker_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, metavar="PATH", help="a beton file, or a folder of them")
    add("--check", action="store_true", help="decode every sample, and fail if any is damaged")
    add("--json", action="store_true", help="print JSON: an object for a file, a list for a folder")
    add("--workers", type=int, metavar="N", help="cores for --check (default: all)")


def run(args: argparse.Namespace) -> None:
    path = args.path.expanduser()
    paths = sorted([*path.glob("*.beton"), *path.glob("*.ffcv")]) if path.is_dir() else [path]
    if not paths or not path.exists():
        raise InputError(f"there is no beton at {path}. `sra-ffcv convert` writes betons")

    for each in paths:
        check_header(each)

    described = [describe(each, args.check, worker_count(args.workers), not args.json) for each in paths]
    if args.json:
        print(json.dumps(described if path.is_dir() else described[0], indent=2))
    else:
        print("\n\n".join(map(_text, described)))
    if failed := [facts["path"] for facts in described if facts["check"] and not facts["check"]["ok"]]:
        raise InputError(f"the check found damage in {some(failed)}. Copy it again, or convert again")


def _text(facts: dict[str, Any]) -> str:
    rows = [
        ("samples", f"{facts['samples']:,} in {in_bytes(facts['bytes'])}"),
        ("fields", ", ".join(f"{name} ({kind})" for name, kind in facts["fields"].items())),
    ]
    if counts := facts["class_counts"]:
        rows.append(("classes", f"{len(counts):,}: {some(list(counts), 5)}"))
        rows.append(("per class", _span(min(counts.values()), max(counts.values()))))
    if images := facts["images"]:
        shrunk = f"; larger images were shrunk to {images['shrunk_to']} px" if images["shrunk_to"] else ""
        rows.append(("storage", f"{images['jpeg']:,} JPEG, {images['raw']:,} raw{shrunk}"))
        for key in ("width", "height", "bytes"):
            spread = images[key]
            rows.append((key, _span(spread["min"], spread["max"], f", median {spread['median']:,}")))
    if settings := facts["storage"]:
        rows.append(("settings", ", ".join(f"{key}={value}" for key, value in settings.items())))
    if skipped := facts["skipped"]:
        rows.append(("skipped", f"{len(skipped):,} unreadable: {some([each['name'] for each in skipped])}"))
    if check := facts["check"]:
        rows += _check_rows(check)
    return "\n".join(map(printable, [facts["path"], *(f"  {title:<10} {text}" for title, text in rows)]))


def _span(least: int, most: int, detail: str = "") -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}{detail}"


def _check_rows(check: dict[str, Any]) -> list[tuple[str, str]]:
    damaged = check["damaged"]
    rows = [
        (
            "check",
            f"{counted(len(damaged), 'sample')} cannot be decoded" if damaged else "every sample decodes",
        )
    ]
    for each in damaged:
        name = f" ({each['name']})" if each["name"] else ""
        rows.append(("", f"sample {each['sample']}{name}: {each['reason']}"))
    if check["checksum_matches"] is not None:
        rows.append(("checksum", "matches" if check["checksum_matches"] else "differs: the file has changed"))
    return rows
