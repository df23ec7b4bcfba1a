"""The order of work, and its interruption."""

import heapq
from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

# Called between pieces of work. It cancels the analysis by raising.
Pause: TypeAlias = Callable[[], None]


def carry_on() -> None:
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
