"""Paired intervals for the score that a model loses, and the limits that they are held against.

An image's *change* at a value is its untransformed score less its score there. Scores lie from 0 to
1, so a change lies from −1 to 1. The *drop* at a value is the mean change.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from invwidgets.data.sampling import effective_count
from invwidgets.transforms.axis import Axis
from invwidgets.validation import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """What some images show of the mean of their changes. Its numbers may be arrays of one shape.

    The two risks are those that this look at the images may spend: that the true mean lies above
    `high`, and that it lies below `low`.
    """

    lost: Array  # the mean of the changes' positive parts; NaN if no image was seen
    gained: Array  # the mean of their negative parts, as a positive number
    count: Array  # how many independent images they are worth
    images: Array
    risk_high: Array
    risk_low: Array

    @classmethod
    def of(cls, changes: Array, groups: Array, risk_high: float, risk_low: float) -> "Estimate":
        """From `changes` (n,). With none, the estimate is unknown."""
        numbers = [np.nan, np.nan, np.nan]
        if len(changes):
            values = changes.astype(np.float64)
            numbers = [
                values.clip(0).mean(),
                (-values).clip(0).mean(),
                effective_count(values, groups),
            ]
        lost, gained, count = map(np.asarray, numbers)
        return cls(
            lost=lost,
            gained=gained,
            count=count,
            images=np.asarray(len(changes)),
            risk_high=np.asarray(risk_high),
            risk_low=np.asarray(risk_low),
        )

    @classmethod
    def stacked(cls, estimates: "list[Estimate]") -> "Estimate":
        """One estimate whose arrays have a row for each of `estimates`."""
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.stack([vars(each)[name] for each in estimates]) for name in names})

    @property
    def mean(self) -> Array:
        """The mean change."""
        return self.lost - self.gained

    @cached_property
    def high(self) -> Array:
        """The upper limit of the mean. Without any risk to spend, it is 1."""
        found = drop_interval(self.lost, self.gained, self.count, self.risk_high)[1]
        return np.where(self.risk_high > 0, found, 1)

    @cached_property
    def shown_high(self) -> Array:
        """As `high`, but a look that may not say "within" still shows an upper end."""
        risk = np.where(self.risk_high > 0, self.risk_high, self.risk_low)
        return np.where(self.images > 0, replace(self, risk_high=risk).high, np.nan)

    def low(self, tests: int = 1) -> Array:
        """The lower limit of the mean, if that many `tests` share the risk."""
        if tests not in self._lows:
            risk = self.risk_low / tests
            self._lows[tests] = drop_interval(self.lost, self.gained, self.count, risk)[0]
        return self._lows[tests]

    @cached_property
    def _lows(self) -> dict[int, Array]:
        return {}

    def low_share(self, tests: int) -> Array:
        """As `low`, for changes that cannot be negative. No gains need to be allowed for."""
        events = self.lost * self.count
        found = betaincinv(
            np.maximum(events, 1e-12), self.count - events + 1, self.risk_low / tests
        )
        return np.where(events == 0, 0, found)

    def grown(self, factor: float) -> "Estimate":
        """What `factor` times the images would show, at the same rates."""
        return replace(self, count=factor * self.count)


@dataclass(frozen=True, eq=False, kw_only=True)
class Limits:
    """What a model must meet, at the values of one sweep."""

    axis: Axis
    tested: Array  # (τ,): False for the reference itself
    max_drop: float
    min_score: float | None = None
    other_tests: int = 0  # those of the other sweeps of an audit
    against_baseline: bool = False  # whether a drop is from another model's score at that value

    @property
    def tests(self) -> int:
        """How many tests can give "outside". Any of them may do so wrongly, so they share the risk.

        A wrong "within" needs the one test that should fail to pass, so it takes no correction.
        """
        return int(self.tested.sum()) + (self.min_score is not None) + self.other_tests

    def holds(self, drops: Estimate) -> Array:
        """Whether each of the `drops` is shown to be within the limit."""
        return drops.high <= self.max_drop

    def breaks(self, drops: Estimate) -> Array:
        """Whether each of the `drops` is shown to be beyond the limit."""
        return drops.low(self.tests) > self.max_drop

    def meets_floor(self, shortfall: Estimate | None) -> bool | None:
        """Whether the untransformed score is shown to be above `min_score`; None if that is open.

        `shortfall` is the estimate of 1 less that score.
        """
        if self.min_score is None or shortfall is None:
            return True
        if 1 - shortfall.low_share(self.tests) < self.min_score:
            return False
        return True if 1 - shortfall.high > self.min_score else None

    def label(self, drops: Estimate, shortfall: Estimate | None) -> str:
        """The label that the `drops` (τ,) and the `shortfall` give."""
        floor = self.meets_floor(shortfall)
        if floor is False or (self.tested & self.breaks(drops)).any():
            return "outside"
        return "within" if floor and (~self.tested | self.holds(drops)).all() else "inconclusive"

    def deciding_step(self, drops: Estimate) -> int | None:
        """Of the values that stand most in the way of "within", the one that loses the most."""
        seen = self.tested & (drops.images > 0)
        for candidates in (seen & self.breaks(drops), seen & ~self.holds(drops), seen):
            if candidates.any():
                return int(np.argmax(np.where(candidates, drops.mean, -np.inf)))
        return None

    def center(self, drops: Estimate) -> float:
        """The identity. For a sweep without one, the value that loses least takes its place."""
        if self.axis.identity is not None:
            return self.axis.identity
        values, broken = self.axis.values.astype(float), self.breaks(drops)
        # Of values that were not tried, those farthest from a failure count as the mildest.
        gaps = np.abs(values[:, None] - values[broken]).min(1, initial=np.inf)
        return float(values[np.lexsort((-gaps, np.nan_to_num(drops.mean, nan=1), broken))[0]])


def drop_interval(
    lost: Array, gained: Array, count: Array, tail: Array | float
) -> tuple[Array, Array]:
    """An interval for the share `lost` minus the share `gained`; each end misses by `tail`.

    The two shares' exact (Clopper–Pearson) limits are combined as in Newcombe's method, with the
    correlation that two outcomes of one trial have. It stays wide when nothing was seen to change.
    Changes between 0 and 1 vary less than whole ones of the same mean, so it covers those too.
    """

    def reach_up(share: Array) -> Array:
        events = share * count
        return betaincinv(events + 1, np.maximum(count - events, 1e-12), 1 - tail) - share

    correlation = np.sqrt(lost * gained / np.maximum((1 - lost) * (1 - gained), 1e-300))

    def combined(first: Array, second: Array) -> Array:
        return np.sqrt(first**2 + second**2 + 2 * correlation * first * second)

    return (
        lost - gained - combined(reach_up(1 - lost), reach_up(gained)),
        lost - gained + combined(reach_up(lost), reach_up(1 - gained)),
    )
