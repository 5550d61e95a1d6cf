"""`sra-ffcv report`"""

import argparse
import sys
from pathlib import Path

from sra_ffcv.errors import InputError, require, whole_number
lazy from sra_ffcv.training.report.groups import find_groups
lazy from sra_ffcv.training.report.page import build_page
lazy from sra_ffcv.training.run_folder import replacing

MARK = b'<meta name="generator" content="sra-ffcv report">'
COUNTS = {
    "details": (3, "rows that get a closer look: those with scores first, then by accuracy"),
    "hardest": (24, "samples to show in each"),
    "features": (1000, "images in each one's picture of features; 0 leaves it out"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="RUN_DIR", help="a run's folder, or one with runs under it"
    )
    parser.add_argument(
        "--out", metavar="FILE", help="by default report.html in RUN_DIR, or here for several"
    )
    parser.add_argument("--data", metavar="DATA_DIR", help="where the runs' data is now, if it has moved")
    for name, (default, meaning) in COUNTS.items():
        parser.add_argument(
            f"--{name}", type=int, default=default, metavar="N", help=f"{meaning} ({default})"
        )


def run(args: argparse.Namespace) -> None:
    counts = {name: whole_number(f"--{name}", getattr(args, name), least=0) for name in COUNTS}
    groups = find_groups(args.runs)
    out = _target(Path(args.out or (args.runs[0] if len(args.runs) == 1 else ".")).expanduser())
    data = Path(args.data).expanduser() if args.data else None
    if data and not (data / "train.beton").is_file():
        raise InputError(f"{data} has no train.beton. --data is the folder that holds it")
    for module in "jinja2", "matplotlib":
        require(module, "report")

    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as file:  # Opened first, so that a read-only folder costs no wait.
        html, notes = build_page(groups, data, **counts)
        file.write(html.encode())
    for note in notes:
        print(note, file=sys.stderr)
    print(f"The report is in {out}")


def _target(path: Path) -> Path:
    if path.is_dir() or not (path.suffix or path.exists()):
        path /= "report.html"
    if path.exists():
        with path.open("rb") as file:
            if MARK not in file.read(1000):
                raise InputError(f"{path} exists and is not a report. Choose another --out")
    return path
