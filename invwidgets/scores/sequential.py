"""Decides which images to score at which values, so as to settle the label early.

Each value is tested only at fixed numbers of images, its *looks*, and each look spends a fixed part
of the risk. So the order of the work, which follows the data, cannot raise the error rates.
docs/method.md has the argument.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, Protocol

import numpy as np

from invwidgets.data.sampling import FIRST_LOOK
from invwidgets.runtime.progress import coarse_to_fine
from invwidgets.scores.estimates import Estimate
from invwidgets.scores.evidence import Evidence, Limits
from invwidgets.scores.looks import Look, plan_looks
from invwidgets.scores.members import FEWEST_IMAGES, MOST_TRIED, Members
from invwidgets.scores.slices import SliceTest
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks.values import SCORE, STRANGERS
from invwidgets.validation import Array

# A likely failure is followed up if that costs at most this many doublings of all open values.
_GREED = 2
# The two ends of the range, which mostly lose the most, stay this many looks ahead of the rest.
_LEAD = 5
# In the search for the mildest failure, every value gets this many looks.
_SCREENING_LOOKS = 3
_IMAGES_TO_RANK = 256
# A value gets no more images once it is less likely than this to break, to hold or to gain, and
# the sweep as a whole less likely than that to end within.
_WORTH_TRYING, _WORTH_TRYING_ALL = 0.1, 0.02
_LIKELY = 0.8


class Scores(Protocol):
    """The scores of n images in a random order, which are computed on request."""

    def __len__(self) -> int:
        """n. It shrinks if images turn out to be unreadable."""

    @property
    def members(self) -> Members | None:
        """Those of the slices, as far as they are known; None if there are no slices."""

    def part(self, step: int | None, rows: Array, channel: str = SCORE) -> ScoreTable:
        """The table of some `rows` at one `step`, or untransformed for None."""

    def fill(self, steps: Sequence[int], count: int) -> None:
        """Score the first `count` images untransformed, and at each of `steps`."""

    def find_all_members(self) -> None:
        """Find all images that a slice may need."""

    def fill_rows(self, rows_at: Mapping[int, Array]) -> None:
        """Score some rows at each step."""

    def obstacle(self) -> str | None:
        """A sentence on why "within" would mean nothing, by the images so far; or None."""


class Work(NamedTuple):
    """Steps that are to be taken to a later look. With none, only the reference is."""

    steps: list[int]
    look: int | None  # an index into the looks; None takes their slices further


class SequentialTest:
    """Says which images to score next, and estimates the drops from them.

    Attributes:
        evidence: Each estimate as of its latest look. The `max_drop` of its limits may be changed
            at any time, if the looks do not depend on that.
    """

    def __init__(self, scores: Scores, limits: Limits, looks: list[Look]) -> None:
        self._scores, self._looks, self._last = scores, looks, len(looks) - 1
        unknown = Estimate.unknown(steps := len(limits.tested))
        self.evidence = Evidence(
            limits=limits,
            drops=unknown,
            shortfall=None if limits.min_score is None else Estimate.unknown(),
            strangers=unknown if limits.tests_strangers else None,
            last_look=looks[-1] if self._last else None,
        )
        self._slices: SliceTest | None = None
        self._reached, self._reference_reached = np.full(steps, -1), -1  # indices into the looks
        values, identity = limits.axis.values, limits.axis.identity
        farther_end = steps - 1
        if identity is None or abs(values[0] - identity) > abs(values[-1] - identity):
            farther_end = 0
        order = [farther_end, *limits.axis.ends, *coarse_to_fine(steps, farther_end)]
        self._order = np.array(list(dict.fromkeys(order)))
        self._ends = {step for step in limits.axis.ends if limits.tested[step]}

    @property
    def members(self) -> Members | None:
        """Those of the slices that the evidence has."""
        return self._slices.members if self._slices else None

    def run(self) -> None:
        """Score images until the label is settled, or they can hardly settle anything more."""
        while work := self.work_for_check():
            self.look(work)

    @property
    def images_left(self) -> int:
        """Roughly how many more transformed images the label takes."""
        seen, count = self.evidence.drops.images, len(self._scores)
        to_break = np.where(seen > 0, self.evidence.chances[1], 0)
        if self._may_be_within or not self._last:
            return int(np.sum((count - seen)[self._open]))
        # A value that is not yet tried mostly stops soon.
        last = np.where(to_break >= _WORTH_TRYING, count, (seen == 0) * min(count, _IMAGES_TO_RANK))
        return int(np.sum((last - seen).clip(0)[self._open]))

    def work_for_check(self) -> Work | None:
        """What to do next for the label, or for the safe range if that stays inconclusive."""
        work = self.work_for_label()
        return work or (
            self.work_for_safe_range() if self.evidence.label == "inconclusive" else None
        )

    def cost_of(self, work: Work) -> int:
        """How many transformed images `work` takes. For slices that is a guess."""
        if work.look is None:
            slices = min(MOST_TRIED, len(self.members.names) if self.members else 0)
            return len(work.steps) * slices * FEWEST_IMAGES // 2
        return int(np.sum(self._looks[work.look].images - self.evidence.drops.images[work.steps]))

    def work_for_ends(self) -> Work | None:
        """The first look at the ends of the range, for a rough answer; None once they have it."""
        ends = [at for at in self._order.tolist() if at in self._ends and self._reached[at] < 0]
        return Work(ends, 0) if ends and self._last else None

    def work_for_label(self) -> Work | None:
        """What to do next to settle the label; None once it is. A single look takes everything."""
        evidence, limits = self.evidence, self.evidence.limits
        if self._reference_reached < 0:
            return Work([] if self._last else np.flatnonzero(limits.tested).tolist(), 0)
        if not self._last and evidence.untried.any():
            return Work(np.flatnonzero(evidence.untried).tolist(), None)
        if evidence.label == "outside":
            return None
        drops, shortfall = evidence.largest, evidence.shortfall
        is_open = limits.tested & ~evidence.means_hold & (self._reached < self._last)
        may_be_within = self._may_be_within
        is_open &= may_be_within | (evidence.chances[1] >= _WORTH_TRYING)
        below_floor = shortfall is not None and 1 - shortfall.mean < (limits.min_score or 0)
        is_blocked = not is_open.any() and self._scores.obstacle()
        is_floor_open = below_floor or (not is_open.any() and evidence.meets_floor is None)
        if self._reference_reached < self._last and (is_blocked or is_floor_open):
            return Work([], self._reference_reached + 1)
        if not is_open.any():
            # Where "within" is out of reach, a slice may still be shown to break at an end.
            is_worth = may_be_within | evidence.doubted.any(1) | (self._reached == self._last)
            is_worth[list(self._ends)] = True
            steps = self._order[(self._has_slice_work & is_worth)[self._order]].tolist()
            # The ends go alone, since they are the likeliest to settle it.
            steps = steps[:1] if steps and steps[0] in limits.axis.ends else steps
            return Work(steps, None) if steps else None
        doubling = np.maximum(drops.images[is_open], FIRST_LOOK).sum()
        if (suspect := self._likeliest_failure(drops, is_open, _GREED * doubling)) is not None:
            return self._next_look_at(suspect)
        progress = self._reached.copy()
        progress[limits.axis.ends] -= _LEAD
        behind = self._order[(is_open & (progress == progress[is_open].min()))[self._order]]
        reached = self._reached[behind[0]]
        behind = behind[self._reached[behind] == reached].tolist()
        # Values get their first look a few at a time, since any may turn out to be a suspect.
        few = 1 + int(np.sum(self._reached >= 0)) // 8
        return Work(behind[:few] if reached < 0 else behind, reached + 1)

    def work_for_breaks(self, budget: int) -> Work | None:
        """What to do next to size the worst failure and find the mildest, in `budget` images."""
        drops, broken, is_open = self.evidence.largest, self.evidence.breaks, self._open
        if not broken.any():
            return None
        # A loss that was only just shown is known too roughly to rank it among others.
        worst = self.evidence.deciding_step
        if worst is not None and self._reached[worst] < self._last:
            work, images = self._next_look_at(worst), self._looks[self._reached[worst] + 1].images
            if images <= _IMAGES_TO_RANK and self.cost_of(work) <= budget:
                return work
        candidates = np.zeros_like(is_open)
        for side in self._sides():
            milder = list(takewhile(lambda step: not broken[step], side))
            candidates[milder] = is_open[milder]
        for step in self._order[(candidates & (self._reached < _SCREENING_LOOKS - 1))[self._order]]:
            if self.cost_of(work := self._next_look_at(step)) <= budget:
                return work
        suspect = self._likeliest_failure(drops, candidates, budget)
        return None if suspect is None else self._next_look_at(suspect)

    def work_for_gain(self) -> Work | None:
        """What to do next to show a gain over a baseline, and to size it; None if nothing would."""
        evidence, has_more = self.evidence, self._reached < self._last
        if not evidence.limits.against_baseline or evidence.label == "outside":
            return None
        # Two models that have hardly differed so far are not followed up.
        is_candidate = evidence.limits.tested & has_more & (evidence.drops.mean < 0)
        chances = np.where(is_candidate, np.nan_to_num(evidence.chance_to_gain), 0)
        if evidence.gains.any():  # Clear gains are all sized, so that the largest can be named.
            is_rough = is_candidate & (evidence.drops.images < _IMAGES_TO_RANK)
            steps = np.flatnonzero(is_rough & (evidence.gains | (chances >= _LIKELY)))
            return self._next_look_at(steps[0]) if len(steps) else None
        return self._next_look_at(chances.argmax()) if chances.max() >= _WORTH_TRYING else None

    def work_for_safe_range(self) -> Work | None:
        """What to do next to widen the range that is shown to be safe; None if nothing would."""
        holds = ~self.evidence.limits.tested | self.evidence.holds
        is_open = self._open & (self.evidence.chances[0] >= _WORTH_TRYING)
        edges = [step for side in self._sides() for step in [s for s in side if not holds[s]][:1]]
        if steps := [step for step in edges if is_open[step]]:
            return self._next_look_at(min(steps, key=self._reached.item))
        waits = self._has_slice_work & self.evidence.means_hold & ~self.evidence.breaks
        return next((Work([step], None) for step in edges if waits[step]), None)

    def look(self, work: Work) -> None:
        """Score the images of `work`, and renew the estimates of its steps."""
        scores, evidence, (steps, number) = self._scores, self.evidence, work
        if number is None:
            return self._look_at_slices(steps)
        scores.fill(steps, self._looks[number].images)
        if len(scores) <= self._looks[number].images:
            number = self._last
        look, shortfall = self._looks[number], evidence.shortfall
        rows, risks = np.arange(min(look.images, len(scores))), (look.risk_high, look.risk_low)

        def renewed(drops: Estimate, channel: str) -> Estimate:
            return drops.updated(
                (at, scores.part(at, rows, channel).drop(0, *risks)) for at in steps
            )

        if number > self._reference_reached and evidence.meets_floor is None:
            shortfall = scores.part(None, rows).shortfall(*risks)
        self.evidence = replace(
            evidence,
            drops=renewed(evidence.drops, SCORE),
            strangers=evidence.strangers and renewed(evidence.strangers, STRANGERS),
            shortfall=shortfall,
            last_look=evidence.last_look and replace(self._looks[-1], images=len(scores)),
        )
        self._reached[steps], self._reference_reached = number, max(number, self._reference_reached)
        self._renew_slices(steps)

    def _look_at_slices(self, steps: list[int]) -> None:
        """Try the slices at `steps`, or where that is done, follow up those that look bad."""
        was_tried = ~self.evidence.untried
        self._scores.find_all_members()
        self._renew_slices(steps)
        assert self._slices is not None
        suspects = self.evidence.suspects & was_tried[:, None]
        self._scores.fill_rows({at: self._slices.rows_to_score(at, suspects[at]) for at in steps})
        self._renew_slices(steps)

    def _renew_slices(self, steps: Iterable[int]) -> None:
        if (members := self._scores.members) is None:
            return
        if self._slices is None or self._slices.members is not members:
            sizes, risk = (
                [each.images for each in self._looks],
                sum(e.risk_low for e in self._looks),
            )
            self._slices = SliceTest(members, self._scores.part, sizes, len(self._reached), risk)
            steps = np.flatnonzero(self._reached >= 0).tolist()
        self._slices.renew(steps)
        self.evidence = replace(self.evidence, slices=self._slices.slices)

    def _next_look_at(self, step: int | np.integer) -> Work:
        return Work([int(step)], self._reached[step] + 1)

    @property
    def _may_be_within(self) -> bool:
        """Values near each other hold or fail together, so only the two weakest count."""
        chances = self.evidence.chances[0][self.evidence.limits.tested]
        return bool(np.sort(chances)[:2].prod() >= _WORTH_TRYING_ALL)

    @property
    def _open(self) -> Array:
        """Whether each value's means are undecided, and have images left."""
        evidence = self.evidence
        decided = evidence.means_hold | evidence.breaks
        return evidence.limits.tested & ~decided & (self._reached < self._last)

    @property
    def _has_slice_work(self) -> Array:
        """Whether each value has a slice that needs more of its images."""
        return self.evidence.untried | self.evidence.suspects.any(1)

    def _sides(self) -> list[list[int]]:
        """The steps to either side of the center, from the mildest on. A grid has no sides.

        Named conditions have no order, so each is a side of its own.
        """
        if not (axis := self.evidence.limits.axis).has_range:
            return [[step] for step in range(len(axis.words))]
        offsets = axis.values - self.evidence.center
        steps = np.argsort(np.abs(offsets))
        return [steps[sign * offsets[steps] >= 0].tolist() for sign in (-1, 1)]

    def _likeliest_failure(self, drops: Estimate, is_open: Array, budget: int) -> int | None:
        """The step that its present rates would show outside soonest, within `budget` images."""
        limits, scored = self.evidence.limits, self._looks[self._reference_reached].images
        suspects = np.flatnonzero(is_open & (drops.mean > limits.max_drop))
        costs, drops = np.full(len(suspects), np.inf), drops[suspects]
        for look in reversed(self._looks if len(suspects) else ()):
            cost = look.images - drops.images + max(0, look.images - scored)
            if (is_affordable := (look.images > drops.images) & (cost <= budget)).any():
                settles = drops.at_look(look).low(limits.tests) > limits.max_drop
                costs = np.where(is_affordable & settles, cost, costs)
        return int(suspects[costs.argmin()]) if np.isfinite(costs).any() else None


def complete_evidence(scores: Scores, limits: Limits) -> Evidence:
    """What all of the `scores` show, at 95 %. No image is added for a slice that has too few."""
    test = SequentialTest(scores, limits, plan_looks(len(scores), 1, 0.95, stop_early=False))
    test.look(Work(np.flatnonzero(limits.tested).tolist(), 0))
    if (slices := test.evidence.slices) is None:
        return test.evidence
    final = replace(slices, has_more=np.zeros_like(slices.has_more), can_grow=False)
    return replace(test.evidence, slices=final)
