"""Turns the signals that end a job into a request, which the loop meets between two updates."""

import signal
import threading
from typing import Any, Self

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class Stopped(SystemExit):
    """The run wrote a checkpoint and left on a signal. The exit status is 128 plus its number."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


class StopRequest:
    """`number` is the signal that arrived, or 0."""

    def __enter__(self) -> Self:
        self.number = 0
        # Python lets only the main thread handle signals.
        handled = SIGNALS if threading.current_thread() is threading.main_thread() else ()
        self._earlier = {number: signal.signal(number, self._note) for number in handled}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: Any) -> None:
        if number == self.number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the checkpoint.
        self.number = number
