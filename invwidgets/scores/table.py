"""The one table of scores, from which every interval and label is read."""

from dataclasses import dataclass, replace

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
    cosine: Array | None = None  # (τ,), an embedding's mean cosine to the untransformed item's

    def __len__(self) -> int:
        return len(self.reference)

    @property
    def reference_score(self) -> float:
        """The mean of the untransformed scores that are known; NaN if none is."""
        known = self.reference[~np.isnan(self.reference)]
        return float(known.mean()) if len(known) else np.nan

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
        return self.swept[self.swept.mean(1).argmin()]

    @property
    def worst_case(self) -> float | None:
        """The mean over items of each one's lowest score; None if some were not computed."""
        return float(self.swept.min(0).mean()) if self.is_complete else None

    def drop(self, step: int, count: int, risk_high: float, risk_low: float) -> Estimate:
        """What the first `count` items show of the drop at one `step`."""
        changes = self.compared[step, :count] - self.swept[step, :count]
        return Estimate.of(changes, self.groups[:count], risk_high, risk_low)

    def shortfall(self, count: int, risk_high: float, risk_low: float) -> Estimate:
        """What the first `count` items show of 1 less the untransformed score."""
        return Estimate.of(1 - self.reference[:count], self.groups[:count], risk_high, risk_low)

    def gain_over(self, other: "ScoreTable", risk: float) -> Estimate:
        """By how much this beats `other` on the same items, each at its own worst value."""
        return Estimate.of(self.at_worst_value - other.at_worst_value, self.groups, risk, risk)

    def part(self, rows: Array) -> "ScoreTable":
        """The table of some of the items."""
        return ScoreTable(
            reference=self.reference[rows], swept=self.swept[:, rows], groups=self.groups[rows]
        )

    def frozen(self) -> "ScoreTable":
        """A copy that neither further work nor a user can change."""
        arrays = {k: read_only(v.copy()) for k, v in vars(self).items() if v is not None}
        return replace(self, **arrays)
