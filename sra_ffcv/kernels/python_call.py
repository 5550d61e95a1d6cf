"""Calls Python from compiled code. Numba's `objmode` does the same, but adds 0.3 s to each compilation."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def python_call(function: Callable[..., None]) -> Any:
    """Compiled code calls the result with a tuple of arguments. `function` is at a module's top level."""

    @intrinsic
    def call(typing: Any, arguments: Any) -> Any:
        def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
            python = context.get_python_api(b)
            gil = python.gil_ensure()
            context.nrt.incref(b, arguments, args[0])  # Boxing takes a reference.
            boxed = python.from_native_value(arguments, args[0], context.get_env_manager(b))
            target = python.unserialize(python.serialize_object(function))
            result = python.call(target, boxed)
            for used in result, target, boxed:
                python.decref(used)
            python.gil_release(gil)
            with b.if_then(cgutils.is_null(b, result), likely=False):
                context.call_conv.return_exc(b)

        return types.void(arguments), emit

    return call
