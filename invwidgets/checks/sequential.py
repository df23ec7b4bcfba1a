"""Decides which images to score at which values, so as to settle the label early.

Each value is tested only at fixed numbers of images, its *looks*, and each look spends a fixed part
of the risk. So the order of the work, which follows the data, cannot raise the error rates.
docs/check.md has the argument.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Protocol

import numpy as np

from invwidgets.metrics.tolerance import Estimate, Limits
from invwidgets.runtime.progress import coarse_to_fine
from invwidgets.validation import Array

FIRST_LOOK = 32
# The last look's part of the risk. A clear failure shows early even on a small part, but "within"
# mostly needs all the images.
_LAST_OUTSIDE, _LAST_WITHIN = 0.5, 0.8
# A likely failure is followed up if that costs at most this many doublings of all open values.
_GREED = 2
# The two ends of the range, which mostly lose the most, stay this many looks ahead of the rest.
_LEAD = 5


class Scores(Protocol):
    """The scores of n images in a random order, which are computed on request."""

    reference: Array  # (n,), untransformed; NaN where not yet computed
    swept: Array  # (τ, n)

    @property
    def groups(self) -> Array:
        """(n,). Their number falls if images turn out to be unreadable."""

    def fill(self, steps: Sequence[int], images: int) -> None:
        """Score the first `images` untransformed, and at each of `steps`."""

    def obstacle(self) -> str | None:
        """A sentence on why "within" would mean nothing, by the images so far; or None."""


@dataclass(frozen=True)
class Look:
    """A number of images at which a value is tested, and the risks that this test may spend."""

    images: int
    risk_high: float  # of a wrong "within"
    risk_low: float  # of a wrong "outside"


def look_sizes() -> Iterator[int]:
    """32, 48, 64, 96, 128 and so on."""
    size = FIRST_LOOK
    while True:
        yield from (size, size * 3 // 2)
        size *= 2


def plan_looks(count: int, max_drop: float, confidence: float, stop_early: bool) -> list[Look]:
    """The looks at `count` images. On either side, their risks add up to (1 − `confidence`) / 2."""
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
    """Scores images until the label is settled, or none are left.

    Attributes:
        shortfall: The estimate of 1 less the untransformed score; None without a floor for that.
    """

    def __init__(self, scores: Scores, limits: Limits, looks: list[Look]) -> None:
        self._scores, self._limits, self._looks = scores, limits, looks
        steps, unknown = len(limits.tested), Estimate.of(np.empty(0), np.empty(0), 0, 0)
        self._estimates, self._last = [unknown] * steps, len(looks) - 1
        self._reached, self._reference_reached = np.full(steps, -1), -1  # indices into the looks
        self.shortfall = None if limits.min_score is None else unknown
        values, identity = limits.axis.values, limits.axis.identity
        farther_end = steps - 1
        if identity is None or abs(values[0] - identity) > abs(values[-1] - identity):
            farther_end = 0
        self._order = np.array(coarse_to_fine(steps, farther_end))

    @property
    def drops(self) -> Estimate:
        """Each value's drop (τ,), as of its latest look."""
        return Estimate.stacked(self._estimates)

    def run(self) -> None:
        """Do the work. With a single look, that is every image at every value."""
        if self._last == 0:
            self._look(np.flatnonzero(self._limits.tested).tolist(), 0)
            return
        self._look([], 0)
        while work := self._next_work():
            self._look(*work)

    def _next_work(self) -> tuple[list[int], int] | None:
        """The steps to take to a later look, and that look; None once the label is settled."""
        limits, drops, shortfall = self._limits, self.drops, self.shortfall
        label = limits.label(drops, shortfall)
        if label == "outside" or (label == "within" and not self._scores.obstacle()):
            return None
        is_open = limits.tested & ~limits.holds(drops) & (self._reached < self._last)
        below_floor = shortfall is not None and 1 - shortfall.mean < (limits.min_score or 0)
        if self._reference_reached < self._last and (below_floor or not is_open.any()):
            return [], self._reference_reached + 1
        if not is_open.any():
            return None
        if (suspect := self._likeliest_failure(drops, is_open)) is not None:
            return [suspect], self._reached[suspect] + 1
        progress = self._reached.copy()
        progress[[0, -1]] -= _LEAD
        behind = self._order[(is_open & (progress == progress[is_open].min()))[self._order]]
        reached = self._reached[behind[0]]
        behind = behind[self._reached[behind] == reached].tolist()
        # Values get their first look one by one, since any of them may turn out to be a suspect.
        return behind[:1] if reached < 0 else behind, reached + 1

    def _likeliest_failure(self, drops: Estimate, is_open: Array) -> int | None:
        """The step that would be shown outside most cheaply at its present rates, if that pays."""
        costs, seen = np.full(len(is_open), np.inf), np.maximum(drops.images, 1)
        suspects = is_open & (drops.mean > self._limits.max_drop)
        scored = self._looks[self._reference_reached].images
        for look in reversed(self._looks if suspects.any() else ()):
            then = replace(
                drops, count=drops.count * look.images / seen, risk_low=np.asarray(look.risk_low)
            )
            settles = suspects & (look.images > seen) & self._limits.breaks(then)
            costs[settles] = look.images - seen[settles] + max(0, look.images - scored)
        doubling = np.maximum(drops.images[is_open], FIRST_LOOK).sum()
        return int(costs.argmin()) if costs.min() <= _GREED * doubling else None

    def _look(self, steps: list[int], number: int) -> None:
        scores = self._scores
        scores.fill(steps, self._looks[number].images)
        groups = scores.groups
        if len(groups) <= self._looks[number].images:
            number = self._last
        look = self._looks[number]
        groups = groups[: look.images]
        reference = scores.reference[: len(groups)]
        for step in steps:
            changes = reference - scores.swept[step, : len(groups)]
            self._estimates[step] = Estimate.of(changes, groups, look.risk_high, look.risk_low)
            self._reached[step] = number
        if number > self._reference_reached:
            self._reference_reached = number
            if self._limits.meets_floor(self.shortfall) is None:
                self.shortfall = Estimate.of(1 - reference, groups, look.risk_high, look.risk_low)
