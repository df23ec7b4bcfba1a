"""Spreads calls of compiled code, which releases the GIL, over the cores that torch uses."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def map_on_cores(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, in order."""
    workers = min(len(items), torch.get_num_threads())
    if workers <= 1:
        return [function(item) for item in items]
    bounds = [len(items) * part // workers for part in range(workers + 1)]
    first, *others = (items[start:stop] for start, stop in pairwise(bounds))
    # A pool that outlived the call would hang in a forked process.
    with ThreadPoolExecutor(workers - 1) as pool:
        rest = pool.map(lambda part: [function(item) for item in part], others)
        return [*map(function, first), *chain.from_iterable(rest)]
