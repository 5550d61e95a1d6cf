"""Stores images on many cores and hands them back in order.

Threads do the work, which needs no start-up, no pickling of pixels and no `__main__` guard. In a long job
each thread passes image files on to a process of its own, because parsing them holds the interpreter lock.
These are fresh interpreters that run this module: `multiprocessing` would fork, which hangs once Numba has
started threads, or run the user's script again. They end when their pipe closes, so a killed parent leaves
none behind.
"""

import collections
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from sra_ffcv.beton.blob import Blob
from sra_ffcv.beton.container import Stored
from sra_ffcv.beton.pixels import pillow_settings
from sra_ffcv.beton.storage import Source, Storage

PROCESSES_FROM = 4000  # Fewer samples are done before new processes would have paid for their start.
_CHUNK_BYTES, _CHUNK_SAMPLES = 1 << 20, 256


class Sample(NamedTuple):
    name: str
    image: Source
    label: int


def ordered_map[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result]:
    """Like Executor.map, but it runs only a little ahead of its consumer, so memory stays bounded."""
    executor = ThreadPoolExecutor(threads)
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for item in items:
            pending.append(executor.submit(work, item))
            if len(pending) > 3 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def store_in_order(
    samples: Iterable[Sample], count: int, storage: Storage, workers: int
) -> Generator[tuple[list[Sample], list[Stored | str]]]:
    """Yield runs of samples, each with its stored images or the reasons why they are unreadable."""
    processes: dict[int, subprocess.Popen[bytes]] = {}

    def work(chunk: list[Sample]) -> tuple[list[Sample], list[Stored | str]]:
        sources = [sample.image for sample in chunk]
        if workers == 1 or count < PROCESSES_FROM or not all(isinstance(s, Blob | bytes) for s in sources):
            return chunk, storage.store_all(sources)
        thread = threading.get_ident()
        if thread not in processes:
            processes[thread] = _start_process()
        return chunk, _ask(processes[thread], storage, chunk)

    try:
        yield from ordered_map(work, _chunks(samples), workers)
    finally:
        for process in processes.values():
            process.kill()
            with contextlib.suppress(BrokenPipeError):
                process.communicate()


def _chunks(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    chunk, size = [], 0
    for sample in samples:
        chunk.append(sample)
        size += _size(sample.image)
        if size >= _CHUNK_BYTES or len(chunk) == _CHUNK_SAMPLES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _size(source: Source) -> int:
    if isinstance(source, np.ndarray | Blob):
        return source.size
    if isinstance(source, Image.Image):
        return 3 * source.width * source.height
    return len(source) if isinstance(source, bytes) else 0


def _start_process() -> subprocess.Popen[bytes]:
    # Its own process group keeps Ctrl-C for the parent, which then ends the workers without their tracebacks.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        process_group=0,
    )


def _ask(process: subprocess.Popen[bytes], storage: Storage, chunk: list[Sample]) -> list[Stored | str]:
    assert process.stdin and process.stdout
    try:
        pickle.dump((storage, [sample.image for sample in chunk]), process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except EOFError, BrokenPipeError, pickle.UnpicklingError:
        process.kill()
        raise ChildProcessError(
            f"a worker died (status {process.wait()}) on one of the {len(chunk)} images from {chunk[0].name} "
            f"to {chunk[-1].name}. If memory ran out, use fewer workers"
        ) from None


def _serve() -> None:
    # Whatever a decoder prints must not land among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    cv2.setNumThreads(1)
    # Closing flushes, which fails too if the parent was killed.
    with pillow_settings(), contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), answers:
        while True:
            storage, sources = pickle.load(sys.stdin.buffer)
            pickle.dump(storage.store_all(sources), answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
