"""Whether a model's score stays within a tolerance, from paired intervals.

An image's *change* at a value is its untransformed score less its score there. Scores lie from 0 to
1, so a change lies from −1 to 1. The *drop* at a value is the mean change.
"""

import bisect
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from invwidgets.metrics.behavior import effective_count
from invwidgets.transforms.axis import Axis
from invwidgets.validation import Array, read_only, real

WITHOUT_LABELS = "Scores 100 % untransformed by definition, and all flips count as losses."
AT_CHANCE = "That is no better than chance, so it has nothing to lose."
ALL_THE_SAME = "Its answer is the same for every image, so none can change."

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


def check_max_drop(max_drop: object) -> float:
    """Return `max_drop` as a float if it is a share from 0 to below 1."""
    share = real("max_drop", max_drop)
    if not 0 <= share < 1:
        raise ValueError(
            f"max_drop is a share from 0 to below 1, but it is {share:g}. One point is 0.01."
        )
    return share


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


def new_groups(drops: Estimate) -> str:
    """Words to follow "more images", if those at hand are tied in groups; else empty."""
    return " of new subjects" if (drops.count < 0.75 * drops.images).any() else ""


def percent(share: float) -> str:
    """A score as "91 %". It reads 0 or 100 only if it is exactly that."""
    return f"{points(share, 0, 1, whole_from=0.02)} %"


def points_in_words(share: float, limits: Limits) -> str:
    """A loss as "3.5 points", with enough digits to show on which side of the limit it lies."""
    amount = points(share, 0, limits.max_drop)
    return f"{amount} {'point' if amount == '1' else 'points'}"


def loss_in_words(limits: Limits, drops: Estimate, step: int, against: str = "") -> str:
    """The loss at `step` with the very interval that decides, as "32 points at 15° (21 to 43)"."""
    limit, axis = limits.max_drop, limits.axis
    low, high = max(-1.0, drops.low(limits.tests)[step]), min(1.0, drops.shown_high[step])
    mean, upper = float(drops.mean[step]), points(high, 0, limit)
    span = f"{points(low, 0, limit)} to {upper}" if low > 0 else f"at most {upper}"
    if high <= 0:
        span = "it gains there"
    where = f" at {axis.value_labels[step]}" if len(axis.values) > 1 else ""
    return f"{points_in_words(mean, limits) if mean > 0 else 'nothing'}{against}{where} ({span})"


def _loss_sentence(limits: Limits, drops: Estimate, step: int) -> str:
    seen = limits.tested & (drops.images > 0)
    is_worst = limits.holds(drops)[seen].all() and seen.sum() > 1
    subject = "That is the worst value, on" if is_worst else "That is on"
    loss = loss_in_words(limits, drops, step, " to the baseline" * limits.against_baseline)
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


def points(share: float, *marks: float, whole_from: float = 0.095) -> str:
    """A share in points, with enough digits to show on which side of each of `marks` it lies."""
    for digits in range(0 if abs(share) >= whole_from else 1, 7):
        rounded = round(100 * share, digits)
        sides = ((share - mark, rounded - round(100 * mark, 9)) for mark in marks)
        if all(np.sign(true) == np.sign(shown) for true, shown in sides):
            break
    return f"{rounded:z.{digits}f}".removesuffix(".0").replace("-", "−")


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
