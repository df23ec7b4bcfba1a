"""Whether a head's accuracy stays within a tolerance, from paired intervals."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from invwidgets.metrics.behavior import effective_count
from invwidgets.validation import Array, read_only, real

_MOST_IMAGES = 10**7


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The answer of `Result.check`. It is true only if the label is "within".

    Attributes:
        label: "within", "outside" or "inconclusive".
        reason: The answer in words.
        safe_range: The widest (low, high) around the untransformed images in which every tested
            value is within; None if there is none.
        more_images: If inconclusive, about how many more images would decide; None if unknown.
        drop: (τ,), the accuracy lost against the untransformed images; 0.01 is one point.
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcomes:
    """What happened to each of m images at each of τ values, against the reference."""

    changes: Array  # (τ, m): 1 if it was right and is wrong, −1 for the reverse, otherwise 0
    groups: Array  # (m,)
    values: Array  # (τ,)
    value_labels: Sequence[str]
    tested: Array  # (τ,): False for the reference itself
    identity: float | None
    head_name: str  # whose predictions they are, for the reason's wording
    counts_flips: bool  # True if there are no labels to be right by, so every flip is a loss
    obstacle: str | None = None  # a sentence on why "within" would mean nothing, if so


def check_max_drop(max_drop: object) -> float:
    """Return `max_drop` as a float if it is a share from 0 to below 1."""
    share = real("max_drop", max_drop)
    if not 0 <= share < 1:
        raise ValueError(
            f"max_drop is a share from 0 to below 1, but it is {share:g}. One point is 0.01."
        )
    return share


def drop_interval(lost: Array, gained: Array, count: Array, tail: float) -> tuple[Array, Array]:
    """An interval for the share `lost` minus the share `gained`; each end misses by `tail`.

    The two shares' exact (Clopper–Pearson) limits are combined as in Newcombe's method, with the
    correlation that two outcomes of one trial have. It stays wide when nothing was seen to change.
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


def check(outcomes: Outcomes, max_drop: float, confidence: float) -> Check:
    """Decide whether every value's drop is within `max_drop`, at the level `confidence`."""
    changes, tested, value_labels = outcomes.changes, outcomes.tested, outcomes.value_labels
    images, tail = changes.shape[1], (1 - confidence) / 2
    lost, gained = (changes > 0).mean(1), (changes < 0).mean(1)
    count = np.array([effective_count(row, outcomes.groups) for row in changes])
    drop = lost - gained

    def passes(growth: float) -> Array:
        # A wrong "within" needs the failing value itself to pass, so τ takes no correction.
        return ~tested | (drop_interval(lost, gained, growth * count, tail)[1] <= max_drop)

    def fails(growth: float) -> Array:
        # A wrong "outside" can come from any value, so they share the risk.
        low = drop_interval(lost, gained, growth * count, tail / tested.sum())[0]
        return tested & (low > max_drop)

    interval = np.column_stack(drop_interval(lost, gained, count, tail)) * tested[:, None]
    drop, interval = read_only(drop), read_only(interval)
    worst = int(np.argmax(np.where(tested, drop, -np.inf)))
    amount, low, high = (
        f"{100 * share:z.1f}".replace("-", "−") for share in (drop[worst], *interval[worst])
    )
    if outcomes.counts_flips:
        subject = f"the flips of {outcomes.head_name} reach"
    else:
        subject = f"the accuracy of {outcomes.head_name} drops"
    finding = (
        f"On {images:,} images, {subject} {amount} points at worst, at "
        f"{value_labels[worst]} ({100 * confidence:g} % interval {low} to {high}); the limit is "
        f"{100 * max_drop:g}."
    )
    label = "outside" if fails(1).any() else "within" if passes(1).all() else "inconclusive"
    if outcomes.obstacle and label != "outside":
        return Check("inconclusive", outcomes.obstacle, None, None, drop, interval)

    more = None
    if label == "inconclusive":
        growths = np.geomspace(1, max(2, _MOST_IMAGES / images), 600)
        deciding = bisect.bisect(
            growths.tolist(), False, key=lambda g: bool(passes(g).all() or fails(g).any())
        )
        if deciding < len(growths):
            more = int(float(f"{max(1, (growths[deciding] - 1) * images):.2g}"))
        finding += (
            f" At these rates, about {more:,} more images would decide."
            if more
            else " That is too close to the limit for more images to decide."
        )
    run = None if outcomes.obstacle else _safe_run(passes(1), outcomes)
    if run is None:
        return Check(label, f"{finding} No range is shown to be safe.", None, more, drop, interval)
    first, last = sorted(run, key=lambda index: outcomes.values[index])
    reason = (
        f"{finding} The tested values from {value_labels[first]} to {value_labels[last]} are safe."
    )
    ends = float(outcomes.values[first]), float(outcomes.values[last])
    return Check(label, reason, ends, more, drop, interval)


def _safe_run(passed: Array, outcomes: Outcomes) -> tuple[int, int] | None:
    """The first and last of the passing values around the identity, or else the longest run."""
    edges = np.flatnonzero(np.diff(np.concatenate([[0], passed, [0]])))
    runs = [(int(start), int(stop) - 1) for start, stop in edges.reshape(-1, 2)]
    runs = [(first, last) for first, last in runs if outcomes.tested[first : last + 1].any()]
    if outcomes.identity is not None:
        nearest = np.abs(outcomes.values - outcomes.identity).argmin()
        runs = [(first, last) for first, last in runs if first <= nearest <= last]
    return max(runs, key=lambda run: run[1] - run[0], default=None)
