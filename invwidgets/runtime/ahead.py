"""Work that a pool of threads does before it is asked for."""

import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Generic, TypeVar

from invwidgets.runtime.limits import core_limit

T = TypeVar("T")

_MOST_THREADS, _MOST_WAITING = 16, 1024


class Ahead(Generic[T]):
    """Holds each result until it is taken. A copy, as for another process, starts empty."""

    def __init__(self) -> None:
        self._started: dict[Hashable, Future[T]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def start(self, key: Hashable, work: Callable[[], T]) -> None:
        """Have the `work` done, unless that of this `key` is under way."""
        if key not in self._started:
            self._started[key] = _pool(os.getpid()).submit(work)
            for unwanted in list(self._started)[:-_MOST_WAITING]:
                self._started.pop(unwanted, Future()).cancel()

    def take(self, key: Hashable, work: Callable[[], T]) -> T:
        """What was started under `key`, or else what `work` gives now."""
        return future.result() if (future := self._started.pop(key, None)) else work()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked `process` has none of its parent's threads, so each has its own."""
    cores = min(os.cpu_count() or 1, core_limit(), _MOST_THREADS)
    return ThreadPoolExecutor(max(1, round(cores)), "decoding")
