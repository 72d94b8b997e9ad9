"""Sharing compiled work among the processor's cores. NUMBA_NUM_THREADS limits them."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

# Multiply-adds that are worth starting a thread for.
_THREAD_WORK = 1 << 22
_here = threading.local()


def most_threads() -> int:
    """One, within work that has the cores already."""
    import numba

    return 1 if getattr(_here, "is_sharing", False) else int(numba.config.NUMBA_NUM_THREADS)


def threads_for(multiply_adds: int) -> int:
    return int(max(1, min(most_threads(), multiply_adds // _THREAD_WORK)))


def in_threads(work: Callable[[int], T], count: int) -> list[T]:
    """work(0) to work(count − 1), side by side."""
    if count == 1:
        return [work(0)]
    with ThreadPoolExecutor(count - 1) as pool:
        others = pool.map(work, range(1, count))
        return [work(0), *others]


def side_by_side(work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Each item in a thread. Of a few, each has all threads in turn instead."""
    if len(items) < 3 or not 1 < (count := most_threads()) < len(items):
        return [work(item) for item in items]
    # The first goes alone, so that no two threads load the same compiled code.
    first = work(items[0])
    with ThreadPoolExecutor(count, initializer=setattr, initargs=(_here, "is_sharing", True)) as pool:
        return [first, *pool.map(work, items[1:])]
