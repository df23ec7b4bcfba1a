"""Decides which images to score at which values, so as to settle the label early.

Each value is tested only at fixed numbers of images, its *looks*, and each look spends a fixed part
of the risk. So the order of the work, which follows the data, cannot raise the error rates.
docs/check.md has the argument.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, Protocol

import numpy as np

from invwidgets.data.sampling import FIRST_LOOK, look_sizes
from invwidgets.runtime.progress import coarse_to_fine
from invwidgets.scores.estimates import Estimate, Limits
from invwidgets.scores.table import ScoreTable
from invwidgets.validation import Array

# The last look's part of the risk. A clear failure shows early even on a small part, but "within"
# mostly needs all the images.
_LAST_OUTSIDE, _LAST_WITHIN = 0.5, 0.8
# A likely failure is followed up if that costs at most this many doublings of all open values.
_GREED = 2
# The two ends of the range, which mostly lose the most, stay this many looks ahead of the rest.
_LEAD = 5
# In the search for the mildest failure, every value gets this many looks.
_SCREENING_LOOKS = 3
_IMAGES_TO_RANK = 256


class Scores(Protocol):
    """The scores of n images in a random order, which are computed on request."""

    @property
    def table(self) -> ScoreTable:
        """Those that are known. It shrinks if images turn out to be unreadable."""

    def fill(self, steps: Sequence[int], count: int) -> None:
        """Score the first `count` images untransformed, and at each of `steps`."""

    def obstacle(self) -> str | None:
        """A sentence on why "within" would mean nothing, by the images so far; or None."""


@dataclass(frozen=True)
class Look:
    """A number of images at which a value is tested, and the risks that this test may spend."""

    images: int
    risk_high: float  # of a wrong "within"
    risk_low: float  # of a wrong "outside"


class Work(NamedTuple):
    """Steps that are to be taken to a later look. With none, only the reference is."""

    steps: list[int]
    look: int  # an index into the looks


def plan_looks(count: int, max_drop: float, confidence: float, stop_early: bool) -> list[Look]:
    """The looks at `count` images. On either side, their risks add up to (1 − `confidence`) / 2.

    They suit limits up to `max_drop`. With 1 they suit any, which may then be chosen afterwards.
    """
    risk = (1 - confidence) / 2
    early = list(takewhile(lambda size: size < 0.85 * count, look_sizes())) if stop_early else []
    # No risk is spent on "within" at looks so small that even a flawless model would not pass.
    hopeful = early
    while hopeful and (1 - max_drop) ** hopeful[0] > risk * (1 - _LAST_WITHIN) / len(hopeful):
        hopeful = hopeful[1:]
    looks = [
        Look(
            size,
            risk * (1 - _LAST_WITHIN) / len(hopeful) if size in hopeful else 0,
            risk * (1 - _LAST_OUTSIDE) / len(early),
        )
        for size in early
    ]
    last = risk * (_LAST_WITHIN if hopeful else 1), risk * (_LAST_OUTSIDE if early else 1)
    return [*looks, Look(count, *last)]


class SequentialTest:
    """Says which images to score next, and estimates the drops from them.

    Attributes:
        limits: Its `max_drop` may be changed at any time, if the looks do not depend on that.
        drops: Each value's drop (τ,), as of its latest look.
        shortfall: The estimate of 1 less the untransformed score; None without a floor for that.
    """

    def __init__(self, scores: Scores, limits: Limits, looks: list[Look]) -> None:
        self._scores, self.limits, self._looks = scores, limits, looks
        steps, unknown = len(limits.tested), Estimate.of(np.empty(0), np.empty(0), 0, 0)
        self._estimates, self._last = [unknown] * steps, len(looks) - 1
        self.drops = Estimate.stacked(self._estimates)
        self._reached, self._reference_reached = np.full(steps, -1), -1  # indices into the looks
        self.shortfall = None if limits.min_score is None else unknown
        values, identity = limits.axis.values, limits.axis.identity
        farther_end = steps - 1
        if identity is None or abs(values[0] - identity) > abs(values[-1] - identity):
            farther_end = 0
        order = [farther_end, *limits.axis.ends, *coarse_to_fine(steps, farther_end)]
        self._order = np.array(list(dict.fromkeys(order)))

    def run(self) -> None:
        """Score images until the label is settled, or none are left."""
        while work := self.work_for_label():
            self.look(work)

    def images_of(self, work: Work) -> int:
        """How many images each step has been scored on after `work`."""
        return self._looks[work.look].images

    def cost_of(self, work: Work) -> int:
        """How many transformed images `work` takes."""
        return sum(self.images_of(work) - int(self._estimates[at].images) for at in work.steps)

    def work_for_label(self) -> Work | None:
        """What to do next to settle the label; None once it is. A single look takes everything."""
        if self._reference_reached < 0:
            return Work([] if self._last else np.flatnonzero(self.limits.tested).tolist(), 0)
        limits, drops, shortfall = self.limits, self.drops, self.shortfall
        label = limits.label(drops, shortfall)
        if label == "outside" or (label == "within" and not self._scores.obstacle()):
            return None
        is_open = limits.tested & ~limits.holds(drops) & (self._reached < self._last)
        below_floor = shortfall is not None and 1 - shortfall.mean < (limits.min_score or 0)
        if self._reference_reached < self._last and (below_floor or not is_open.any()):
            return Work([], self._reference_reached + 1)
        if not is_open.any():
            return None
        doubling = np.maximum(drops.images[is_open], FIRST_LOOK).sum()
        if (suspect := self._likeliest_failure(drops, is_open, _GREED * doubling)) is not None:
            return self._next_look_at(suspect)
        progress = self._reached.copy()
        progress[limits.axis.ends] -= _LEAD
        behind = self._order[(is_open & (progress == progress[is_open].min()))[self._order]]
        reached = self._reached[behind[0]]
        behind = behind[self._reached[behind] == reached].tolist()
        # Values get their first look one by one, since any of them may turn out to be a suspect.
        return Work(behind[:1] if reached < 0 else behind, reached + 1)

    def work_for_breaks(self, budget: int) -> Work | None:
        """What to do next to size the worst failure and find the mildest, in `budget` images."""
        drops = self.drops
        broken, is_open = self.limits.breaks(drops), self._open(drops)
        if not broken.any():
            return None
        # A loss that was only just shown is known too roughly to rank it among others.
        worst = self.limits.deciding_step(drops)
        if worst is not None and self._reached[worst] < self._last:
            work = self._next_look_at(worst)
            if self.images_of(work) <= _IMAGES_TO_RANK and self.cost_of(work) <= budget:
                return work
        candidates = np.zeros_like(is_open)
        for side in self._sides(drops):
            milder = list(takewhile(lambda step: not broken[step], side))
            candidates[milder] = is_open[milder]
        for step in self._order[(candidates & (self._reached < _SCREENING_LOOKS - 1))[self._order]]:
            if self.cost_of(work := self._next_look_at(step)) <= budget:
                return work
        suspect = self._likeliest_failure(drops, candidates, budget)
        return None if suspect is None else self._next_look_at(suspect)

    def work_for_safe_range(self) -> Work | None:
        """What to do next to widen the range that is shown to be safe; None if nothing would."""
        drops = self.drops
        holds, is_open = ~self.limits.tested | self.limits.holds(drops), self._open(drops)
        edges = [
            next((step for step in side if not holds[step]), None) for side in self._sides(drops)
        ]
        steps = [step for step in edges if step is not None and is_open[step]]
        return self._next_look_at(min(steps, key=self._reached.item)) if steps else None

    def look(self, work: Work) -> None:
        """Score the images of `work`, and renew the estimates of its steps."""
        scores, (steps, number) = self._scores, work
        scores.fill(steps, self.images_of(work))
        table = scores.table
        if len(table) <= self.images_of(work):
            number = self._last
        look = self._looks[number]
        for step in steps:
            self._estimates[step] = table.drop(step, look.images, look.risk_high, look.risk_low)
            self._reached[step] = number
        self.drops = Estimate.stacked(self._estimates)
        if number > self._reference_reached:
            self._reference_reached = number
            if self.limits.meets_floor(self.shortfall) is None:
                self.shortfall = table.shortfall(look.images, look.risk_high, look.risk_low)

    def _next_look_at(self, step: int) -> Work:
        return Work([int(step)], self._reached[step] + 1)

    def _open(self, drops: Estimate) -> Array:
        """Whether each value is undecided, and has images left."""
        decided = self.limits.holds(drops) | self.limits.breaks(drops)
        return self.limits.tested & ~decided & (self._reached < self._last)

    def _sides(self, drops: Estimate) -> list[list[int]]:
        """The steps to either side of the center, from the mildest on. A grid has no sides."""
        if self.limits.axis.factors:
            return []
        offsets = self.limits.axis.values - self.limits.center(drops)
        steps = np.argsort(np.abs(offsets))
        return [steps[sign * offsets[steps] >= 0].tolist() for sign in (-1, 1)]

    def _likeliest_failure(self, drops: Estimate, is_open: Array, budget: int) -> int | None:
        """The step that its present rates would show outside soonest, within `budget` images."""
        costs, seen = np.full(len(is_open), np.inf), np.maximum(drops.images, 1)
        suspects = is_open & (drops.mean > self.limits.max_drop)
        scored = self._looks[self._reference_reached].images
        for look in reversed(self._looks if suspects.any() else ()):
            then = replace(
                drops, count=drops.count * look.images / seen, risk_low=np.asarray(look.risk_low)
            )
            settles = suspects & (look.images > seen) & self.limits.breaks(then)
            costs[settles] = look.images - seen[settles] + max(0, look.images - scored)
        return int(costs.argmin()) if costs.min() <= budget else None
