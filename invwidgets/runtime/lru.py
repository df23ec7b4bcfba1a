"""A cache that is bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class LRUCache(Generic[T]):
    """Drops the least recently used entries when it is full. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A copy, such as one for another process, starts empty."""
        return type(self), (self.capacity,)

    def get(self, key: Hashable) -> T | None:
        """The entry under `key`, which now counts as used; None if there is none."""
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        """Keep `value`, which takes `size` bytes, if it can fit."""
        if size > self.capacity:
            return
        with self._lock:
            self.size += size - self._entries.pop(key, (value, 0))[1]
            self._entries[key] = (value, size)
            while self.size > self.capacity:
                self.size -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        """Drop all entries."""
        with self._lock:
            self._entries.clear()
            self.size = 0
