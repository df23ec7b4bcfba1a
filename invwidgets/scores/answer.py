"""The label that some drops give against their limits, with its reason in words."""

import bisect
from dataclasses import dataclass

import numpy as np

from invwidgets.scores.estimates import Estimate, Limits
from invwidgets.scores.table import ScoreTable
from invwidgets.validation import Array, read_only
from invwidgets.wording import points

_NOTHING_TO_LOSE = "That is no more than your limit, so it has nothing to lose."
_MOST_IMAGES = 10**7


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """Whether a model holds under a sweep. It is true only if the label is "within".

    Attributes:
        label: "within", "outside" or "inconclusive".
        reason: The answer in words.
        safe_range: The widest (low, high) around the untransformed images in which every value is
            shown to be within; None if there is none.
        more_images: If inconclusive, about how many more images would decide; None if unknown.
        drop: (τ,), the score lost against the untransformed images; 0.01 is one point.
        interval: (τ, 2), the ends of each drop's own interval.
    """

    label: str
    reason: str
    safe_range: tuple[float, float] | None
    more_images: int | None
    drop: Array
    interval: Array

    def __bool__(self) -> bool:
        return self.label == "within"

    def __repr__(self) -> str:
        return f"{self.label}: {self.reason}"


def conclude(
    limits: Limits,
    drops: Estimate,
    opening: str,
    obstacle: str | None = None,
    shortfall: Estimate | None = None,
) -> Check:
    """The answer that the `drops` (τ,) give.

    Args:
        opening: A sentence on the untransformed score.
        obstacle: A sentence on why "within" would mean nothing, if so.
        shortfall: The estimate of 1 less the untransformed score, if there is a floor for that.
    """
    label, tested = limits.label(drops, shortfall), limits.tested
    drop = read_only(np.where(tested, drops.mean, 0))
    interval = read_only(
        np.where(tested[:, None], np.column_stack([drops.low(), drops.shown_high]), 0)
    )
    if obstacle and label != "outside":
        return Check("inconclusive", f"{opening} {obstacle}", None, None, drop, interval)

    sentences = [opening]
    if shortfall is not None and (floor := floor_sentence(limits, shortfall)):
        sentences.append(floor)
    if (step := limits.deciding_step(drops)) is not None:
        sentences.append(_loss_sentence(limits, drops, step))
    all_seen = (drops.images[tested] > 0).all() and (shortfall is None or shortfall.images > 0)
    is_close_call = label == "inconclusive" and bool(all_seen)
    if limits.against_baseline and is_close_call:
        sentences.append(f"It is no worse than {points_in_words(drops.shown_high.max(), limits)}.")
    more = _more_images(limits, drops, shortfall) if is_close_call else None
    if is_close_call:
        sentences.append(
            f"At these rates, about {more:,} more images{new_groups(drops)} would decide."
            if more
            else "That is too close to the limit for more images to decide."
        )
    run = None if obstacle else _safe_run(~tested | limits.holds(drops), limits)
    ends, values, value_labels = None, limits.axis.values, limits.axis.value_labels
    if limits.axis.factors or len(values) == 1:
        pass  # A grid or a single value has no range.
    elif run is None:
        sentences.append("No range is shown to be safe.")
    else:
        first, last = sorted(run, key=lambda step: values[step])
        ends = float(values[first]), float(values[last])
        sentences.append(
            f"Only {value_labels[first]} is shown to be safe."
            if first == last
            else f"The tested values from {value_labels[first]} to {value_labels[last]} are safe."
        )
    return Check(label, " ".join(sentences), ends, more, drop, interval)


def nothing_to_lose(table: ScoreTable, max_drop: float) -> str | None:
    """A sentence if the untransformed score is too low for any loss to pass the limit."""
    return _NOTHING_TO_LOSE if table.reference_score <= max_drop else None


def new_groups(drops: Estimate) -> str:
    """Words to follow "more images", if those at hand are tied in groups; else empty."""
    return " of new subjects" if (drops.count < 0.75 * drops.images).any() else ""


def points_in_words(share: float, limits: Limits) -> str:
    """A loss as "3.5 points", with enough digits to show on which side of the limit it lies."""
    amount = points(share, 0, limits.max_drop)
    return f"{amount} {'point' if amount == '1' else 'points'}"


def loss_in_words(limits: Limits, drops: Estimate, step: int) -> str:
    """The loss at `step` with the very interval that decides, as "32 points at 15° (21 to 43)"."""
    limit, axis = limits.max_drop, limits.axis
    low, high = max(-1.0, drops.low(limits.tests)[step]), min(1.0, drops.shown_high[step])
    mean, upper = float(drops.mean[step]), points(high, 0, limit)
    span = f"{points(low, 0, limit)} to {upper}" if low > 0 else f"at most {upper}"
    if high <= 0:
        span = "it gains there"
    against = " to the baseline" if limits.against_baseline else ""
    where = f" at {axis.value_labels[step]}" if len(axis.values) > 1 else ""
    return f"{points_in_words(mean, limits) if mean > 0 else 'nothing'}{against}{where} ({span})"


def _loss_sentence(limits: Limits, drops: Estimate, step: int) -> str:
    seen = limits.tested & (drops.images > 0)
    is_worst = limits.holds(drops)[seen].all() and seen.sum() > 1
    subject = "That is the worst value, on" if is_worst else "That is on"
    loss = loss_in_words(limits, drops, step)
    return (
        f"Loses {loss}; your limit is {100 * limits.max_drop:g}. "
        f"{subject} {int(drops.images[step]):,} images."
    )


def floor_sentence(limits: Limits, shortfall: Estimate) -> str:
    """A sentence on an untransformed score that is or may be below its floor; else empty."""
    if limits.min_score is None or not shortfall.images:
        return ""
    floor, ends = limits.min_score, (shortfall.shown_high, shortfall.low_share(limits.tests))
    if 1 - ends[0] > floor:
        return ""  # Also at an early look, which may not vouch for the floor yet.
    low, high = (points(1 - float(end), floor) for end in ends)
    relation = "is below" if limits.meets_floor(shortfall) is False else "may be below"
    return (
        f"That {relation} your floor of {100 * floor:g} % ({low} to {high}, on "
        f"{int(shortfall.images):,} images)."
    )


def _more_images(limits: Limits, drops: Estimate, shortfall: Estimate | None) -> int | None:
    """About how many more images would decide, at the same rates; None if too many."""
    images = max(int(drops.images.max()), int(shortfall.images) if shortfall else 0)
    growths = np.geomspace(1, max(2, _MOST_IMAGES / images), 600)

    def decides(growth: float) -> bool:
        return (
            limits.label(drops.grown(growth), shortfall and shortfall.grown(growth))
            != "inconclusive"
        )

    deciding = bisect.bisect(growths.tolist(), False, key=decides)
    if deciding == len(growths):
        return None
    return int(float(f"{max(1, (growths[deciding] - 1) * images):.2g}"))


def _safe_run(passed: Array, limits: Limits) -> tuple[int, int] | None:
    """The first and last of the passing values around the identity, or else the longest run."""
    edges = np.flatnonzero(np.diff(np.concatenate([[0], passed, [0]])))
    runs = [(int(start), int(stop) - 1) for start, stop in edges.reshape(-1, 2)]
    runs = [(first, last) for first, last in runs if limits.tested[first : last + 1].any()]
    if limits.axis.identity is not None:
        nearest = np.abs(limits.axis.values - limits.axis.identity).argmin()
        runs = [(first, last) for first, last in runs if first <= nearest <= last]
    return max(runs, key=lambda run: run[1] - run[0], default=None)
