"""Prepares batches ahead of their consumer."""

import collections
import itertools
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from sra_ffcv.errors import InputError


class Prefetch[T]:
    """Runs jobs in order on one thread, `ahead` of the consumer. `take` raises a job's error."""

    def __init__(self, jobs: Iterable[Callable[[], T]], ahead: int, on_start: Callable[[], None]) -> None:
        self._jobs, self._closed = iter(jobs), False
        self._consumer = threading.current_thread()
        self._thread = ThreadPoolExecutor(1, "sra-ffcv-prefetch", on_start)
        self._pending: collections.deque[Future[T]] = collections.deque()
        self._submit(ahead)

    def _submit(self, count: int) -> None:
        self._pending.extend(map(self._thread.submit, itertools.islice(self._jobs, count)))

    def check_open(self) -> None:
        if self._closed:
            raise InputError("this iterator has ended: its loader was closed, moved or iterated afresh")

    def take(self) -> tuple[T, float]:
        """The next result, and the seconds spent waiting for it."""
        self.check_open()
        began = time.perf_counter()
        result = self._pending.popleft().result()
        waited = time.perf_counter() - began
        self._submit(1)
        return result, waited

    def close(self) -> None:
        """Wait for the job in hand, and drop the others."""
        self._closed = True
        # The garbage collector closes a forgotten iterator on any thread, even one that the job waits for.
        self._thread.shutdown(wait=threading.current_thread() is self._consumer, cancel_futures=True)
        self._pending.clear()
