"""Small Numba loops that are compiled on first use, so that importing their module stays quick."""

from collections.abc import Callable
from functools import cache
from typing import Any

from esnfed_core.arrays import Floats


def lazy_kernel(*arguments: str) -> Callable[[Callable[..., Floats]], Callable[..., Floats]]:
    """Each argument is "number", "offsets", "column" (read only) or "memory" (a table that it updates)."""

    def decorate(function: Callable[..., Floats]) -> Callable[..., Floats]:
        @cache
        def build() -> Any:
            from numba import float64, int64

            from esnfed_core.reservoir.compiler import compiled, reads, writes

            kinds = {
                "number": float64,
                "offsets": reads(int64),
                "column": reads(float64),
                "memory": writes(float64, 2),
            }
            return compiled(*(kinds[name] for name in arguments))(function)

        return lambda *values: build()(*values)

    return decorate
