"""Has a task score as many items and values as are asked for, and hands them out as tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from invwidgets.data.sampling import first_of_groups
from invwidgets.features.extractor import FeatureBatch
from invwidgets.notes import kind_of
from invwidgets.scores.evidence import Evidence, Limits, MeanAP
from invwidgets.scores.members import (
    CLASS,
    OF_STRANGERS,
    Division,
    Members,
    find_members,
    spare_items,
)
from invwidgets.scores.table import Recorded, ScoreTable
from invwidgets.tasks.base import Scorer
from invwidgets.tasks.chance import NO_OP_REASON
from invwidgets.tasks.items import SweepStep, in_words
from invwidgets.tasks.mistakes import split_in_words
from invwidgets.tasks.values import (
    ANSWER,
    COSINE,
    NEAREST,
    RETRIEVED,
    SCORE,
    STRANGERS,
    class_channel,
    drift_channel,
)
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array, numeric, read_only
from invwidgets.wording import counted, percent, points


class Reference:
    """One model's scores of the untransformed items, which any number of sweeps can share.

    Args:
        allowed: The positions in the data of the only items that slices may add to the sample.

    Attributes:
        done: How many of the sample's first items are scored.
    """

    def __init__(self, scorer: Scorer, allowed: Array | None = None) -> None:
        self.scorer, self.items, self._allowed, self.done = scorer, scorer.items, allowed, 0
        self._groups: Array | None = None
        self._members: Members | None = None
        self._divisions = list(_divisions(scorer))

    @property
    def scores(self) -> Array:
        """Those of the sample, (n,); NaN beyond the first that are done."""
        rows = np.arange(len(self.items))
        return np.where(rows < self.done, self.scorer.values.get(SCORE, None, rows), np.nan)

    def mean(self, scores: Array) -> float:
        """The mean of some model's `scores` (n,), over the items that are done."""
        weights = self.weights(np.arange(self.done))
        return float(np.average(scores[: self.done], weights=weights))

    @property
    def opening(self) -> str:
        """A sentence on the mean of the scores that are known."""
        opening = self.scorer.opening(self.mean(self.scores), counted(self.done, "image"))
        return " ".join([opening, *(n for n in self.scorer.notes if kind_of(n) == "unscored")])

    @property
    def obstacle(self) -> str | None:
        """A sentence on why "within" would mean nothing for this model; or None."""
        return self.scorer.obstacle(self.scores[: self.done])

    @cached_property
    def mean_ap(self) -> float:
        """A detector's, and otherwise NaN. All items must be done."""
        return self.scorer.mean_ap(np.arange(len(self.items)), None)

    @property
    def rows(self) -> Array:
        """All rows, those of the extras included."""
        return np.arange(len(self.items) + len(self.items.extras))

    @property
    def groups(self) -> Array:
        """The group of each of the `rows`. Copies among those that are scored share theirs."""
        if self._groups is None or len(self._groups) != len(self.rows):
            indices = self.items.index_of(self.rows)
            groups = np.unique(self.items.group_of[indices], return_inverse=True)[1]
            scored = ~np.isnan(self.scorer.values.get(SCORE, None, self.rows))
            digests = self.items.inputs.digests(indices[scored])
            if len(set(digests)) < len(digests):
                groups[scored] = groups[scored][first_of_groups(groups[scored], digests)]
            self._groups = groups
        return self._groups

    def weights(self, rows: Array) -> Array | None:
        """How much each of some `rows` counts in a mean; None if all count alike."""
        weight_of = self.items.weight_of
        return None if weight_of is None else weight_of[self.items.index_of(rows)]

    def limits(self, sweep: Sweep, max_drop: float) -> Limits:
        """What these items must meet under a `sweep`, without a floor or a baseline."""
        axis = axis_of(sweep)
        return Limits(
            axis=axis,
            tested=axis.changing,
            max_drop=max_drop,
            max_slice_drop=self.items.reader.options.max_slice_drop if self._divisions else 1,
            tests_strangers=self.scorer.scores_strangers,
        )

    @property
    def members(self) -> Members | None:
        """Those of the slices. Until `find_all_members`, they are among the items that are done."""
        members, items = self._members, self.items
        is_stale = members is None or (members.needed is None and members.covered < self.done)
        if self._divisions and self.done and is_stale:
            sample = items.indices[: self.done]
            self._members = find_members(self._divisions, sample, items.group_of)
        return self._members

    def find_all_members(self, with_extras: bool = True) -> None:
        """Find each slice's items in the whole sample, and beyond it for a slice that has few."""
        items, scorer = self.items, self.scorer
        if not self._divisions or (self._members and self._members.needed is not None):
            return
        if scorer.predicts_classes:
            self.fill(len(items))
        if items.data.skip_broken:  # Which items are taken is known only once they are read.
            list(items.spans())
        spare = scorer.spare(spare_items(items.indices, len(items.data)))
        can_add = self._can_add if with_extras else None
        while True:
            members = find_members(self._divisions, items.indices, items.group_of, spare, can_add)
            if not len(broken := items.unreadable(members.extras)):
                break
            spare = spare[~np.isin(spare, broken)]
        self._members, items.extras = members, members.extras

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

    def size_note(self, work: str, passes: int) -> str:
        """A sentence on how many items and `passes` some `work` had, such as "check"."""
        items = self.items
        extras = np.isfinite(self.scorer.values.get(SCORE, None, self.rows[len(items) :])).sum()
        added = f", took {extras:,} more for its slices" if extras else ""
        return (
            f"The {work} had {len(items):,} of {len(items.data):,} images to choose from{added}, "
            f"and made {passes:,} passes."
        )

    def fill(self, count: int) -> None:
        """Score the first `count` items."""
        for rows in self.items.spans(count, self.done):
            self.fill_rows(rows)
            self.done = int(rows[-1]) + 1

    def fill_rows(self, rows: Array) -> None:
        """Score those of some `rows` that are not yet."""
        scorer = self.scorer
        if len(rows := rows[np.isnan(scorer.values.get(SCORE, None, rows))]):
            scorer.values.put(
                SCORE, None, rows, _checked(scorer, scorer.score_reference(rows), rows, None)
            )
            self._groups = None

    def _can_add(self, indices: Array) -> Array:
        return np.isin(indices, indices if self._allowed is None else self._allowed)


