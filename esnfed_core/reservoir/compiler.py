"""Compiles each kernel once per machine, for one signature, however many processes start together."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numba
from filelock import FileLock

_PATIENCE_SECONDS = 120
# Numba notices edits to a function's own file only, so these shared parts go into its cache's name.
_EDITION = zlib.crc32(
    b"".join(Path(__file__).with_name(f"{part}.py").read_bytes() for part in ("kernel", "layout", "vectors"))
)

_OPTIONS = {"no_cfunc_wrapper": True, "error_model": "numpy"}

# For functions that only compiled code calls. One that allocates nothing need not count references.
Decorator: TypeAlias = Callable[[Callable[..., Any]], Any]
allocating_helper: Decorator = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
helper: Decorator = numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
inlined: Decorator = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def reads(kind: Any, dimensions: int = 1) -> Any:
    """An array argument that may be read-only. Writable arrays match it too."""
    return numba.types.Array(kind, dimensions, "C", readonly=True)


def writes(kind: Any, dimensions: int = 1) -> Any:
    return numba.types.Array(kind, dimensions, "C")


def compiled(*arguments: Any, **options: Any) -> Decorator:
    """The function runs without the GIL, and checks no bounds."""

    def decorate(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_EDITION:x}"
        dispatcher = numba.njit(nogil=True, **_OPTIONS, **options)(function)
        with ExitStack() as held:
            # With no writable folder for the cache, each process compiles for itself.
            with suppress(RuntimeError, OSError):
                dispatcher.enable_caching()
                lock = Path(dispatcher.stats.cache_path) / f"{function.__name__}.lock"
                held.enter_context(FileLock(lock, timeout=_PATIENCE_SECONDS))
            try:
                dispatcher.compile(arguments)
            except Exception:
                # A cache file that was cut short fails in many ways. This empties the function's cache.
                with suppress(OSError):
                    dispatcher.recompile()
                dispatcher.compile(arguments)
        dispatcher.disable_compile()
        return dispatcher

    return decorate
