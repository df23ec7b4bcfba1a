"""The one table of scores, from which every interval and label is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from invwidgets.scores.estimates import Estimate
from invwidgets.validation import Array, read_only


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreTable:
    """A task's score, from 0 to 1, for n items at τ values. It is NaN where not computed."""

    reference: Array  # (n,), untransformed
    swept: Array  # (τ, n)
    groups: Array  # (n,): items with the same number are not independent
    baseline: Array | None = None  # (τ, n): another model's, which then replace the reference
    weights: Array | None = None  # (n,): how much each item counts in a mean; None is alike
    # If the scores rest on a fitted threshold: how they move with one standard error of it, and
    # the correlation of that error with the one of what they are compared with.
    drift: "ScoreTable | None" = None
    correlation: float = 1
    cosine: Array | None = None  # (τ,), an embedding's mean cosine to the untransformed item's

    def __len__(self) -> int:
        return len(self.reference)

    @property
    def reference_score(self) -> float:
        """The mean of the untransformed scores that are known; NaN if none is."""
        return float(self.mean(self.reference))

    @property
    def reference_images(self) -> int:
        """How many untransformed scores are known."""
        return int(np.sum(~np.isnan(self.reference)))

    def mean(self, values: Array) -> Array:
        """The weighted mean of the known `values` (…, n) over the items; NaN if none is known."""
        weights = ~np.isnan(values) * (1 if self.weights is None else self.weights)
        total = weights.sum(-1)
        return (np.nan_to_num(values) * weights).sum(-1) / np.where(total > 0, total, np.nan)

    @property
    def compared(self) -> Array:
        """What each score is held against, (τ, n)."""
        before = self.reference if self.baseline is None else self.baseline
        return np.broadcast_to(before, self.swept.shape)

    @property
    def changes(self) -> Array:
        """The score that each item loses at each value, (τ, n)."""
        return self.compared - self.swept

    @property
    def is_complete(self) -> bool:
        """Whether every item is scored at every value."""
        return not np.isnan(self.swept).any()

    @property
    def at_worst_value(self) -> Array:
        """The scores (n,) at the value whose mean is lowest. The table must be complete."""
        return self.swept[self.mean(self.swept).argmin()]

    @property
    def worst_case(self) -> float | None:
        """The mean over items of each one's lowest score; None if some were not computed."""
        return float(self.mean(self.swept.min(0))) if self.is_complete else None

    def drop(self, step: int, risk_high: float, risk_low: float) -> Estimate:
        """What the items show of the drop at one `step`."""
        return self.drops(step, np.zeros(len(self), np.int64), 1)[0].at_risk(risk_high, risk_low)

    def drops(self, step: int, codes: Array, slices: int) -> Estimate:
        """The same for each of the `slices` that the items' `codes` name, with no risk yet."""
        changes = self.compared[step] - self.swept[step]
        known, weights = (
            ~np.isnan(changes),
            np.ones(len(self)) if self.weights is None else self.weights,
        )
        found = Estimate.of(
            changes[known], self.groups[known], weights[known], codes[known], slices
        )
        if self.drift is None:
            return found
        before, after = (
            np.nan_to_num(self.means(each[step], codes, slices))
            for each in (self.drift.compared, self.drift.swept)
        )
        variance = (before - after) ** 2 + 2 * (1 - self.correlation) * before * after
        return replace(found, error=np.sqrt(variance.clip(0)))

    def means(self, values: Array, codes: Array, slices: int) -> Array:
        """As `mean`, for each of the `slices` that the items' `codes` name."""
        weights = ~np.isnan(values) * (1.0 if self.weights is None else self.weights)
        sums, total = (
            np.bincount(codes, each, slices) for each in (np.nan_to_num(values) * weights, weights)
        )
        return sums / np.where(total > 0, total, np.nan)

    def shortfall(self, risk_high: float, risk_low: float) -> Estimate:
        """What the items show of 1 less the untransformed score."""
        ones = np.ones(len(self))
        drift = self.drift and self._against(0 * ones, self.drift.reference)
        return self._against(ones, self.reference, drift).drop(0, risk_high, risk_low)

    def gain_over(self, other: "ScoreTable", risk: float) -> Estimate:
        """By how much this beats `other` on the same items, each at its own worst value."""
        return self._against(self.at_worst_value, other.at_worst_value).drop(0, risk, risk)

    def part(self, rows: Array, steps: slice = slice(None)) -> "ScoreTable":
        """The table of some of the items, at some of the `steps`."""
        return ScoreTable(
            reference=self.reference[rows],
            swept=self.swept[steps, rows],
            groups=self.groups[rows],
            baseline=None if self.baseline is None else self.baseline[steps, rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def _against(
        self, before: Array, after: Array, drift: "ScoreTable | None" = None
    ) -> "ScoreTable":
        """A table of one value, for the same items."""
        return ScoreTable(
            reference=before,
            swept=after[None],
            groups=self.groups,
            weights=self.weights,
            drift=drift,
        )

    def frozen(self) -> "ScoreTable":
        """A copy that neither further work nor a user can change."""
        arrays: dict[str, Any] = {
            k: read_only(v.copy()) for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class Recorded:
    """All scores of a model under one sweep, which can serve as a later model's baseline."""

    indices: Array  # (m,) positions in the data: the sample's, and then those that slices took
    channels: Mapping[str, Array]  # (τ, m) each
    draws: Array | None = None  # as a `Scorer` has them

    def values(self, channel: str, step: int, indices: Array) -> Array:
        """The values of the items at `indices` of the data; NaN where there are none."""
        if channel not in self.channels:
            return np.full(len(indices), np.nan)
        order = np.argsort(self.indices)
        places = order.take(np.searchsorted(self.indices, indices, sorter=order), mode="clip")
        return np.where(
            self.indices[places] == indices, self.channels[channel][step, places], np.nan
        )
