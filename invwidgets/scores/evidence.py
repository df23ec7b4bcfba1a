"""The limits that a model must meet, and what its estimates show against them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from invwidgets.scores.estimates import Estimate
from invwidgets.scores.looks import Look
from invwidgets.scores.slices import Slices
from invwidgets.transforms.axis import Axis
from invwidgets.validation import Array

SLICE_MARGIN = 0.1  # by default, a slice may lose this much more than the whole
_SLICES_RISK = 0.2  # their part of the risk of a wrong "outside"


@dataclass(frozen=True, eq=False, kw_only=True)
class Limits:
    """What a model must meet, at the values of one sweep."""

    axis: Axis
    tested: Array  # (τ,): False for the reference itself
    max_drop: float
    min_score: float | None = None
    max_slice_drop: float | None = 1  # None follows `max_drop`; with 1, no slice decides
    tests_strangers: bool = False  # whether a second drop is tested at each value
    other_tests: int = 0  # those of the other sweeps of an audit
    against_baseline: bool = False  # whether a drop is from another model's score at that value

    @property
    def slice_limit(self) -> float:
        """The loss that is allowed in a slice."""
        if self.max_slice_drop is None:
            return round(self.max_drop + SLICE_MARGIN, 12)
        return self.max_slice_drop

    @property
    def own_tests(self) -> int:
        """How many tests of this sweep's means can give "outside"."""
        return int(self.tested.sum()) * (1 + self.tests_strangers) + (self.min_score is not None)

    @property
    def tests(self) -> float:
        """By how much each of those divides its risk, since any test may say "outside" wrongly.

        A wrong "within" needs the one test that should fail to pass, so it takes no correction.
        """
        left = 1 if self.max_slice_drop == 1 else 1 - _SLICES_RISK
        return (self.own_tests + self.other_tests) / left

    def slice_tests(self, slices: int) -> float:
        """The same for each of that many `slices`."""
        return max(1, self.own_tests + self.other_tests) * slices / _SLICES_RISK


