"""How kernels are compiled: exact floating point, no GIL, and a disk cache that cannot go stale."""

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import codegen, compiler, event
from numba.core.registry import cpu_target

# FFCV compiles with fastmath, and a callee that does not say otherwise inherits it.
_OPTIONS: dict[str, Any] = {"fastmath": False, "error_model": "numpy"}


def target() -> tuple[str, str, str]:
    """The platform, the CPU and the CPU's features that kernels are compiled for."""
    return cpu_target.target_context.codegen().magic_tuple()


@functools.cache
def _digest(module: str) -> str:
    """Identifies a module's source together with all the kernel sources that it imports."""
    source = Path(sys.modules[module].__file__ or "").read_text(encoding="utf-8")
    imported = re.findall(r"^from (sra_ffcv\.(?:kernels|policy)\.\w+) import", source, re.MULTILINE)
    return hashlib.sha256(repr((source, target(), *map(_digest, imported))).encode()).hexdigest()[:12]


def _versioned(function: Any) -> Any:
    # Numba notices a change in a function's own file, but not in the helpers compiled into it. It names
    # cache files after the function, so a digest in that name does. With the CPU in the digest, unlike
    # machines that share a home folder do not race for one file either.
    if not function.__qualname__.endswith(_digest(function.__module__)):
        function.__qualname__ += f"_{_digest(function.__module__)}"
    return function


class _HelperLibrary(codegen.JITCodeLibrary):
    """Keeps a helper as plain LLVM code for its callers to inline, and makes no machine code of it.

    Numba would inline the code as the back end left it, with `a + b` turned into "b bytes past the pointer
    a". Where a is zero, the optimiser then deletes the access as undefined. This compiles faster, too. It
    relies on Numba's internals, so pyproject.toml allows only the versions that were tested.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        self._shared_module = self._final_module.clone()
        unused = binding.create_new_module_pass_manager()
        unused.add_global_dead_code_eliminate_pass()
        unused.run(self._final_module, self._codegen._pass_builder())


class _HelperCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


def helper(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls. It is cached as part of its callers."""
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, pipeline_class=_HelperCompiler, **unwrapped, **_OPTIONS)(function)


def entry(function: Callable[..., Any]) -> Any:
    """A function that Python calls, compiled on first use.

    Call it with one set of argument types. Processes that compile different ones at once can mix them up in
    Numba's cache.
    """
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(_versioned(function))
    with contextlib.suppress(RuntimeError):  # No folder is writable: each process compiles for itself.
        compiled.enable_caching()
    return compiled


def by_address(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that compiled code calls through its `.address`. Keep the result alive."""
    try:
        return numba.cfunc(signature, cache=True, **_OPTIONS)(_versioned(function))
    except RuntimeError:  # No folder is writable.
        return numba.cfunc(signature, **_OPTIONS)(function)


class _Notice(event.Listener):
    """Explains the pause when the cache misses."""

    shown = False

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        ours = str(function.__module__).startswith("sra_ffcv.kernels")
        # Closures are the glue to FFCV, which every process compiles, and quickly.
        if ours and not function.__closure__ and not self.shown:
            self.shown = True
            print("sra-ffcv: compiling kernels for this CPU; later runs reuse them", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
