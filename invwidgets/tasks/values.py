"""The numbers that a task notes for each item, at each step."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from invwidgets.validation import Array

if TYPE_CHECKING:
    from invwidgets.tasks.items import SweepStep

# The channels that are read outside a task.
SCORE = "score"
STRANGERS = "strangers"  # a second score that must hold: the share of strangers who are rejected
ANSWER = "answer"  # the class that a mistake went to
NEAREST = "nearest"  # the place in a gallery that a query lands on
RETRIEVED = "retrieved"  # retrieval's score, where the task is an easier one
COSINE = "cosine"  # of an embedding to the untransformed item's
# The `by` and the names of a detector's slices.
BY_SIZE, SIZES = "object size", ("small", "medium", "large")


def class_channel(code: int) -> str:
    """Where a task that scores each class apart notes the scores of one."""
    return f"class {code}"


def drift_channel(channel: str) -> str:
    """Where a task notes by how much a score moves with one standard error of its threshold."""
    return f"drift of {channel}"


class ItemValues:
    """A number for any row at any step, in named *channels*. It is NaN until it is put."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[str, SweepStep | None], Array] = {}
        self.channels = set[str]()

    def put(
        self, channel: str, at: SweepStep | None, rows: Array, values: Array | np.generic
    ) -> None:
        """Note the `values` of some `rows` at one step; None is the reference."""
        array = self._arrays.get((channel, at), np.empty(0))
        if (missing := rows.max(initial=-1) + 1 - len(array)) > 0:
            room = np.full(max(missing, len(array) // 4), np.nan)
            array = self._arrays[channel, at] = np.concatenate([array, room])
        array[rows] = values
        self.channels.add(channel)

    def get(self, channel: str, at: SweepStep | None, rows: Array) -> Array:
        """The values of some `rows` at one step."""
        if (array := self._arrays.get((channel, at))) is None:
            return np.full(len(rows), np.nan)
        return np.where(rows < len(array), array.take(rows, mode="clip"), np.nan)
