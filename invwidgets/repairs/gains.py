"""What a repair gains and what it costs, each with a paired 95 % interval, as rows and in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from invwidgets.metrics.tolerance import Estimate, points
from invwidgets.repairs.evaluation import Answers, Evaluation
from invwidgets.repairs.sweeps import border_of
from invwidgets.validation import Array

# In the order of the report.
Kind: TypeAlias = Literal[
    "worst",
    "repaired",
    "other border",
    "untransformed",
    "class",
    "confidence",
    "calibration error",
    "elsewhere",
]

_TAIL, _BINS, _RESAMPLES = 0.025, 10, 400
_NAMED = 3  # of the other transforms that lose


@dataclass(frozen=True)
class Gain:
    """One figure before and after a repair. For a transform, each is at its own worst value."""

    kind: Kind
    name: str  # of the transform or the class; otherwise empty
    border: str
    before: float
    after: float
    low: float  # the ends of the interval of `after` less `before`
    high: float
    images: int

    @property
    def in_words(self) -> str:
        """The change as "+16 (13 to 19)", in points."""
        change = self.after - self.before
        return f"{'+' * (change > 0)}{points(change)} ({points(self.low)} to {points(self.high)})"


def gains_of(
    test: Evaluation, before: Answers, after: Answers, class_names: tuple[str, ...]
) -> tuple[Gain, ...]:
    """All rows of a repair's report. The first is the worst accuracy over all of its sweeps."""

    def paired(
        kind: Kind, name: str, border: str, old: Array, new: Array, groups: Array, tests: int = 1
    ) -> Gain:
        tail = _TAIL / tests
        estimate = Estimate.of(new.astype(float) - old, groups, tail, tail)
        ends = float(estimate.low()), float(estimate.high)
        return Gain(kind, name, border, float(old.mean()), float(new.mean()), *ends, len(old))

    def at_worst(predicted: Array) -> Array:
        right = predicted == test.truth[: predicted.shape[1]]
        return right[right.mean(1).argmin()]

    roles = [each.role for each in test.conditions]
    swept = slice(1, 1 + roles.count("repaired"))
    old, new = (at_worst(np.concatenate(side.predicted[swept])) for side in (before, after))
    rows = [paired("worst", "", "", old, new, test.groups)]
    for each, *sides in zip(test.conditions, before.predicted, after.predicted, strict=True):
        name, border = each.sweep.name, border_of(each.sweep)
        if each.role == "untransformed":
            name = border = ""
        # The other transforms are searched for a loss, so their intervals hold for all together.
        tests = roles.count("elsewhere") if each.role == "elsewhere" else 1
        old, new = map(at_worst, sides)
        rows.append(paired(each.role, name, border, old, new, test.groups[: each.count], tests))

    old, new = (side.predicted[0][0] == test.truth for side in (before, after))
    sizes = np.bincount(test.truth)
    changes = np.bincount(test.truth, new.astype(float) - old) / np.maximum(sizes, 1)
    code = int(np.where(sizes > 0, changes, np.inf).argmin())
    members, classes = test.truth == code, int((sizes > 0).sum())
    groups = test.groups[members]
    rows.append(paired("class", class_names[code], "", old[members], new[members], groups, classes))
    answers = (before.confidence, old), (after.confidence, new)
    rows.append(_resampled("confidence", test.groups, *answers))
    rows.append(_resampled("calibration error", test.groups, *answers))
    return tuple(sorted(rows, key=lambda row: get_args(Kind).index(row.kind)))


def _resampled(kind: Kind, groups: Array, *sides: tuple[Array, Array]) -> Gain:
    """The mean confidence, or its gap to the accuracy in ten bins. Groups are resampled whole.

    Each of the two `sides` holds the confidences (n,), and whether the answers are right.
    """
    units = np.unique(groups, return_inverse=True)[1]
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLES, units.max() + 1))[:, units]
    weights = np.vstack([np.ones(len(units)), weights])
    weights /= weights.sum(1, keepdims=True)
    figures = []
    for confidence, right in sides:
        bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
        gaps = np.eye(_BINS)[bins] * (confidence - right)[:, None]
        figures.append(
            weights @ confidence if kind == "confidence" else np.abs(weights @ gaps).sum(1)
        )
    low, high = np.quantile((figures[1] - figures[0])[1:], [_TAIL, 1 - _TAIL]).tolist()
    return Gain(kind, "", "", float(figures[0][0]), float(figures[1][0]), low, high, len(units))


def gain_sentences(gains: tuple[Gain, ...]) -> Iterator[str]:
    """The gain for each sweep and border, and then the costs."""
    first = {gain.kind: gain for gain in reversed(gains)}
    yield f"At worst that is {first['worst'].in_words} points."
    swept = [gain for gain in gains if gain.kind in ("repaired", "other border")]
    if len(swept) > 1:
        listed = "; ".join(f"{label_of(gain)} {gain.in_words}" for gain in swept)
        yield f"By transform: {listed}."
    worst_class, confidence, error = first["class"], first["confidence"], first["calibration error"]
    yield (
        f"Untransformed, accuracy changes by {first['untransformed'].in_words} points, and by "
        f"{worst_class.in_words} for {worst_class.name}, the class that fares worst."
    )
    yield (
        f"The mean confidence goes from {confidence.before:.0%} to {confidence.after:.0%}, and the "
        f"calibration error from {points(error.before)} to {points(error.after)} points."
    )
    if others := [gain for gain in gains if gain.kind == "elsewhere"]:
        others.sort(key=lambda gain: gain.after - gain.before)
        tried = f"{len(others)} other transforms, on {others[0].images:,} images"
        if losing := [gain for gain in others if gain.high < 0]:
            listed = "; ".join(f"{gain.name} {gain.in_words}" for gain in losing[:_NAMED])
            yield f"Of {tried}, {len(losing)} clearly got worse: {listed}."
        else:
            least = f"{others[0].name} {others[0].in_words}"
            yield f"Of {tried}, none clearly got worse; the worst is {least}."


def label_of(gain: Gain) -> str:
    """What a row is about, in a few words."""
    if gain.kind in ("repaired", "other border"):
        return f"{gain.name}, {gain.border} borders" if gain.border else gain.name
    return {
        "worst": "accuracy at worst",
        "untransformed": "accuracy, untransformed",
        "class": f"hardest-hit class, {gain.name}",
        "confidence": "mean confidence",
    }.get(gain.kind, gain.name or gain.kind)
