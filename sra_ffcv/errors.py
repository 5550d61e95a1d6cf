"""The errors that users can cure. The command line prints them without a traceback."""

import importlib
from numbers import Integral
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
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise InputError(
            f"this needs {package}, from sra-ffcv's '{extra}' extra. Run: pip install {package}"
        ) from error
