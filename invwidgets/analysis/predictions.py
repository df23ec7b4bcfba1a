"""A head's predictions along the sweep, and what follows from them for classes and images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias, get_args

import numpy as np

from invwidgets.data.slicing import Slicing
from invwidgets.metrics.behavior import Behavior, behavior
from invwidgets.metrics.verdict import MIN_HELD_OUT
from invwidgets.scores.evidence import Evidence, Limits
from invwidgets.scores.known import KnownScores
from invwidgets.scores.members import CLASS, Division, find_members, spare_items
from invwidgets.scores.sequential import complete_evidence
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks.base import Scorer
from invwidgets.tasks.chance import ALL_THE_SAME, AT_CHANCE, beats_chance
from invwidgets.tasks.classification import WITHOUT_LABELS, Classification
from invwidgets.tasks.mistakes import where_mistakes_go
from invwidgets.validation import Array
from invwidgets.wording import percent

# Whose predictions they are: the model's own head's, those that the user gave with the features,
# or those of the reference's densest sparse layer, which serves where there is no head.
HeadKind: TypeAlias = Literal["own", "given", "sparse"]
HEAD_KINDS: tuple[HeadKind, ...] = get_args(HeadKind)
HEAD_DESCRIPTIONS: dict[HeadKind, str] = {
    "own": "the model's own head",
    "given": "the given predictions",
    "sparse": "a sparse layer standing in for the head (held-out images)",
}


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """What the scores of an analysis are."""

    name: str  # as `task=` takes it, or "score"
    score_name: str  # such as "mean IoU"
    opening: str  # a sentence on the untransformed score
    obstacle: str | None  # a sentence on why "within" would mean nothing


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictions:
    """The predictions for m images. With `top_k`, the true class counts if it is among the best."""

    head: HeadKind
    source: str  # that head in words
    images: Array  # (m,) positions in the user's data
    files: tuple[str, ...]  # (m,) their names
    groups: Array  # (m,)
    truth: Array  # (m,) indices into the class names
    predicted: Array  # (τ, m) indices into `names`; −1 where not yet computed
    reference: Array  # (m,) indices into `names`, for the untransformed images
    names: tuple[str, ...]  # the class names, then the head's other outputs
    weights: Array | None = None  # (m,): what makes each class count as in the data
    comparable: bool  # whether `predicted` can be held against `truth`

    @cached_property
    def behavior(self) -> Behavior:
        """Accuracy and flips over all images."""
        truth = self.truth if self.comparable else None
        return behavior(
            self.source, self.predicted, self.reference, truth, self.groups, self.weights
        )

    @cached_property
    def flipped(self) -> Array:
        """(τ, m): predicted otherwise than when untransformed."""
        return (self.predicted != self.reference) & (self.predicted >= 0)

    @cached_property
    def fragile(self) -> Array:
        """(m,): right when untransformed, and not everywhere. Without accuracy, any that flips."""
        return self.flipped.any(0) & ((self.reference == self.truth) | (not self.comparable))

    @property
    def at_chance(self) -> bool:
        """Whether the untransformed images are classified no better than by chance."""
        return self.comparable and not beats_chance(self.reference, self.truth)

    def scored(self) -> tuple[ScoreTable, TaskInfo]:
        """Their scores as a classifier's, for predictions that no running task has scored."""
        truth = self.truth if self.comparable else self.reference
        reference, swept = (
            Classification.scores(a, truth) for a in (self.reference, self.predicted)
        )
        table = ScoreTable(
            reference=reference, swept=swept, groups=self.groups, weights=self.weights
        )
        whose = ", by a sparse layer in place of a head" if self.head == "sparse" else ""
        opening = WITHOUT_LABELS.removesuffix(".")
        if self.comparable and len(table):
            opening = f"Right on {percent(table.reference_score)} of {len(table):,} images"
        obstacle = AT_CHANCE if self.at_chance and len(table) >= MIN_HELD_OUT else None
        if len(np.unique(np.vstack([self.reference, self.predicted]))) == 1:
            obstacle = ALL_THE_SAME
        return table, TaskInfo(
            name="classification",
            score_name="accuracy",
            opening=f"{opening}{whose}.",
            obstacle=obstacle,
        )

    def evidence(
        self, limits: Limits, slicings: Sequence[Slicing], classes: Array | None = None
    ) -> Evidence:
        """What `scored` shows, also of the `slicings` of the data, and of the classes.

        Args:
            classes: That of every image in the data, if the others could have been scored too.
        """
        table, size = self.scored()[0], self.images.max() + 1
        spare = spare_items(self.images, 0 if classes is None else len(classes))
        group_of, truth = np.zeros((2, max(size, len(self.images) + len(spare))), np.int64)
        group_of[self.images], truth[self.images] = self.groups, self.truth
        slicings = [Slicing(CLASS, self.names, truth if classes is None else classes), *slicings]
        members = find_members(map(Division.of, slicings), self.images, group_of, spare)
        mistakes = tuple(
            where_mistakes_go(answers[lost > 0], self.names, Scorer.mistakes)
            for answers, lost in zip(self.predicted, table.changes, strict=True)
        )
        return replace(complete_evidence(KnownScores(table, members), limits), mistakes=mistakes)

    def among_scored(self, values: Array, images: Array) -> Array:
        """The `values` (τ, h) of some `images`, for the scored ones (τ, m); NaN for the others."""
        found = np.full((len(values), len(self.images)), np.nan)
        _, ours, theirs = np.intersect1d(self.images, images, return_indices=True)
        found[:, ours] = values[:, theirs]
        return found

    def by_class(self, events: Array, classes: int) -> Array:
        """Each class's share of images with `events` (m,); NaN for a class with no images."""
        sizes = np.bincount(self.truth, minlength=classes)
        return np.bincount(self.truth, events, classes) / np.where(sizes, sizes, np.nan)

    def accuracy_by_class(self, predicted: Array, classes: int) -> Array:
        """Each class's share of right answers among `predicted` (m,); NaN if it is unknown."""
        if not self.comparable:
            return np.full(classes, np.nan)
        return self.by_class(predicted == self.truth, classes)

    def by_fragility(self, distances: Array) -> tuple[Array, Array]:
        """The images from the most fragile on (m,), and each image's mildest flipping step (m,).

        The `fragile` images come first, and of those the ones that flip at many values, and then
        at a mild one. `distances` (τ,) says how far each value is from the
        identity. The step is −1 for an image that never flips.
        """
        severity = np.where(self.flipped, distances[:, None], np.inf)
        order = np.lexsort((severity.min(0), -self.flipped.sum(0), ~self.fragile))
        return order, np.where(self.flipped.any(0), severity.argmin(0), -1)
