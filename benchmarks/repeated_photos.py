"""A training set of any length from a few photographs."""

from pathlib import Path

from timing import photo_paths

from sra_ffcv import Beton, write_beton

CLASSES = 1000


def write_repeated(photos: Path, folder: Path, count: int) -> list[tuple[Path, int]]:
    """Write train.beton and val.beton as `sra-ffcv convert` stores them, and return the files and labels."""
    if not (paths := photo_paths(photos)[:count]):
        raise SystemExit(f"there are no photographs in {photos}")
    classes = [str(label) for label in range(CLASSES)]
    samples = [(paths[at % len(paths)], at % CLASSES) for at in range(count)]
    write_beton(folder / "val.beton", samples[:1024], classes=classes, storage="original", progress=False)
    # Each photograph is encoded once, and its bytes are then copied.
    write_beton(folder / "once.beton", samples[: len(paths)], classes=classes, storage="jpeg", progress=False)
    encoded = list(map(Beton(folder / "once.beton").stored_bytes, range(len(paths))))
    copies = [(encoded[at % len(paths)], label) for at, (_, label) in enumerate(samples)]
    write_beton(folder / "train.beton", copies, classes=classes, storage="original", progress=False)
    return samples
