"""The verdict's logistic model, as plain numbers. `python -m scripts.cases calibrate` fits it."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from invwidgets.validation import Array

FILE = Path(__file__).parent / "calibration.json"


def on_log_scale(values: Array | float) -> Array:
    """Losses as they enter the calibration. Differences far below 0.02 count for little."""
    return np.log(np.maximum(values, 0) + 0.02)


@dataclass(frozen=True)
class Calibration:
    """The log odds of variant rise with the logarithm of a weighted mean of two probes' losses."""

    method: int  # raise it with any change that moves a verdict
    combined_share: float  # the weight of the probe fitted across the sweep; the other has the rest
    slope: float
    intercept: float
    scaling_offset: float  # added under scaling, where probes lose more than heads do
    band: list[float]  # the probabilities between which the verdict is inconclusive

    def probability(self, combined: float, plain: float, transform: str) -> float:
        """The probability of variant, from the shares of their accuracy that the two probes lose.

        It is NaN if either is. `transform` is the name of a built-in one, or else empty.
        """
        mean_loss = self.combined_share * combined + (1 - self.combined_share) * plain
        odds = self.intercept + self.slope * on_log_scale(mean_loss)
        odds += self.scaling_offset * (transform == "scaling")
        return float(1 + np.tanh(odds / 2)) / 2

    def label(self, probability: float) -> str:
        """The verdict for a `probability`: "invariant", "variant" or "inconclusive"."""
        low, high = self.band
        if probability < low:
            return "invariant"
        return "variant" if probability > high else "inconclusive"


@cache
def shipped() -> Calibration:
    """The calibration that comes with the package."""
    return Calibration(**json.loads(FILE.read_text("utf-8")))
