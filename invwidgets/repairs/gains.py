"""What a repair gains and what it costs, each with a paired 95 % interval, as rows and in words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from invwidgets.repairs.reporting import Condition
from invwidgets.repairs.sweeps import border_of
from invwidgets.scores.table import ScoreTable
from invwidgets.validation import Array
from invwidgets.wording import counted, points

# In the order of the report.
Kind: TypeAlias = Literal[
    "worst",
    "repaired",
    "other border",
    "old gallery",
    "strangers",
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
    name: str  # of the transform or the class, or where the old gallery is tried; otherwise empty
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


def paired(
    kind: Kind, old: ScoreTable, new: ScoreTable, name: str = "", border: str = "", tests: int = 1
) -> Gain:
    """The row of two models' tables, whose interval holds together with those of other `tests`."""
    gain = new.gain_over(old, _TAIL / tests)
    scores = float(old.at_worst_value.mean()), float(new.at_worst_value.mean())
    return Gain(kind, name, border, *scores, float(gain.low()), float(gain.high), len(old))


def worst_of(tables: Sequence[ScoreTable]) -> ScoreTable:
    """Of one model's tables under several sweeps, the one with its worst value."""
    return min(tables, key=lambda table: table.at_worst_value.mean())


def gains_of(
    conditions: Sequence[Condition],
    before: Sequence[ScoreTable],
    after: Sequence[ScoreTable],
    classes: Mapping[str, Sequence[ScoreTable]],
    others: Iterable[Gain],
) -> tuple[Gain, ...]:
    """All rows of a repair's report. The first is the worst score over all of its sweeps.

    Args:
        before, after: The two models' tables under each of the `conditions`.
        classes: Their untransformed tables for each class.
        others: The rows that only this task has.
    """
    roles = [each.role for each in conditions]
    repaired = slice(1, 1 + roles.count("repaired"))
    rows = [paired("worst", worst_of(before[repaired]), worst_of(after[repaired])), *others]
    for each, old, new in zip(conditions, before, after, strict=True):
        name, border = each.sweep.name, border_of(each.sweep)
        if each.role == "untransformed":
            name = border = ""
        # The other transforms are searched for a loss, so their intervals hold for all together.
        tests = roles.count("elsewhere") if each.role == "elsewhere" else 1
        rows.append(paired(each.role, old, new, name, border, tests))
    if classes:
        name = min(classes, key=lambda at: np.mean(classes[at][1].swept - classes[at][0].swept))
        rows.append(paired("class", classes[name][0], classes[name][1], name, tests=len(classes)))
    return tuple(sorted(rows, key=lambda row: get_args(Kind).index(row.kind)))


def calibration(
    groups: Array, before: ScoreTable, was_sure: Array, after: ScoreTable, is_sure: Array
) -> Iterator[Gain]:
    """The mean confidence, and its gap to the accuracy in ten bins. Groups are resampled whole."""
    units = np.unique(groups, return_inverse=True)[1]
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLES, units.max() + 1))[:, units]
    weights = np.vstack([np.ones(len(units)), weights])
    weights /= weights.sum(1, keepdims=True)

    def error(table: ScoreTable, confidence: Array) -> Array:
        bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
        gaps = np.eye(_BINS)[bins] * (confidence - table.reference)[:, None]
        return np.abs(weights @ gaps).sum(1)

    figures: dict[Kind, tuple[Array, Array]] = {
        "confidence": (weights @ was_sure, weights @ is_sure),
        "calibration error": (error(before, was_sure), error(after, is_sure)),
    }
    for kind, (old, new) in figures.items():
        low, high = np.quantile((new - old)[1:], [_TAIL, 1 - _TAIL]).tolist()
        yield Gain(kind, "", "", float(old[0]), float(new[0]), low, high, len(units))


def gain_sentences(gains: tuple[Gain, ...], score: str) -> Iterator[str]:
    """The gain for each sweep and border, and then the costs."""
    first = {gain.kind: gain for gain in reversed(gains)}
    yield f"At worst that is {first['worst'].in_words} points."
    swept = [gain for gain in gains if gain.kind in ("repaired", "other border")]
    if len(swept) > 1:
        listed = "; ".join(f"{label_of(gain, score)} {gain.in_words}" for gain in swept)
        yield f"By transform: {listed}."
    if old := [gain for gain in gains if gain.kind == "old gallery"]:
        yield (
            "For these figures, a stored gallery must be embedded again. With the old one, the "
            f"change is {old[0].in_words} points at worst, and {old[1].in_words} untransformed."
        )
    if strangers := first.get("strangers"):
        yield f"The share of strangers who are rejected changes by {strangers.in_words} at worst."
    of_class = ""
    if worst := first.get("class"):
        name = f"number {worst.name}" if worst.name.isdigit() else worst.name
        of_class = f", and by {worst.in_words} for {name}, the class that fares worst"
    yield f"Untransformed, {score} changes by {first['untransformed'].in_words} points{of_class}."
    if confidence := first.get("confidence"):
        error = first["calibration error"]
        yield (
            f"The mean confidence goes from {confidence.before:.0%} to {confidence.after:.0%}, and "
            f"the calibration error from {points(error.before)} to {points(error.after)} points."
        )
    if others := [gain for gain in gains if gain.kind == "elsewhere"]:
        others.sort(key=lambda gain: gain.after - gain.before)
        tried = f"{counted(len(others), 'other transform')}, on {others[0].images:,} images"
        if losing := [gain for gain in others if gain.high < 0]:
            listed = "; ".join(f"{gain.name} {gain.in_words}" for gain in losing[:_NAMED])
            yield f"Of {tried}, {len(losing)} clearly got worse: {listed}."
        else:
            least = f"{others[0].name} {others[0].in_words}"
            yield f"Of {tried}, none clearly got worse; the worst is {least}."


def label_of(gain: Gain, score: str) -> str:
    """What a row is about, in a few words. `score` is the name of the task's."""
    if gain.kind in ("repaired", "other border"):
        return f"{gain.name}, {gain.border} borders" if gain.border else gain.name
    return {
        "worst": f"{score} at worst",
        "old gallery": f"with the old gallery, {gain.name}",
        "strangers": "strangers rejected, at worst",
        "untransformed": f"{score}, untransformed",
        "class": f"hardest-hit class, {gain.name}",
        "confidence": "mean confidence",
    }.get(gain.kind, gain.name or gain.kind)