class Scoring:
    """The scores of one model under one sweep. A check asks for a part, an analysis for all.

    Args:
        baseline: What the scores are compared with in place of the reference's: another model's
            scoring under the same sweep, or all of its scores.
    """

    def __init__(
        self, reference: Reference, sweep: Sweep, baseline: "Scoring | Recorded | None" = None
    ) -> None:
        self.reference, self._items, self._sweep = reference, reference.items, sweep
        self._changing, self._changes_items = axis_of(sweep).changing, False
        self._done = np.zeros(len(sweep), int)  # how many of the first items, at each step
        self._values, self._baseline = reference.scorer.values, baseline
        self.draws = reference.scorer.draws
        self._mean_ap: MeanAP | None = None

    def __len__(self) -> int:
        return len(self._items)

    @property
    def members(self) -> Members | None:
        """Those of the slices, as far as they are known."""
        return self.reference.members

    def part(self, step: int | None, rows: Array, channel: str = SCORE) -> ScoreTable:
        """The table of some `rows` at one `step`, or untransformed for None."""
        table, other = self._part(step, rows, channel), self._baseline
        if self.draws is None or (other is not None and other.draws is None):
            return table
        draws = self.draws if other is None or other.draws is None else other.draws
        correlation = float(self.draws @ draws) / (len(draws) - 1)
        drift = self._part(step, rows, drift_channel(channel))
        return replace(table, drift=drift, correlation=min(1, correlation))

    def table(self, rows: Array | None = None) -> ScoreTable:
        """The scores so far at all steps, to be kept: those of some `rows`, or of the sample.

        The latter has only each step's first items, and none that a slice alone has taken.
        """
        reference, steps, baseline = self.reference, range(len(self._sweep)), None
        is_shown, before = np.array(True), reference.scores
        if rows is None:
            rows = np.arange(len(self))
            is_shown = rows < np.where(self._changing, self._done, reference.done)[:, None]
        else:
            before = self.values(SCORE, None, rows)
        swept = np.where(is_shown, [self.values(SCORE, step, rows) for step in steps], np.nan)
        if self._baseline is not None:
            baseline = np.array([self._of_baseline(SCORE, step, rows) for step in steps])
        cosine = None
        if COSINE in self._values.channels:
            cosines = np.ma.masked_array(
                [self.values(COSINE, at, rows) for at in steps], np.isnan(swept)
            )
            cosine = np.where(self._changing, cosines.mean(1).filled(np.nan), 1)
        return ScoreTable(
            reference=before,
            swept=swept,
            groups=reference.groups[rows],
            baseline=baseline,
            weights=reference.weights(rows),
            cosine=cosine,
        ).frozen()

    def recorded(self, rows: Array) -> Recorded:
        """What a later model must be compared with, of some `rows`."""
        members, steps = self.members, range(len(self._sweep))
        wanted = {
            SCORE,
            STRANGERS,
            *self.reference.scorer.causes,
            *(members.channels if members else ()),
        }
        wanted = (wanted | set(map(drift_channel, wanted))) & self._values.channels
        channels = {
            channel: read_only(np.array([self.values(channel, step, rows) for step in steps]))
            for channel in sorted(wanted)
        }
        return Recorded(self._items.index_of(rows), channels, self.draws)

    def mistakes(self) -> tuple[str, ...]:
        """For each step, a sentence on where the new mistakes go, if that is clear."""
        return tuple(
            self.reference.scorer.where_mistakes_go(self.of_losers(step))
            for step in range(len(self._sweep))
        )

    def of_losers(self, step: int) -> dict[str, Array]:
        """Where the items that lose at one `step` have landed, by channel.

        The neighbors are those of the sample alone, whose size the answer gives.
        """
        rows = self.reference.rows
        rows = rows[self._part(step, rows, SCORE).changes[0] > 0]
        nearest = self.values(NEAREST, step, rows[rows < len(self)])
        return {ANSWER: self.values(ANSWER, step, rows), NEAREST: nearest}

    def side_loss(self) -> tuple[float, str] | None:
        """What retrieval loses at worst, and a sentence on that, if the task notes it aside."""
        if RETRIEVED not in self._values.channels:
            return None
        rows, steps = np.arange(len(self)), np.flatnonzero(self._changing).tolist()
        table = ScoreTable(
            reference=self.values(RETRIEVED, None, rows),
            swept=np.reshape(
                [self.values(RETRIEVED, step, rows) for step in steps], (-1, len(self))
            ),
            groups=self.reference.groups[rows],
            weights=self.reference.weights(rows),
        )
        if np.isnan(losses := table.mean(table.changes)).all():
            return None
        worst = int(np.nanargmax(losses))
        drop, label = (
            table.drop(worst, 0.025, 0.025),
            axis_of(self._sweep).value_labels[steps[worst]],
        )
        after = float(table.mean(table.swept[worst]))
        lost, low, high = map(float, (drop.mean, drop.low(), drop.high))
        return lost, (
            f"Finding another image of the label goes from {percent(after + lost)} to "
            f"{percent(after)} under {self._sweep.name} at {label}, a loss of {points(lost)} "
            f"points ({points(low)} to {points(high)}, on {int(drop.images):,} "
            'images); task="retrieval" judges that.'
        )

    def explained(self, evidence: Evidence) -> Evidence:
        """The `evidence` of these scores, with the sentences that explain it."""
        causes = self.causes(evidence.drops.images)
        return replace(
            evidence,
            mistakes=tuple(
                sentence or split_in_words({name: each[step] for name, each in causes.items()})
                for step, sentence in enumerate(self.mistakes())
            ),
            side_loss=self.side_loss(),
            causes=causes,
            mean_ap=self.mean_ap(),
        )

    def causes(self, images: Array) -> dict[str, Array]:
        """What each kind of mistake loses at each step (τ,), on that many of the first `images`."""

        def lost(cause: str, step: int) -> float:
            table = self._part(step, np.arange(int(images[step]) or len(self)), cause)
            return 0.0 - float(table.mean(table.changes[0]))

        steps, causes = range(len(self._sweep)), self.reference.scorer.causes
        return {each: read_only(np.array([lost(each, at) for at in steps])) for each in causes}

    def mean_ap(self) -> MeanAP | None:
        """A detector's, if all images are scored at some step. It takes long, so only at one."""
        scorer, rows = self.reference.scorer, np.arange(len(self))
        complete = np.flatnonzero(self._changing & (self._done == len(self))).tolist()
        if not complete or np.isnan(before := self.reference.mean_ap):
            return None
        step = min(complete, key=lambda each: self.values(SCORE, each, rows).mean())
        if self._mean_ap is None or self._mean_ap.step != step:
            self._mean_ap = MeanAP(before, scorer.mean_ap(rows, SweepStep(self._sweep, step)), step)
        return None if np.isnan(self._mean_ap.worst) else self._mean_ap

    def values(self, channel: str, step: int | None, rows: Array) -> Array:
        """What the task has noted for some `rows` at one `step`, or untransformed for None."""
        at = SweepStep(self._sweep, step) if step is not None and self._changing[step] else None
        return self._values.get(channel, at, rows)

    def fill(self, steps: Sequence[int], count: int) -> None:
        """Score the first `count` items untransformed and at each of `steps`, span by span."""
        wanted = [step for step in steps if self._changing[step]]
        for span in self._items.spans(count, min([self.reference.done, *self._done[wanted]])):
            self.reference.fill(span[-1] + 1)
            new = [step for step in wanted if np.isnan(self.values(SCORE, step, span)).all()]
            self._items.prepare(span, self._sweep, new)
            for step in wanted:
                self._fill_step(step, span)
                self._done[step] = max(self._done[step], span[-1] + 1)
        if isinstance(self._baseline, Scoring):
            self._baseline.fill(steps, count)

    def find_all_members(self) -> None:
        """Find all items that a slice may need."""
        self.reference.find_all_members()
        if isinstance(self._baseline, Scoring):
            self._baseline._items.extras = self._items.extras

    def fill_rows(self, rows_at: Mapping[int, Array]) -> None:
        """Score some rows at each step. All steps get one chunk before the next is decoded."""
        missing = {
            step: rows[np.isnan(self.values(SCORE, step, rows))] for step, rows in rows_at.items()
        }
        if len(rows := np.unique(np.concatenate(list(missing.values())))):
            for chunk in self._items.reader.split(rows):
                self.reference.fill_rows(chunk)
                for step in (step for step in missing if self._changing[step]):
                    self._fill_step(step, chunk[np.isin(chunk, missing[step])])
        if isinstance(self._baseline, Scoring):
            self._baseline.fill_rows(rows_at)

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

    def _part(self, step: int | None, rows: Array, channel: str) -> ScoreTable:
        is_compared = self._baseline is not None and step is not None
        return ScoreTable(
            reference=self.values(channel, None, rows),
            swept=self.values(channel, step, rows)[None],
            groups=self.reference.groups[rows],
            baseline=self._of_baseline(channel, step or 0, rows)[None] if is_compared else None,
            weights=self.reference.weights(rows),
        )

    def _of_baseline(self, channel: str, step: int, rows: Array) -> Array:
        assert self._baseline is not None
        is_running = isinstance(self._baseline, Scoring)
        return self._baseline.values(
            channel, step, rows if is_running else self._items.index_of(rows)
        )

    def _fill_step(self, step: int, rows: Array) -> None:
        if len(rows := rows[np.isnan(self.values(SCORE, step, rows))]):
            at = SweepStep(self._sweep, step)
            self._score(rows, self._items.outputs(rows, at), at)

    def _score(self, rows: Array, outputs: object, at: SweepStep) -> None:
        scorer = self.reference.scorer
        self._values.put(
            SCORE, at, rows, _checked(scorer, scorer.score(rows, outputs, at), rows, at)
        )


def _divisions(scorer: Scorer) -> Iterator[Division]:
    """The task's classes, and the user's own slices."""
    if len(scorer.class_names) > 1:
        classes = Division(CLASS, scorer.class_names, scorer.classes_of)
        yield classes._replace(channel=class_channel) if scorer.scores_classes else classes
    yield from (Division(*each) for each in scorer.own_slices())
    for division in map(Division.of, scorer.items.data.slicings):
        yield division
        if scorer.scores_strangers:
            yield division._replace(by=OF_STRANGERS + division.by, channel=lambda _: STRANGERS)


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
