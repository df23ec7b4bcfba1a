"""Has a task other than classification picture the images that an analysis shows."""

from dataclasses import replace

import numpy as np

from invwidgets.analysis.task_answers import TaskAnswers, by_fragility
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.examples import example_of, thumbnails_of, worst_examples
from invwidgets.scores.findings import Example
from invwidgets.scores.scoring import Scoring
from invwidgets.tasks.searching import SearchScorer
from invwidgets.tasks.values import NEAREST
from invwidgets.transforms.sweep import axis_of

_FRAGILE_SHOWN, _MOST_STEPS_SHOWN = 6, 41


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
