"""What all our FFCV operations share: an epoch, keyed draws, and errors that reach the consumer.

FFCV spins for ever on a jit operation that follows a Python one, so ours are jit operations. But each is only
a few compiled lines that hand the batch back to Python, which starts the cached kernels.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from ffcv.loader.epoch_iterator import EpochIterator
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.operation import Operation
from ffcv.pipeline.state import State

from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.kernels.memory import use_huge_pages
from sra_ffcv.kernels.python_call import python_call
from sra_ffcv.policy.draws import chosen_seed, copy_numbers, further_copies, sample_keys

_operations: weakref.WeakValueDictionary[int, KeyedOperation] = weakref.WeakValueDictionary()
_occurrences = threading.local()


class KeyedOperation(Operation):
    """An operation whose draws depend only on (seed, stream, epoch, sample, copy).

    A subclass returns `self.declare(...)` from `declare_state_and_memory`, and implements `process`. The
    stream defaults to the class's name, so that unlike operations can share a seed.
    """

    decodes = False  # Whether FFCV calls it as a decoder.

    def __init__(self, seed: int | None = None, stream: str | None = None) -> None:
        Operation.__init__(self)
        self.seed = chosen_seed(seed)
        self.stream = type(self).__name__ if stream is None else stream
        self.next_epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next `iter()`, when resuming. Later ones count on from it."""
        self.next_epoch = whole_number("epoch", epoch, least=0)

    def keys(self, epoch: int, indices: Any, copies: Any = None) -> np.ndarray:
        return sample_keys(self.seed, self.stream, epoch, indices, copies)

    def process(
        self,
        source: Any,
        out: np.ndarray,
        indices: np.ndarray,
        copies: np.ndarray,
        epoch: int,
        threads: int | None,
    ) -> None:
        """Fill `out`. `source` is the batch of images, or for a decoder `(metadata, storage_state)`."""
        raise NotImplementedError

    def declare(self, previous: State, shape: tuple[int, ...]) -> tuple[State, Any]:
        """The state and memory of an operation that writes uint8 images of this shape."""
        dtype = np.dtype(np.uint8)
        memory = AllocationQuery(shape, dtype), AllocationQuery(_EpochShape(self), dtype)
        return replace(previous, jit_mode=True, shape=shape, dtype=dtype), memory

    def generate_code(self) -> Callable[..., Any]:
        handle = id(self)
        _operations[handle] = self

        def decode(indices: Any, memory: Any, metadata: Any, storage_state: Any) -> Any:
            _leave_numba((handle, (metadata, storage_state), memory, indices))
            return memory[0]

        def transform(images: Any, memory: Any, indices: Any) -> Any:
            _leave_numba((handle, images, memory, indices))
            return memory[0]

        transform.with_indices = True  # type: ignore[attr-defined]
        return decode if self.decodes else transform


class _EpochShape:
    """The shape of an empty buffer, whose last side is the epoch.

    FFCV tells operations no epoch, but it allocates their buffers exactly once per `iter()`, on the caller's
    thread. A buffer also stays with its iterator, so one that is still prefetching keeps its own epoch.
    """

    def __init__(self, operation: KeyedOperation) -> None:
        self._operation = operation

    def __iter__(self) -> Iterator[int]:
        self._operation.next_epoch += 1
        return iter((0, self._operation.next_epoch - 1))


def _process(handle: int, source: Any, memory: Any, indices: Any) -> None:
    thread: Any = threading.current_thread()
    stock = type(thread).run is EpochIterator.run
    try:
        operation, (out, stamp) = _operations[handle], memory
        epoch, indices = stamp.shape[-1], np.asarray(indices).astype(np.int64)
        samples = len(operation.metadata)
        if len(outside := indices[indices.view(np.uint64) >= samples]):
            raise InputError(f"index {outside[0]} is outside the beton's {samples:,} samples")
        if stock:  # Its `indices` may repeat a sample anywhere in the epoch, which has a thread of its own.
            if (seen := vars(_occurrences).get((handle, epoch))) is None:  # type: ignore[call-overload]
                seen = vars(_occurrences)[handle, epoch] = np.zeros(samples, np.int32)  # type: ignore[index]
            copies = further_copies(indices, seen)
        else:
            copies = copy_numbers(indices)
        threads = getattr(getattr(thread, "loader", None), "num_workers", None)
        use_huge_pages(out)
        operation.process(source, out, indices, copies, epoch, threads)
    except Exception as error:
        if not stock:
            raise
        thread.output_queue.put(_Failure(error, thread.output_queue))
        raise SystemExit from None  # Ends the thread without a second traceback.


_leave_numba = python_call(_process)


class _Failure:
    """Stands in for a batch, because a stock loader waits for ever on a pipeline thread that has died."""

    def __init__(self, error: Exception, queue: Any) -> None:
        self._error, self._queue = error, queue

    def __iter__(self) -> NoReturn:
        self._queue.put(self)  # A further `next()` fails in the same way.
        raise self._error
