"""Turns the signals that end a job into a request, which the loop meets between two updates."""

import os
import signal
import threading
from typing import Any, Self

from torch.distributed import is_torchelastic_launched

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class Stopped(SystemExit):
    """The run wrote a checkpoint and left on a signal. The exit status is 128 plus its number."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


class StopRequest:
    """Notes signals inside its `with` block."""

    def __init__(self) -> None:
        self._signal = 0
        self._launcher = os.getppid() if is_torchelastic_launched() else None

    @property
    def number(self) -> int:
        """The signal that arrived, or 0."""
        # A killed torchrun leaves its workers running, unseen, with the GPUs and the run's folder.
        orphaned = self._launcher not in (None, os.getppid())
        return self._signal or (signal.SIGHUP if orphaned else 0)

    def __enter__(self) -> Self:
        # Python lets only the main thread handle signals.
        handled = SIGNALS if threading.current_thread() is threading.main_thread() else ()
        self._earlier = {number: signal.signal(number, self._note) for number in handled}
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if self._signal and error_type is None:
            raise Stopped(self._signal)  # It came after the last update, and a sweep must not carry on.

    def _note(self, number: int, frame: Any) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the checkpoint.
        self._signal = number
