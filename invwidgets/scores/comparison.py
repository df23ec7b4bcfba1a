"""A model against its baseline under one sweep: better, worse, no worse or undecided."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from invwidgets.scores.findings import CheckFindings
from invwidgets.wording import percent, signed

Outcome: TypeAlias = Literal["worse", "undecided", "no worse", "better"]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The `outcome`, and the numbers at the step that shows it best."""

    outcome: Outcome
    step: int
    value: str  # in words; empty if the sweep has only one
    images: int
    score: float
    baseline_score: float
    gain: float
    low: float
    high: float
    limit: float

    @property
    def gain_in_words(self) -> str:
        """As "+26 (+19 to +33)"."""
        gain, low, high = (signed(each, -self.limit) for each in (self.gain, self.low, self.high))
        return f"{gain} ({low} to {high})"

    @property
    def in_words(self) -> str:
        """As "scores 71 % at 2 px and the baseline 45 %, a gain of +26 (+19 to +33) points"."""
        where = self.value and f" at {self.value}"
        kind = "gain" if self.gain > 0 else "difference"
        amount, interval = self.gain_in_words.split(" ", 1)
        return (
            f"scores {percent(self.score)}{where} and the baseline {percent(self.baseline_score)}, "
            f"a {kind} of {amount} points {interval}"
        )


def compare(found: CheckFindings, is_meaningful: bool) -> Comparison | None:
    """None without a baseline, or before any value is scored.

    A sweep is worse if a value or a slice is shown to lose more than the limit. It is better if
    a value is shown to gain, and nothing speaks for such a loss elsewhere. It is no worse if all
    are shown to lose at most the limit.
    """
    limits, drops, table, step = found.limits, found.drops, found.table, found.deciding_step
    if not limits.against_baseline or step is None:
        return None
    outcome: Outcome = "undecided"
    low, may_lose = -drops.shown_high, limits.tested & ~found.means_hold & (drops.low() > 0)
    is_in_doubt = may_lose.any() or found.doubted.any()
    if found.breaks.any():
        outcome = "worse"
    elif found.gains.any() and not is_in_doubt:
        outcome, low = "better", drops.least_gain(limits.tests)
        step = int(np.where(found.gains, drops.mean, 1).argmin())
    elif is_meaningful and found.holds[limits.tested].all():
        outcome = "no worse"
    if outcome != "better":  # A gain needs a wider interval than a loss within the limit does.
        low = low.clip(max=0)
    images = int(drops.images[step])
    score = float(table.mean(np.where(np.arange(len(table)) < images, table.swept[step], np.nan)))
    return Comparison(
        outcome=outcome,
        step=step,
        value=limits.axis.value_labels[step] if len(limits.tested) > 1 else "",
        images=images,
        score=score,
        baseline_score=round(score + float(drops.mean[step]), 12),
        gain=0 - float(drops.mean[step]),
        low=max(-1, float(low[step])),
        high=min(1, -float(drops.low(limits.tests)[step])),
        limit=limits.max_drop,
    )
