"""Paired intervals for the score that a model loses.

An image's *change* at a value is its untransformed score less its score there. Scores lie from 0 to
1, so a change lies from −1 to 1. The *drop* at a value is the mean change.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from invwidgets.scores.looks import Look
from invwidgets.validation import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """What some images show of the mean of their changes. Its numbers may be arrays of one shape.

    The two risks are those that this look at the images may spend: that the true mean lies above
    `high`, and that it lies below `low`.
    """

    lost: Array  # the mean of the positive parts of the groups' changes; NaN if no image was seen
    gained: Array  # the mean of their negative parts, as a positive number
    lost_squared: Array  # the means of the squares of those parts. For whole changes they equal
    gained_squared: Array  # the two above.
    count: Array  # how many independent images they are worth
    images: Array
    error: Array  # the standard error that a fitted threshold adds to the mean
    risk_high: Array
    risk_low: Array

    @classmethod
    def of(
        cls, changes: Array, groups: Array, weights: Array, codes: Array, slices: int
    ) -> "Estimate":
        """From `changes` (n,), for each of the `slices` that their `codes` name; with no risk yet.

        A group's mean change counts as one image's, since whole groups may fail now and then.
        """
        units, owners = groups, np.zeros(groups.max(initial=-1) + 1, np.int64)
        if slices > 1:
            keys, units = np.unique(codes * len(owners) + groups, return_inverse=True)
            owners = keys // max(1, len(owners))
        sums, sizes = np.bincount(units, weights * changes), np.bincount(units, weights)
        parts, means = (sums.clip(0), (-sums).clip(0)), np.abs(sums) / np.where(sizes, sizes, 1)
        lost, gained, lost_squared, gained_squared, total, squares = (
            np.bincount(owners, each, slices)
            for each in (*parts, *(part * means for part in parts), sizes, sizes**2)
        )
        total, zeros = np.where(total > 0, total, np.nan), np.zeros(slices)
        return cls(
            lost=(lost / total).clip(max=1),
            gained=(gained / total).clip(max=1),
            lost_squared=(lost_squared / total).clip(max=1),
            gained_squared=(gained_squared / total).clip(max=1),
            count=total**2 / squares,
            images=np.bincount(codes, minlength=slices),
            error=zeros,
            risk_high=zeros,
            risk_low=zeros,
        )

    @classmethod
    def unknown(cls, *shape: int) -> "Estimate":
        """Of no images."""
        unknown, zeros = np.full(shape, np.nan), np.zeros(shape)
        return cls(
            lost=unknown,
            gained=unknown,
            lost_squared=unknown,
            gained_squared=unknown,
            count=unknown,
            images=zeros.astype(np.int64),
            error=zeros,
            risk_high=zeros,
            risk_low=zeros,
        )

    def __getitem__(self, where: Any) -> "Estimate":
        return Estimate(**{name: np.asarray(each[where]) for name, each in self.arrays.items()})

    @property
    def arrays(self) -> dict[str, Array]:
        """Its fields, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def updated(self, parts: "Iterable[tuple[Any, Estimate]]") -> "Estimate":
        """A copy in which each of the `parts` has taken the place that it comes with."""
        arrays = {name: each.copy() for name, each in self.arrays.items()}
        for where, part in parts:
            for name, array in arrays.items():
                array[where] = getattr(part, name)
        return Estimate(**arrays)

    def at_risk(self, high: Array | float, low: Array | float) -> "Estimate":
        """The same, with those two risks to spend."""
        zeros = np.zeros_like(self.error)
        return replace(self, risk_high=zeros + high, risk_low=zeros + low)

    @property
    def mean(self) -> Array:
        """The mean change."""
        return self.lost - self.gained

    @cached_property
    def high(self) -> Array:
        """The upper limit of the mean. Without any risk to spend, it is 1."""
        squares = self.lost_squared, self.gained_squared
        found = self.mean + reach(self.lost, self.gained, *squares, self.count, self.risk_high)
        return np.where(self.risk_high > 0, self._widened(found, self.risk_high), 1)

    @cached_property
    def shown_high(self) -> Array:
        """As `high`, but a look that may not say "within" still shows an upper end."""
        risk = np.where(self.risk_high > 0, self.risk_high, self.risk_low)
        return np.where(self.images > 0, replace(self, risk_high=risk).high, np.nan)

    def low(self, tests: float = 1) -> Array:
        """The lower limit of the mean, if that many `tests` share the risk."""
        if tests not in self._lows:
            risk, squares = self.risk_low / tests, (self.gained_squared, self.lost_squared)
            found = self.mean - reach(self.gained, self.lost, *squares, self.count, risk)
            self._lows[tests] = self._widened(found, risk)
        return self._lows[tests]

    def least_gain(self, tests: float) -> Array:
        """The lower limit of minus the mean, at the same risk as `low`."""
        return -replace(self, risk_high=self.risk_low / tests).high

    @cached_property
    def _lows(self) -> dict[float, Array]:
        return {}

    def low_share(self, tests: float) -> Array:
        """As `low`, for changes that cannot be negative. No gains need to be allowed for."""
        events, risk = self.lost * self.count, self.risk_low / tests
        found = betaincinv(np.maximum(events, 1e-12), self.count - events + 1, risk)
        return np.where(events == 0, 0, self._widened(found - self.gained, risk) + self.gained)

    def grown(self, factor: Array | float) -> "Estimate":
        """What `factor` times the images would show, at the same rates."""
        return replace(self, count=factor * self.count, error=self.error / factor**0.5)

    def at_look(self, look: Look) -> "Estimate":
        """What a later `look` would show, at the same rates."""
        grown = self.grown((look.images / self.images.clip(1)).clip(1))
        images = np.where(self.images > 0, self.images.clip(look.images), 0)
        return replace(grown, images=images).at_risk(look.risk_high, look.risk_low)

    def chance_below(self, bar: Array, later: "Estimate") -> Array:
        """Roughly how likely the mean is to lie below `bar`, once it has the images of `later`."""
        # One whole change is added, since rare ones may not have been seen yet.
        variance = self.lost_squared + self.gained_squared - self.mean**2 + 1 / self.count
        spread = variance * (1 / self.count - 1 / later.count) + self.error**2 - later.error**2
        return ndtr((bar - self.mean) / np.sqrt(spread.clip(1e-18)))

    def _widened(self, limit: Array, risk: Array) -> Array:
        """A `limit` of the mean that allows for the threshold's error too."""
        if not self.error.any():
            return limit
        reach, added = limit - self.mean, ndtri(risk.clip(1e-300)) * self.error
        return self.mean + np.copysign(np.hypot(reach, added), reach)


def reach(
    near: Array,
    far: Array,
    near_squared: Array,
    far_squared: Array,
    count: Array,
    tail: Array | float,
) -> Array:
    """How far the true mean may lie above the share `near` minus the share `far`, but for `tail`.

    For whole changes, the two shares' exact (Clopper–Pearson) limits are combined as in Newcombe's
    method, with the correlation that two outcomes of one trial have. It stays wide when nothing
    was seen to change. Smaller changes enter by their squares: those of `near` as the whole ones
    of equal variance, so that a rare collapse is still allowed for, and those of `far` as events
    of their own size.
    """

    def above(share: Array) -> Array:
        events = share * count
        return betaincinv(events + 1, np.maximum(count - events, 1e-12), 1 - tail) - share

    size = np.where(far_squared > 0, far_squared / np.maximum(far, 1e-300), 1)
    first, second = above(near_squared), size * above(1 - (far / size).clip(max=1))
    variances = near_squared * (1 - near_squared) * (far_squared - far**2)
    correlation = (near * far / np.sqrt(np.maximum(variances, 1e-300))).clip(max=1)
    return np.sqrt(first**2 + second**2 + 2 * correlation * first * second)
