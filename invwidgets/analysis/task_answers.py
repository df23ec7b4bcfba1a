"""Which images a task other than classification loses, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.metrics.behavior import FLIP
from invwidgets.scores.findings import Example
from invwidgets.scores.table import ScoreTable
from invwidgets.transforms.axis import Axis
from invwidgets.validation import Array

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class TaskAnswers:
    """The m images of a score table, and pictures of a few."""

    images: Array  # (m,) positions in the user's data
    files: tuple[str, ...]  # (m,)
    labels: tuple[str, ...]  # (m,); empty if the images have none
    worst: dict[int, tuple[Example, ...]]  # by step; a long sweep has them for only some
    fragile: tuple[Example, ...]  # the first in the order of `by_fragility`
    hubs: tuple[Example, ...]  # the images of a gallery that the most new misses land on


def lost_at(table: ScoreTable) -> Array:
    """(τ, m): where an image loses so much of its score that it counts as lost."""
    return table.changes >= FLIP


def by_fragility(table: ScoreTable, axis: Axis) -> tuple[Array, Array]:
    """The images from the most fragile on (m,), and the mildest step at which each is lost (m,).

    Those that lose the most over the sweep come first, and of those the ones that are lost at a
    mild value. The step is −1 for an image that is never lost.
    """
    lost = lost_at(table)
    distances = lost.sum(1) if axis.identity is None else np.abs(axis.values - axis.identity)
    severity = np.where(lost, distances[:, None], np.inf)
    order = np.lexsort((severity.min(0), -table.changes.clip(0).sum(0), ~lost.any(0)))
    return order, np.where(lost.any(0), severity.argmin(0), -1)
