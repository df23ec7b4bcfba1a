"""What a repair gains and what it costs, each with a paired 95 % interval, as rows and in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from invwidgets.repairs.evaluation import Answers, Evaluation
from invwidgets.repairs.sweeps import border_of
from invwidgets.scores.table import ScoreTable
from invwidgets.validation import Array
from invwidgets.wording import points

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
        kind: Kind, name: str, border: str, old: ScoreTable, new: ScoreTable, tests: int = 1
    ) -> Gain:
        gain = new.gain_over(old, _TAIL / tests)
        scores = float(old.at_worst_value.mean()), float(new.at_worst_value.mean())
        return Gain(kind, name, border, *scores, float(gain.low()), float(gain.high), len(old))

    roles = [each.role for each in test.conditions]
    repaired = (side.tables[1 : 1 + roles.count("repaired")] for side in (before, after))
    old, new = (min(tables, key=lambda table: table.at_worst_value.mean()) for tables in repaired)
    rows = [paired("worst", "", "", old, new)]
    for each, old, new in zip(test.conditions, before.tables, after.tables, strict=True):
        name, border = each.sweep.name, border_of(each.sweep)
        if each.role == "untransformed":
            name = border = ""
        # The other transforms are searched for a loss, so their intervals hold for all together.
        tests = roles.count("elsewhere") if each.role == "elsewhere" else 1
        rows.append(paired(each.role, name, border, old, new, tests))

    old, new, sizes = before.tables[0], after.tables[0], np.bincount(test.truth)
    changes = np.bincount(test.truth, new.reference - old.reference) / np.maximum(sizes, 1)
    code = int(np.where(sizes > 0, changes, np.inf).argmin())
    members, classes = test.truth == code, int((sizes > 0).sum())
    rows.append(
        paired("class", class_names[code], "", old.part(members), new.part(members), classes)
    )
    rows += _calibration(test.groups, before, after)
    return tuple(sorted(rows, key=lambda row: get_args(Kind).index(row.kind)))


def _calibration(groups: Array, before: Answers, after: Answers) -> Iterator[Gain]:
    """The mean confidence, and its gap to the accuracy in ten bins. Groups are resampled whole."""
    units = np.unique(groups, return_inverse=True)[1]
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLES, units.max() + 1))[:, units]
    weights = np.vstack([np.ones(len(units)), weights])
    weights /= weights.sum(1, keepdims=True)

    def error(side: Answers) -> Array:
        bins = np.minimum(side.confidence * _BINS, _BINS - 1).astype(int)
        gaps = np.eye(_BINS)[bins] * (side.confidence - side.tables[0].reference)[:, None]
        return np.abs(weights @ gaps).sum(1)

    figures: dict[Kind, tuple[Array, Array]] = {
        "confidence": (weights @ before.confidence, weights @ after.confidence),
        "calibration error": (error(before), error(after)),
    }
    for kind, (old, new) in figures.items():
        low, high = np.quantile((new - old)[1:], [_TAIL, 1 - _TAIL]).tolist()
        yield Gain(kind, "", "", float(old[0]), float(new[0]), low, high, len(units))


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
