"""Progress bars and the wording that messages share."""

import sys
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    """tqdm's own lock is a named semaphore, which starts a tracker process that complains after a kill."""


_Bar.set_lock(threading.RLock())


def bar(title: str, show: bool, items: Iterable[Any] | None = None, **settings: Any) -> tqdm:
    # A log file gets a line now and then, not ten a second.
    interval = 0.1 if sys.stderr is not None and sys.stderr.isatty() else 10
    return _Bar(items, desc=title, disable=not show, mininterval=interval, smoothing=0.05, **settings)


def printable(text: str) -> str:
    """Names come from other people's files, and must not act as terminal codes or break a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def some(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(printable(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def in_bytes(count: int) -> str:
    return tqdm.format_sizeof(count, "B")
