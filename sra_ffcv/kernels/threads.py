"""Spreads the images of a batch over threads.

Numba's own parallel loops abort, hang or die when two loaders run or a process forks, depending on the
threading layer. So kernels are serial and free of the GIL, and each thread claims one image at a time.
"""

import os
import queue as queues
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from sra_ffcv.errors import whole_number
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.memory import address_of, fetch_add, pointer
from sra_ffcv.machine import available_cores

_NEXT, _COUNT, _PAUSE = range(3)  # The words of a queue. The last is the address of a flag, or zero.


@helper
def claimed(queue: int) -> Iterator[int]:
    """Indices of images that no other thread takes, until none is left or the kernel should pause."""
    words = pointer(queue, types.int64)
    while not (words[_PAUSE] and pointer(words[_PAUSE], types.int64)[0]):
        index = fetch_add(queue + 8 * _NEXT, 1)
        if index >= words[_COUNT]:
            return
        yield index


@helper
def claimed_ahead(queue: int) -> Iterator[tuple[int, int]]:
    """Each index with the one that this thread takes next, which it can so fetch into its own cache."""
    held = -1
    for index in claimed(queue):
        if held >= 0:
            yield held, index
        held = index
    if held >= 0:
        yield held, held


def run(
    kernel: Any, count: int, threads: int | None, scratch_bytes: int, *args: Any, urgent: bool = False
) -> None:
    """Run `kernel(queue, scratch, *args)` on the calling thread and others, until `count` images are done.

    `scratch` is the address of memory that is the thread's own, aligned to 64. Urgent work makes all other
    work pause after the images that it has claimed, and its kernel may then be called again.
    """
    threads = available_cores() if threads is None else whole_number("threads", threads)
    pool, helpers = _pool, max(min(threads, count) - 1, 0)
    job = _Job(kernel, count, scratch_bytes, args, None if urgent else pool)
    if not helpers and not urgent:
        job.work()
        return
    pool.reserve(helpers, urgent)
    try:
        for _ in range(helpers):
            pool.jobs.put(job)
        job.work()
    finally:
        job.close()
        pool.reserve(-helpers, -urgent)


class _Scratch(threading.local):
    size = address = -1

    def of(self, size: int) -> int:
        if size > self.size:
            self.memory = np.zeros(size + 64, np.uint8)
            self.size, self.address = size, (address_of(self.memory) + 63) & ~63
        return self.address


class _Job:
    def __init__(self, kernel: Any, count: int, scratch: int, args: Any, yields_to: _Pool | None) -> None:
        self.kernel, self.count, self.scratch, self.args, self.yields_to = (
            kernel,
            count,
            scratch,
            args,
            yields_to,
        )
        self.queue = np.array([0, count, yields_to.urgent_address if yields_to else 0], np.int64)
        self.working: list[Any] = []  # A lock for each helper, held while it works.
        self.error: BaseException | None = None

    def work(self) -> None:
        while self.queue[_NEXT] < self.count:
            if self.yields_to and self.yields_to.urgent[0]:
                self.yields_to.calm.wait()
            self.kernel(address_of(self.queue), _scratch.of(self.scratch), *self.args)

    def help(self) -> None:
        with (lock := threading.Lock()):
            self.working.append(lock)
            try:
                self.work()
            except BaseException as error:
                self.error = error

    def close(self) -> None:
        """Wait for the helpers that have started. Later ones find no work."""
        self.queue[_COUNT] = self.count = 0
        for lock in self.working:
            with lock:
                pass
        if self.error:
            raise self.error


class _Pool:
    """As many daemon threads as have ever been needed at once."""

    def __init__(self) -> None:
        self.jobs: queues.SimpleQueue[_Job] = queues.SimpleQueue()
        self.urgent = np.zeros(1, np.int64)
        self.urgent_address = address_of(self.urgent)
        self.calm = threading.Event()
        self._lock = threading.Lock()
        self._threads = self._reserved = 0

    def reserve(self, helpers: int, urgent_jobs: int) -> None:
        with self._lock:
            self._reserved += helpers
            if urgent_jobs:
                self.urgent[0] += urgent_jobs
                (self.calm.clear if self.urgent[0] else self.calm.set)()
            while self._threads < self._reserved:
                threading.Thread(target=self._serve, name="sra-ffcv-kernels", daemon=True).start()
                self._threads += 1

    def _serve(self) -> None:
        while True:
            self.jobs.get().help()


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()


_scratch, _pool = _Scratch(), _Pool()
os.register_at_fork(after_in_child=_start_afresh)  # A forked child has none of its parent's threads.
