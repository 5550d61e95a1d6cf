"""Calls Python from compiled code. Numba's `objmode` does the same, but adds 0.3 s to each compilation."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload


def python_call(function: Callable[..., None]) -> Any:
    """Wrap a module's top-level function, to take a tuple of arguments from compiled code or from Python."""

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

    def either(arguments: Any) -> None:
        function(*arguments)

    overload(either, inline="always", strict=False)(lambda arguments: lambda arguments: call(arguments))
    return either
