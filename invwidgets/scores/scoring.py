"""Has a task fill a `ScoreTable`, with as many items and values as are asked for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from invwidgets.data.sampling import first_of_groups
from invwidgets.features.extractor import FeatureBatch
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks.base import Scorer
from invwidgets.tasks.chance import NO_OP_REASON
from invwidgets.tasks.items import SweepStep, in_words
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array, numeric


class Reference:
    """One model's scores of the untransformed items, which any number of sweeps can share.

    Attributes:
        scores: (n,); NaN where not yet computed.
        done: How many items are scored.
    """

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.items = scorer, scorer.items
        self.scores, self.done = np.full(len(scorer.items), np.nan), 0
        self._groups: Array | None = None

    @property
    def opening(self) -> str:
        """A sentence on the mean of the scores that are known."""
        return self.scorer.opening(float(self.scores[: self.done].mean()))

    @property
    def obstacle(self) -> str | None:
        """A sentence on why "within" would mean nothing for this model; or None."""
        return self.scorer.obstacle(self.scores[: self.done])

    @property
    def groups(self) -> Array:
        """The group of each item, (n,). Copies among those that are scored share theirs."""
        indices = self.items.indices
        if self._groups is None or len(self._groups) != len(indices):
            groups = np.unique(self.items.group_of[indices], return_inverse=True)[1]
            digests = self.items.inputs.digests(indices[: self.done])
            if len(set(digests)) < len(digests):
                groups[: self.done] = groups[first_of_groups(groups[: self.done], digests)]
            self._groups = groups
        return self._groups

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know about the model and its items, whatever the sweep."""
        items, reader = self.items, self.items.reader
        notes = (
            *items.inputs.notes,
            *items.inputs.notes_on(items.indices[: self.done]),
            *items.notes,
            *reader.extractor.notes,
            *self.scorer.notes,
            *reader.notes,
        )
        if reader.options.layer is not None and not reader.extractor.width:
            notes += ("layer= has no effect here, since this task scores the model's own output.",)
        return notes

    def fill(self, count: int) -> None:
        """Score the first `count` items."""
        for rows in self.items.spans(count, self.done):
            self.scores[rows] = _checked(self.scorer, self.scorer.score_reference(rows), rows, None)
            self.done, self._groups = int(rows[-1]) + 1, None


class Scoring:
    """Fills the table of one model under one sweep. A check asks for a part, an analysis for all.

    Args:
        baseline: What the scores are compared with in place of the reference's: another model's
            scoring under the same sweep, or all of its scores (τ, n).
    """

    def __init__(
        self, reference: Reference, sweep: Sweep, baseline: "Scoring | Array | None" = None
    ) -> None:
        self.reference, self._items, self._sweep = reference, reference.items, sweep
        self._changing, self._changes_items = axis_of(sweep).changing, False
        self._done = np.zeros(len(sweep), int)  # how many of the first items, at each step
        self._swept: Array = np.full((len(sweep), len(reference.scores)), np.nan)
        self._baseline = baseline

    @property
    def table(self) -> ScoreTable:
        """The scores so far, in arrays that are still being filled. Unreadable items drop out."""
        count, baseline = len(self._items), self._baseline
        baseline = baseline._swept if isinstance(baseline, Scoring) else baseline
        return ScoreTable(
            reference=self.reference.scores[:count],
            swept=self._swept[:, :count],
            groups=self.reference.groups,
            baseline=None if baseline is None else baseline[:, :count],
        )

    def snapshot(self) -> ScoreTable:
        """The scores so far, to be kept."""
        means, cosines = None, self.reference.scorer.cosines
        if cosines is not None:
            means = np.where(self._changing, np.nan, 1)
            for at in filter(None, cosines):
                if at.sweep is self._sweep:
                    means[at.step] = np.nanmean(cosines[at], dtype=np.float64)
        return replace(self.table, cosine=means).frozen()

    def fill(self, steps: Sequence[int], count: int) -> None:
        """Score the first `count` items untransformed and at each of `steps`, span by span."""
        wanted = [step for step in steps if self._changing[step]]
        for span in self._items.spans(count, min([self.reference.done, *self._done[wanted]])):
            self.reference.fill(span[-1] + 1)
            for step in wanted:
                if len(rows := span[np.isnan(self._swept[step, span])]):
                    at = SweepStep(self._sweep, step)
                    self._score(rows, self._items.outputs(rows, at), at)
                self._done[step] = max(self._done[step], span[-1] + 1)
        self._swept[~self._changing] = self.reference.scores
        if isinstance(self._baseline, Scoring):
            self._baseline.fill(steps, count)

    def record(self, step: int, indices: Array, batch: FeatureBatch) -> None:
        """Score what the caller has read anyway for the items at `indices` of the data.

        Those that the task does not score are passed over. The reference must be filled.
        """
        rows, outputs = self._items.rows_of(indices), self._items.scored_part(batch)
        if not (is_scored := rows >= 0).all():
            rows, outputs = rows[is_scored], outputs[is_scored]
        if len(rows):
            self._score(rows, outputs, SweepStep(self._sweep, step))

    def obstacle(self) -> str | None:
        """A sentence on why "within" would mean nothing, by the items so far; or None."""
        self._changes_items = self._changes_items or any(
            self._items.inputs.changes(self._items.indices[:done], self._sweep, value)
            for done, value in zip(self._done, self._sweep.values.tolist(), strict=True)
            if done
        )
        is_no_op = self._done.any() and not self._changes_items
        return NO_OP_REASON if is_no_op else self.reference.obstacle

    def _score(self, rows: Array, outputs: object, at: SweepStep) -> None:
        scorer = self.reference.scorer
        self._swept[at.step, rows] = _checked(scorer, scorer.score(rows, outputs, at), rows, at)


def _checked(scorer: Scorer, returned: object, rows: Array, at: SweepStep | None) -> Array:
    """What a task has `returned`, if that is a score from 0 to 1 for each of the `rows`."""
    scores, name = numeric("values of score", returned).astype(np.float64), scorer.task.name
    if scores.shape not in ((len(rows),), (len(rows), 1)):
        raise ValueError(
            f"{name} must return one number for each image, shape ({len(rows)},), but it returned "
            f"shape {scores.shape}. Do not average over the batch."
        )
    scores = scores.ravel()
    for place in np.flatnonzero(~(np.abs(scores - 0.5) <= 0.5 + 1e-5))[:1]:
        raise ValueError(
            f"{name} gave {scores[place]:g} for {scorer.items.name(rows[place])}, {in_words(at)}. "
            "It must lie from 0 to 1, where 1 is best. Scale or clip it."
        )
    return scores.clip(0, 1)
