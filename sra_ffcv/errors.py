"""The errors that users can cure. The command line prints them without a traceback."""

import importlib
import math
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType


class InputError(ValueError):
    """An argument, file or setting is wrong. The message names the cause."""


class DamagedSampleError(InputError):
    """A stored image cannot be decoded."""

    def __init__(self, message: str, sample: int = -1) -> None:
        super().__init__(message)
        self.sample = sample


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return `value` as an int, or refuse it by name."""
    if not isinstance(value, (int, Integral)) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def real_number(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    """Return `value` as a finite float within the bounds, or refuse it by name."""
    if (
        not isinstance(value, (float, int, Real))
        or not math.isfinite(value)
        or not least <= float(value) <= most
    ):
        bounds = f" from {least:g} to {most:g}" if most < math.inf else f" of at least {least:g}"
        raise InputError(f"{name} must be a number{bounds if least > -math.inf else ''}, not {value!r}")
    return float(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is among the choices, or refuse it with a list of them."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {name} {value!r}. The choices are {', '.join(choices)}")
    return value


def one_line(error: BaseException) -> str:
    """A library's error, to quote in one of ours."""
    return " ".join(str(error).split()) or type(error).__name__


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise InputError(
            f"this needs {package}, from sra-ffcv's '{extra}' extra. Run: pip install {package}"
        ) from error