class MeanAP(NamedTuple):
    """COCO's mean average precision over all images."""

    untransformed: float
    worst: float  # at the `step`
    step: int  # of those that have all images, the one whose score is lowest


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """All estimates under one sweep of τ values, against their `limits`."""

    limits: Limits
    drops: Estimate  # (τ,)
    shortfall: Estimate | None = None  # of 1 less the untransformed score, if there is a floor
    strangers: Estimate | None = None  # (τ,): the drop in the share of them that is rejected
    slices: Slices | None = None
    mistakes: tuple[str, ...] = ()  # (τ,): a sentence on where they go, if that is clear
    # What a harder score than the task's loses at worst, and a sentence on that.
    side_loss: tuple[float, str] | None = None
    # The part of each value's drop (τ,) that each kind of mistake has, if a task has kinds.
    causes: Mapping[str, Array] = field(default_factory=dict)
    mean_ap: MeanAP | None = None  # a detector's, once all images are scored
    last_look: Look | None = None  # that of all images, if values may stop before it

    def at_limits(self, **changes: float | None) -> Self:
        """The same, to be judged against other limits."""
        return replace(self, limits=replace(self.limits, **changes))  # type: ignore[arg-type]

    def at_confidence(self, confidence: float) -> Self:
        """The evidence of a single look, at another `confidence`."""
        risk = (1 - confidence) / 2
        return replace(
            self,
            drops=self.drops.at_risk(risk, risk),
            strangers=self.strangers and self.strangers.at_risk(risk, risk),
            slices=self.slices and self.slices.at_risk(risk),
        )

    @cached_property
    def label(self) -> str:
        """The answer: "within", "outside" or "inconclusive"."""
        if self.meets_floor is False or self.breaks.any():
            return "outside"
        is_within = self.meets_floor and (~self.limits.tested | self.holds).all()
        return "within" if is_within else "inconclusive"

    @cached_property
    def meets_floor(self) -> bool | None:
        """Whether the untransformed score is shown to be above its floor; None if that is open."""
        floor, shortfall = self.limits.min_score, self.shortfall
        if floor is None or shortfall is None:
            return True
        if 1 - shortfall.low_share(self.limits.tests) < floor:
            return False
        return True if 1 - shortfall.high > floor else None

    @cached_property
    def holds(self) -> Array:
        """Whether each value is safe: its means hold, and its slices are tried and look fine."""
        return self.means_hold & ~self.untried & ~self.suspects.any(1) & ~self._flagged.any(1)

    @cached_property
    def breaks(self) -> Array:
        """Whether a mean or a slice is shown to be beyond its limit, at each value."""
        return self.means_break | self.slice_breaks.any(1)

    @cached_property
    def means_hold(self) -> Array:
        """Whether the drops over all items are shown to be within the limit, (τ,)."""
        return np.all([each.high <= self.limits.max_drop for each in self._means], 0)

    @cached_property
    def means_break(self) -> Array:
        """Whether one of them is shown to be beyond it, (τ,)."""
        return np.any([self.is_beyond(each) for each in self._means], 0)

    def is_beyond(self, drops: Estimate) -> Array:
        """Whether each of some `drops` (τ,) over all items is shown to be beyond the limit."""
        return self.limits.tested & (drops.low(self.limits.tests) > self.limits.max_drop)

    @cached_property
    def largest(self) -> Estimate:
        """Of the drops over all items, the larger at each value."""
        if self.strangers is None:
            return self.drops
        where = self.strangers.mean > self.drops.mean
        return self.drops.updated([(where, self.strangers[where])])

    @cached_property
    def slice_lows(self) -> Array:
        """What each slice is shown to lose (τ, k), where that may be beyond its limit; else −1."""
        lows = np.full(self._looks_bad.shape, -1.0)
        if self.slices and self._looks_bad.any():
            drops, tests = self.slices.drops, self.limits.slice_tests(len(self.slices.names))
            where = self._may_show(
                drops.lost * drops.count, drops.risk_low / tests, self.limits.slice_limit
            )
            lows[where] = drops[where].low(tests)
        return lows

    @cached_property
    def slice_doubts(self) -> Array:
        """Up to which limit each slice is in doubt (τ, k), where that may be its own; else −1.

        It is so if it looks to be beyond, and is shown either to lose more than the whole may, or
        to have that share of images that lose. Both take far fewer images, and no groups.
        """
        levels, limits = np.full(self._looks_bad.shape, -1.0), self.limits
        if self.slices and self._looks_bad.any():
            risk, drops = self.slices.risk / len(self.slices.names), self.slices.drops
            least = min(limits.max_drop, limits.slice_limit)
            where = self._may_show(drops.lost * drops.images, risk, least)
            alone = replace(drops[where], count=drops.images[where]).at_risk(0, risk)
            worse = alone.low(max(1, limits.own_tests)) + limits.slice_limit - least
            levels[where] = np.minimum(alone.mean, np.maximum(alone.low_share(1), worse))
        return levels

    @property
    def slice_breaks(self) -> Array:
        """Whether each slice is shown to be beyond its limit, (τ, k)."""
        return self.slice_lows > self.limits.slice_limit

    @property
    def doubted(self) -> Array:
        """Whether each slice stands in the way of "within", where nothing is shown to break."""
        return self._flagged & (self.label != "outside")

    @property
    def unsettled(self) -> Array:
        """What each of the `suspects` looks to lose, (τ, k); −1 for the other slices."""
        return np.where(self.suspects, self.slices.drops.mean if self.slices else 0, -1)

    @cached_property
    def suspects(self) -> Array:
        """Whether each slice looks to be beyond its limit, and has images left to tell, (τ, k)."""
        has_more = self.slices.has_more if self.slices else False
        return self._looks_bad & has_more & ~self.slice_breaks

    @cached_property
    def untried(self) -> Array:
        """Whether slices lack images that "within" needs, (τ,)."""
        lacking = self.slices.untried > 0 if self.slices else False
        return self.limits.tested & lacking & (self.limits.slice_limit < 1)

    @cached_property
    def deciding_step(self) -> int | None:
        """Of the values that stand most in the way of "within", the one that loses the most."""
        seen, drops = self.limits.tested & (self.drops.images > 0), self.drops
        of_slices = self.slices.drops.mean if self.slices else 0
        for candidates, losses in (
            (self.is_beyond(drops), drops.mean),
            (self.means_break, self.largest.mean),
            *(
                (each.any(1), np.where(each, of_slices, -1).max(1, initial=-1))
                for each in (self.slice_breaks, self.doubted)
            ),
            (~self.means_hold, self.largest.mean),
            (seen, drops.mean),
        ):
            if (seen & candidates).any():
                return int(np.argmax(np.where(seen & candidates, losses, -np.inf)))
        return None

    @cached_property
    def center(self) -> float:
        """The identity. For a sweep without one, the value that loses least takes its place."""
        if (axis := self.limits.axis).identity is not None:
            return axis.identity
        values, broken = axis.values.astype(float), self.breaks
        # Of values that were not tried, those farthest from a failure count as the mildest.
        gaps = np.abs(values[:, None] - values[broken]).min(1, initial=np.inf)
        return float(values[np.lexsort((-gaps, np.nan_to_num(self.drops.mean, nan=1), broken))[0]])

    def of_means(self, growth: float | None = None) -> "Evidence":
        """The same without the slices; or what `growth` times all images would show."""

        def grown(estimate: Estimate) -> Estimate:
            if growth is None:
                return estimate
            return (estimate.at_look(self.last_look) if self.last_look else estimate).grown(growth)

        return Evidence(
            limits=self.limits,
            drops=grown(self.drops),
            shortfall=self.shortfall and grown(self.shortfall),
            strangers=self.strangers and grown(self.strangers),
        )

    @cached_property
    def chances(self) -> tuple[Array, Array]:
        """How likely each value's means are to hold once all images are scored, and to break.

        Both are 1 for a value that is not yet tried. They only steer the work, and give no label.
        """
        limits, holding, breaking = self.limits, [], []
        for now, then in zip(self._means, self.of_means(1)._means, strict=True):
            bars = limits.max_drop + now.mean - np.array([then.high, then.low(limits.tests)])
            holding.append(now.chance_below(bars[0], then))
            breaking.append(1 - now.chance_below(bars[1], then))
        to_hold = np.where(self.means_hold, 1, np.min(holding, 0))
        return np.nan_to_num(to_hold, nan=1), np.nan_to_num(np.max(breaking, 0), nan=1)

    @cached_property
    def gains(self) -> Array:
        """Whether each value is shown to score better than what it is held against, (τ,)."""
        return self.limits.tested & (self.drops.least_gain(self.limits.tests) > 0)

    @property
    def chance_to_gain(self) -> Array:
        """How likely that is to be shown once all images are scored, (τ,); NaN if not tried."""
        then = self.of_means(1).drops
        return self.drops.chance_below(then.mean + then.least_gain(self.limits.tests), then)

    @property
    def _means(self) -> list[Estimate]:
        return [self.drops] if self.strangers is None else [self.drops, self.strangers]

    @cached_property
    def _looks_bad(self) -> Array:
        if self.slices is None:
            return np.zeros((len(self.limits.tested), 0), bool)
        return self.limits.tested[:, None] & (self.slices.drops.mean > self.limits.slice_limit)

    @cached_property
    def _flagged(self) -> Array:
        return self.slice_breaks | (self.slice_doubts > self.limits.slice_limit)

    def _may_show(self, losses: Array, risk: Array | float, limit: float) -> Array:
        """Spares the intervals of slices with so few `losses` that all of them could be luck."""
        return self._looks_bad & (limit**losses < risk)
