"""The order of work, and its interruption."""

import heapq
from collections.abc import Callable, Hashable
from itertools import pairwise
from time import monotonic
from typing import TypeAlias

# Called between pieces of work. It cancels the analysis by raising.
CancelCheck: TypeAlias = Callable[[], None]


def never_cancelled() -> None:
    """The pause that never cancels."""


def coarse_to_fine(count: int, first: int) -> list[int]:
    """`first`, the two ends of `range(count)`, and then the middle of the widest gap each time."""
    order = list(dict.fromkeys([first, 0, count - 1]))
    marks = sorted(index for index in order if index < count)
    gaps = [(low - high, low, high) for low, high in pairwise(marks)]
    heapq.heapify(gaps)
    while gaps:
        _, low, high = heapq.heappop(gaps)
        if high - low > 1:
            middle = (low + high) // 2
            order.append(middle)
            heapq.heappush(gaps, (low - middle, low, middle))
            heapq.heappush(gaps, (middle - high, middle, high))
    return order


class ProgressTracker:
    """Counts passes: one image through the model at one value."""

    def __init__(self, total: int) -> None:
        self.total, self.done = total, 0
        self.decoded: int | None = None  # images, while they are being read
        self._seen: set[Hashable] = set()
        self._timed, self._seconds = 0, 0.0
        self._last: float | None = None

    def record(self, block: Hashable, passes: int, seconds: float | None) -> None:
        """Note a block, and how long it took to compute; None if it came from a cache."""
        if block not in self._seen:
            self._seen.add(block)
            self.done += passes
        if seconds is not None:
            # From one block's end to the next's, so that the fits between them count too.
            now = monotonic()
            self._seconds += seconds if self._last is None else now - self._last
            self._timed, self._last = self._timed + passes, now

    def interrupt(self) -> None:
        """Leave the time until the next block out of the estimate."""
        self._last = None

    def seconds_for(self, passes: int) -> float | None:
        """How long that many take, once any have been computed."""
        return passes * self._seconds / self._timed if self._timed else None

    @property
    def seconds_left(self) -> float | None:
        """The same for all that remain."""
        return self.seconds_for(max(0, self.total - self.done))
