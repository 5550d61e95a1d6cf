"""`apply_operators` against OpenCV's best calls: python benchmarks/operators.py PHOTOS [--all]"""

import argparse
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import opencv_peer
from timing import interleaved, load_photos, machine

from sra_ffcv.kernels.jit import target
from sra_ffcv.policy.apply import apply_operators
from sra_ffcv.policy.operators import PAPER_OPERATORS


def row(title: str, ours: float, theirs: float, count: int) -> None:
    print(f"{title:<34}{ours / count * 1e6:10.2f}{theirs / count * 1e6:10.2f}{theirs / ours:8.1f}x")


def draws(count: int, depth: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    return generator.integers(14, size=(count, depth)), generator.uniform(-1, 1, (count, depth))


def fastest_ways(images: np.ndarray, show: bool) -> list:
    """Time each operator alone, and return OpenCV's fastest way for each."""
    out, (_, magnitudes), chosen = np.empty_like(images), draws(len(images), 1), []
    for index, (name, ways) in enumerate(opencv_peer.WAYS.items()):
        batch = images, np.full((len(images), 1), index), magnitudes, out
        candidates = {way: functools.partial(opencv_peer.apply, {index: way}, *batch) for way in ways}
        if show or len(ways) > 1:
            seconds = interleaved(
                {**candidates, "ours": functools.partial(apply_operators, *batch, 1)}, 9, CLOCK
            )
            ways = sorted(ways, key=seconds.get)
        if show:
            row(f"  {name}", seconds["ours"], seconds[ways[0]], len(images))
        chosen.append(ways[0])
    return chosen


def compare(title: str, images: np.ndarray, ways: list, depth: int = 2, batch: int | None = None) -> None:
    whole, batch = (images, *draws(len(images), depth), np.empty_like(images)), batch or len(images)
    batches = [[array[at : at + batch] for array in whole] for at in range(0, len(images), batch)]
    candidates = {
        "ours": lambda: [apply_operators(*each, threads=1) for each in batches],
        "OpenCV": lambda: opencv_peer.apply(ways, *whole),
    }
    row(title, *interleaved(candidates, 21, CLOCK).values(), len(images))


def second_core(images: np.ndarray) -> None:
    batch = images, *draws(len(images), 2), np.empty_like(images)
    halves = np.array_split(batch[-1], 2), np.array_split(images, 2)
    with ThreadPoolExecutor(2) as pool:
        candidates = {
            **{threads: functools.partial(apply_operators, *batch, threads) for threads in (1, 2)},
            "copy": lambda: list(map(np.copyto, *halves, strict=True)),
            "copy on two": lambda: list(pool.map(np.copyto, *halves)),
        }
        one, two, copy, copy_on_two = interleaved(candidates, 51).values()
    print(f"{'  a second core gives':<54}{one / two:8.2f}x")
    print(f"{'  and gives a plain copy of the images':<54}{copy / copy_on_two:8.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photographs")
    parser.add_argument("--all", action="store_true", help="add other sizes, depths, batches and flat images")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    assert tuple(opencv_peer.WAYS) == PAPER_OPERATORS
    print(f"{machine('opencv-python')}, compiled for {target()[1]}")
    print(f"{'microseconds per image':<34}{'ours':>10}{'OpenCV':>10}")
    for side, count in (224, 250), (32, 1024):
        images = load_photos(args.photos, side, side, count)
        ways = fastest_ways(images, show=True)
        compare(f"{side} px, two random operators", images, ways)
        second_core(images)
        if args.all:
            for depth in 1, 3, 4:
                compare(f"{side} px, depth {depth}", images, ways, depth)
            compare(f"{side} px, batches of 1", images, ways, batch=1)
            compare(f"{side} px, flat images", np.full_like(images, 200), ways)
    if args.all:
        compare(
            "224 px, a batch of 1,024",
            images := load_photos(args.photos, 224, 224, 1024),
            fastest_ways(images[:64], False),
        )
        for height, width in (96, 96), (176, 176), (299, 299), (331, 331), (600, 600), (120, 427), (333, 75):
            images = load_photos(args.photos, height, width)
            compare(f"{height} x {width} px", images, fastest_ways(images[:64], show=False))


CLOCK = time.thread_time  # Both sides run on the calling thread, so other processes do not count.

if __name__ == "__main__":
    main()
