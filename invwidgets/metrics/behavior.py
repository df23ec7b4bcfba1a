"""What a head does along the sweep: its accuracy and its flips, with 95 % intervals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.data.sampling import effective_count
from invwidgets.validation import Array

if TYPE_CHECKING:
    from invwidgets.scores.table import ScoreTable

Z_95 = 1.959963984540054

# A head is taken to be invariant if it never loses more than this share of its accuracy.
HEAD_TOLERANCE = 0.05
# Where a task has no classes to flip between, an image flips if its score moves this much.
FLIP = 0.1 - 1e-9


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Behavior:
    """A model's answers along the sweep, summed up.

    For another task than classification, the accuracy is that task's score, and an image flips if
    its score moves by 10 points or more.

    Attributes:
        source: Whose predictions these are.
        count: The number of images behind each rate.
        accuracy: (τ,). NaN if the head's outputs cannot be matched to the labels.
        accuracy_interval: (τ, 2), the ends of a 95 % Wilson interval.
        flip_rate: (τ,), the share of images predicted otherwise than when untransformed.
        flip_interval: (τ, 2).
        reference_accuracy: The accuracy on the untransformed images.
        score_name: What the accuracy is, such as "mean IoU".
    """

    source: str
    count: int
    accuracy: Array
    accuracy_interval: Array
    flip_rate: Array
    flip_interval: Array
    reference_accuracy: float
    score_name: str = "accuracy"

    def __repr__(self) -> str:
        flips = f"up to {np.fmax.reduce(self.flip_rate):.1%} of images flip"
        if np.isnan(self.reference_accuracy):
            return f"<Behavior of {self.source}: {flips}>"
        return (
            f"<Behavior of {self.source}: {self.score_name} {self.reference_accuracy:.1%} "
            f"untransformed and {np.fmin.reduce(self.accuracy):.1%} at worst; {flips}>"
        )


def behavior(
    source: str,
    predictions: Array,
    reference: Array,
    truth: Array | None,
    groups: Array,
    weights: Array | None = None,
) -> Behavior:
    """Sum up `predictions` (τ, n), where −1 marks a transform not yet computed.

    `reference` (n,) holds the predictions for the untransformed images.
    """
    known = (predictions >= 0).all(1) & (len(reference) > 0)
    accuracy, flips = np.full((2, len(predictions), 3), np.nan)
    for index in np.flatnonzero(known):
        flips[index] = rate(predictions[index] != reference, groups, weights)
        if truth is not None:
            accuracy[index] = rate(predictions[index] == truth, groups, weights)
    untransformed = np.nan
    if truth is not None and len(truth):
        untransformed = np.average(reference == truth, weights=weights)
    return Behavior(
        source=source,
        count=len(reference),
        accuracy=accuracy[:, 0],
        accuracy_interval=accuracy[:, 1:],
        flip_rate=flips[:, 0],
        flip_interval=flips[:, 1:],
        reference_accuracy=float(untransformed),
    )


def behavior_of_scores(source: str, table: ScoreTable, score_name: str) -> Behavior:
    """Sum up a task's `table`, in which a value is either complete or not yet computed."""
    scores, flips = np.full((2, len(table.swept), 3), np.nan)
    for step in np.flatnonzero(~np.isnan(table.swept).any(1) & (len(table) > 0)):
        scores[step] = rate(table.swept[step], table.groups, table.weights)
        flips[step] = rate(np.abs(table.changes[step]) >= FLIP, table.groups, table.weights)
    return Behavior(
        source=source,
        count=len(table),
        accuracy=scores[:, 0],
        accuracy_interval=scores[:, 1:],
        flip_rate=flips[:, 0],
        flip_interval=flips[:, 1:],
        reference_accuracy=table.reference_score,
        score_name=score_name,
    )


def rate(events: Array, groups: Array, weights: Array | None = None) -> tuple[float, float, float]:
    """The mean of `events` from 0 to 1, and the ends of its Wilson interval."""
    share, count = float(np.average(events, weights=weights)), effective_count(groups, weights)
    pull = Z_95**2 / count
    middle = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return share, min(share, max(0.0, middle - reach)), max(share, min(1.0, middle + reach))
