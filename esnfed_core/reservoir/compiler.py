"""Compiles each kernel once per machine, for one signature, however many processes start together."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock

_PATIENCE_SECONDS = 120

helper: Callable[[Callable[..., Any]], Any] = numba.njit(
    no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", _nrt=False
)


def reads(kind: Any, dimensions: int = 1) -> Any:
    """An array argument that may be read-only. Writable arrays match it too."""
    return numba.types.Array(kind, dimensions, "C", readonly=True)


def writes(kind: Any, dimensions: int = 1) -> Any:
    return numba.types.Array(kind, dimensions, "C")


def compiled(*arguments: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """The function allocates nothing and runs without the GIL."""

    def decorate(function: Callable[..., Any]) -> Any:
        jit = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy", _nrt=False, **options)
        dispatcher = jit(function)
        with ExitStack() as held:
            # With no writable folder for the cache, each process compiles for itself.
            with suppress(RuntimeError, OSError):
                dispatcher.enable_caching()
                lock = Path(dispatcher.stats.cache_path) / f"{function.__name__}.lock"
                held.enter_context(FileLock(lock, timeout=_PATIENCE_SECONDS))
            dispatcher.compile(arguments)
        dispatcher.disable_compile()
        return dispatcher

    return decorate
