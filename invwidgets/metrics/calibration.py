"""The verdict's logistic model, as plain numbers. `python -m scripts.repository` fits it."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from invwidgets.notes import NoteKind
from invwidgets.validation import Array

FILE = Path(__file__).parent / "calibration.json"
SIGNALS = ("combined probe", "probe", "transfer", "layers", "associativity", "cka")
OTHER = "other"  # stands for every transform that has no numbers of its own


def on_log_scale(values: Array | float) -> Array:
    """Signals as they enter the calibration. Differences far below 0.02 count for little."""
    return np.log(np.maximum(values, 0) + 0.02)


@dataclass(frozen=True)
class Calibration:
    """The log odds of variant are the transform's intercept, plus the weighted signals."""

    weights: dict[str, float]
    intercepts: dict[str, float]
    band: list[float]  # the probabilities between which the verdict is inconclusive
    # For each transform and signal: where that signal alone gives the ends of the band.
    thresholds: dict[str, dict[str, list[float]]]

    def probability(self, signals: dict[str, float], transform: str) -> float:
        """The probability that the model is variant; NaN if a signal that has weight is NaN."""
        terms = [w * on_log_scale(signals[name]) for name, w in self.weights.items() if w]
        odds = self.intercepts.get(transform, self.intercepts[OTHER]) + sum(terms)
        return float(1 + np.tanh(odds / 2)) / 2

    def label(self, probability: float) -> str:
        """The verdict for a `probability`: "invariant", "variant" or "inconclusive"."""
        low, high = self.band
        if probability < low:
            return "invariant"
        return "variant" if probability > high else "inconclusive"

    def state(self, name: str, value: float, transform: str) -> NoteKind:
        """What the signal `name` says by itself at `value`: "steady", "unclear" or "changed"."""
        steady, changed = self.thresholds.get(transform, self.thresholds[OTHER])[name]
        return "steady" if value <= steady else "changed" if value > changed else "unclear"


@cache
def shipped() -> Calibration:
    """The calibration that comes with the package, which was fitted on the zoo."""
    return Calibration(**json.loads(FILE.read_text("utf-8")))
