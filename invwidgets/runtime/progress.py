"""Long work: the order of its steps, its cancellation, and how much of it is left."""

import heapq
from collections.abc import Callable, Hashable
from itertools import pairwise
from time import monotonic
from typing import TypeAlias

# Long work calls one between its pieces. It cancels the work by raising.
CancelCheck: TypeAlias = Callable[[], None]


def never_cancelled() -> None:
    """The `CancelCheck` of work that runs to its end."""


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
    """Counts passes, each of one image through the model at one value, and times them.

    It calls `on_change` whenever one of its counts has moved.
    """

    def __init__(self, total: int) -> None:
        self.total, self.done = total, 0
        self.decoded: int | None = None  # how many images are decoded, while that goes on
        self.on_change: Callable[[], None] = lambda: None
        self._counted: set[Hashable] = set()
        self._timed_passes, self._seconds = 0, 0.0
        self._last_end: float | None = None

    def record(self, chunk: Hashable, passes: int, seconds: float | None) -> None:
        """Count a chunk of images once. `seconds` is None if it came from a cache."""
        if chunk not in self._counted:
            self._counted.add(chunk)
            self.done += passes
        if seconds is not None:
            # From one chunk's end to the next's, so that the fits between them count too.
            now = monotonic()
            self._seconds += seconds if self._last_end is None else now - self._last_end
            self._timed_passes, self._last_end = self._timed_passes + passes, now
        self.on_change()

    def record_decoded(self, images: int | None) -> None:
        """Note how many images are decoded so far; None once decoding has ended."""
        self.decoded = images
        self.interrupt()
        self.on_change()

    def interrupt(self) -> None:
        """Leave the time until the next chunk out of the estimate."""
        self._last_end = None

    def seconds_for(self, passes: int) -> float | None:
        """How long that many passes take; None until some have been computed."""
        return passes * self._seconds / self._timed_passes if self._timed_passes else None

    @property
    def seconds_left(self) -> float | None:
        """How long the remaining passes take; None until some have been computed."""
        return self.seconds_for(max(0, self.total - self.done))
