"""Paired intervals for the score that a model loses.

An image's *change* at a value is its untransformed score less its score there. Scores lie from 0 to
1, so a change lies from −1 to 1. The *drop* at a value is the mean change.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri

from invwidgets.validation import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """What some images show of the mean of their changes. Its numbers may be arrays of one shape.

    The two risks are those that this look at the images may spend: that the true mean lies above
    `high`, and that it lies below `low`.
    """

    lost: Array  # the mean of the positive parts of the groups' changes; NaN if no image was seen
    gained: Array  # the mean of their negative parts, as a positive number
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
        lost, gained, total, squares = (
            np.bincount(owners, each, slices)
            for each in (sums.clip(0), (-sums).clip(0), sizes, sizes**2)
        )
        total, zeros = np.where(total > 0, total, np.nan), np.zeros(slices)
        return cls(
            lost=(lost / total).clip(max=1),
            gained=(gained / total).clip(max=1),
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
        found = drop_interval(self.lost, self.gained, self.count, self.risk_high)[1]
        return np.where(self.risk_high > 0, self._widened(found, self.risk_high), 1)

    @cached_property
    def shown_high(self) -> Array:
        """As `high`, but a look that may not say "within" still shows an upper end."""
        risk = np.where(self.risk_high > 0, self.risk_high, self.risk_low)
        return np.where(self.images > 0, replace(self, risk_high=risk).high, np.nan)

    def low(self, tests: float = 1) -> Array:
        """The lower limit of the mean, if that many `tests` share the risk."""
        if tests not in self._lows:
            risk = self.risk_low / tests
            found = drop_interval(self.lost, self.gained, self.count, risk)[0]
            self._lows[tests] = self._widened(found, risk)
        return self._lows[tests]

    @cached_property
    def _lows(self) -> dict[float, Array]:
        return {}

    def low_share(self, tests: float) -> Array:
        """As `low`, for changes that cannot be negative. No gains need to be allowed for."""
        events, risk = self.lost * self.count, self.risk_low / tests
        found = betaincinv(np.maximum(events, 1e-12), self.count - events + 1, risk)
        return np.where(events == 0, 0, self._widened(found - self.gained, risk) + self.gained)

    def grown(self, factor: float) -> "Estimate":
        """What `factor` times the images would show, at the same rates."""
        return replace(self, count=factor * self.count, error=self.error / factor**0.5)

    def _widened(self, limit: Array, risk: Array) -> Array:
        """A `limit` of the mean that allows for the threshold's error too."""
        if not self.error.any():
            return limit
        reach, added = limit - self.mean, ndtri(risk.clip(1e-300)) * self.error
        return self.mean + np.copysign(np.hypot(reach, added), reach)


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
