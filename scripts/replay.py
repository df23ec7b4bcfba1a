"""Replays the check's sequential test on known scores, to count its passes and its errors.

Every image of DATA is scored once at each value of each sweep. Each replay then draws its images
from those with replacement, so that the true losses are known.
"""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import invwidgets as iw
from invwidgets.models.loading import load_model
from invwidgets.scores.evidence import Limits
from invwidgets.scores.known import KnownScores
from invwidgets.scores.looks import plan_looks
from invwidgets.scores.sequential import SequentialTest
from invwidgets.scores.table import ScoreTable
from invwidgets.transforms.axis import Axis
from invwidgets.transforms.builtin import SWEEPS
from invwidgets.transforms.sweep import axis_of
from invwidgets.validation import Array

IMAGES, STEPS, LIMIT = 2000, 31, 0.01


class Replayed(NamedTuple):
    """The outcome of one check."""

    label: str
    passes: int  # trial passes aside


class _CountedScores(KnownScores):
    """Counts the scores that are asked for."""

    def __init__(self, table: ScoreTable) -> None:
        super().__init__(table)
        self.asked = np.zeros(len(table.swept) + 1, int)  # at each value, and untransformed

    def fill(self, steps: Sequence[int], count: int) -> None:
        self.asked[[*steps, -1]] = np.maximum(self.asked[[*steps, -1]], count)


def replay(
    reference: Array,
    swept: Array,
    max_drop: float,
    *,
    axis: Axis | None = None,
    groups: Array | None = None,
    min_score: float | None = None,
    stop_early: bool = True,
) -> Replayed:
    """What `check` says, at 95 %, of the scores `reference` (n,) and `swept` (τ, n)."""
    steps, count = swept.shape
    axis = axis or Axis("transform", "", np.arange(steps), None)
    limits = Limits(axis=axis, tested=axis.changing, max_drop=max_drop, min_score=min_score)
    groups = np.arange(count) if groups is None else groups
    scores = _CountedScores(ScoreTable(reference=reference, swept=swept, groups=groups))
    test = SequentialTest(scores, limits, plan_looks(count, max_drop, 0.95, stop_early))
    test.run()
    return Replayed(test.evidence.label, int(scores.asked.sum()))


def _table_row(scores: Array, axis: Axis, runs: int) -> str:
    """The passes and labels at a limit of one point, and the labels with the limit at the loss."""
    reference = scores[axis.values == axis.identity][0]
    loss, random = float((reference - scores).mean(1).max()), np.random.default_rng(0)

    def replays(limit: float) -> tuple[Array, Array]:
        draws = random.integers(len(reference), size=(runs, IMAGES))
        found = [replay(reference[each], scores[:, each], limit, axis=axis) for each in draws]
        labels, passes = map(np.array, zip(*found, strict=True))
        return labels, passes

    def shares(labels: Array) -> str:
        return ", ".join(f"{np.mean(labels == each):.1%}" for each in ("within", "outside"))

    labels, passes = replays(LIMIT)
    median, most = np.quantile(passes, [0.5, 0.95], method="higher")
    return (
        f"| {axis.name} {axis.value_labels[0]} to {axis.value_labels[-1]} | {100 * loss:.1f} | "
        f"{median:,} | {most:,} | {shares(labels)} | {shares(replays(loss)[0])} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="as for invwidgets check")
    parser.add_argument("data", metavar="DATA")
    parser.add_argument(
        "--sweep", nargs=3, action="append", required=True, metavar=("NAME", "LOW", "HIGH")
    )
    parser.add_argument("--samples", type=int, default=IMAGES, help="how many images to score")
    parser.add_argument("--runs", type=int, default=400)
    options = parser.parse_args()
    model = load_model(options.model, None)
    print("| Sweep | Loss | Median passes | 95th percentile | Within, outside | At the boundary |")
    for name, low, high in options.sweep:
        sweep = SWEEPS[name](float(low), float(high), STEPS)
        everything = iw.check(
            model, options.data, sweep, stop_early=False, samples=options.samples, progress=False
        )
        print(_table_row(everything.scores, axis_of(sweep), options.runs), flush=True)


if __name__ == "__main__":
    main()
