"""Which images a task other than classification loses, with its own pictures of the worst."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.metrics.behavior import FLIP
from invwidgets.scores.examples import example_of, thumbnails_of, worst_examples
from invwidgets.scores.findings import Example
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks.searching import SearchScorer
from invwidgets.tasks.values import NEAREST
from invwidgets.transforms.axis import Axis
from invwidgets.transforms.sweep import axis_of
from invwidgets.validation import Array

if TYPE_CHECKING:
    from invwidgets.runtime.progress import CancelCheck
    from invwidgets.scores.scoring import Scoring

_FRAGILE_SHOWN, _MOST_STEPS_SHOWN = 6, 41


@dataclass(frozen=True, eq=False, kw_only=True)
class TaskAnswers:
    """The m images of a score table, and pictures of a few."""

    images: Array  # (m,) positions in the user's data
    files: tuple[str, ...]  # (m,)
    labels: tuple[str, ...]  # (m,); empty if the images have none
    worst: dict[int, tuple[Example, ...]]  # by step; a long sweep has them for only some
    fragile: tuple[Example, ...]  # the first in the order of `by_fragility`
    hubs: tuple[Example, ...]  # the images of a gallery that the most new misses land on


def answers_of(scoring: Scoring, check_cancelled: CancelCheck) -> TaskAnswers:
    """Those of a `scoring` that has all of its scores."""
    scorer, table = scoring.reference.scorer, scoring.table()
    items, labels = scorer.items, scorer.items.data.labels
    sweep, rows = items.reference_sweep, np.arange(len(table))
    steps = np.linspace(0, len(sweep) - 1, _MOST_STEPS_SHOWN).round().astype(int).tolist()
    worst = {}
    for step in sorted({*steps, int(table.mean(table.changes).argmax())}):
        check_cancelled()
        alone = np.where(np.arange(len(sweep))[:, None] == step, table.swept, np.nan)
        worst[step] = worst_examples(scorer, sweep, replace(table, swept=alone), rows, 0)
    order, mildest = by_fragility(table, axis_of(sweep))
    hubs = {}
    if isinstance(scorer, SearchScorer):
        landed = [scoring.of_losers(step)[NEAREST] for step in range(len(sweep))]
        hubs = scorer.hubs(np.concatenate(landed))
    return TaskAnswers(
        images=items.indices.copy(),
        files=tuple(map(items.name, rows.tolist())),
        labels=tuple(labels.names[code] for code in labels.codes[items.indices]) if labels else (),
        worst=worst,
        fragile=tuple(
            example_of(scorer, sweep, table.part(rows[[row]]), row, int(mildest[row]))
            for row in order[mildest[order] >= 0][:_FRAGILE_SHOWN].tolist()
        ),
        hubs=tuple(Example(name, 0, thumbnails_of({"": each})) for name, each in hubs.items()),
    )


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
