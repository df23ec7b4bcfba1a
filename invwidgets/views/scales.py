"""Color scales, ticks and their numbers.

The colors are fixed by default, or else a good model and a bad one would look alike. They suit the
reference models. For others they give way, in round steps, as far as it takes to show all values.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from invwidgets.validation import Array

# The fixed scales, ones that are fitted to the values, or fixed ones for small changes.
ColorScale: TypeAlias = bool | Literal["fine"]
COLOR_SCALES: dict[ColorScale, str] = {True: "fixed", "fine": "fine", False: "fit to the values"}
# A fine scale spans this share of the fixed one.
FINE_SHARE = 0.4


@dataclass(frozen=True)
class Scale:
    """Maps numbers to a matplotlib color map. On all sequential ones, dark means invariant."""

    colors: str
    low: float
    high: float

    def fitted(self, arrays: Iterable[Array]) -> "Scale":
        """The same colors, stretched over the values in `arrays`."""
        values = np.concatenate([array[np.isfinite(array)] for array in arrays])
        if len(values) == 0:
            return self
        low, high = float(values.min()), float(values.max())
        if self.low < 0:
            high = max(high, -low)
            low = -high
        return replace(self, low=low, high=high) if high - low > 1e-9 * abs(high) else self

    def covering(self, arrays: Iterable[Array]) -> "Scale":
        """This scale, widened to hold the values in `arrays`. One of accuracy ends at the best."""
        values = np.concatenate([array[np.isfinite(array)] for array in arrays])
        if len(values) == 0:
            return self
        low, high = float(np.floor(10 * values.min())) / 10, float(np.ceil(10 * values.max())) / 10
        if not self.colors.endswith("_r"):
            return replace(self, high=max(self.high, high))
        low = max(0, min(self.low, low))
        return replace(self, low=low, high=min(self.high, max(high, round(low + 0.1, 9))))

    def fine(self) -> "Scale":
        """The same colors over the part that is nearest to invariance. Weights keep their scale."""
        if self.low < 0:
            return self
        span = FINE_SHARE * (self.high - self.low)
        if not self.colors.endswith("_r"):
            return replace(self, high=round(span, 9))
        return replace(self, low=round(self.high - span, 9))


CKA = Scale("viridis_r", 0.75, 1)
DEPTH = Scale("viridis_r", 0.5, 1)
BETWEEN_MODELS = Scale("viridis_r", 0, 1)
TRANSFER = Scale("cividis_r", 0.4, 1)
# Drawn by signed square root, so that the small weights of wide layers stay visible.
WEIGHTS = Scale("RdBu_r", -0.16, 0.16)
POINTS = "plasma"

_DIVERGENCE = Scale("magma", 0, 1)
_HIGHEST = {"response": 0.5, "cosine": 0.8, "l2": 1.0, "jaccard": 1.0}


def divergence_scale(divergence: object, matrices: Iterable[Array]) -> Scale:
    """The fixed scale of a named divergence. A function's range is known only from `matrices`."""
    if isinstance(divergence, str):
        return replace(_DIVERGENCE, high=_HIGHEST[divergence])
    return _DIVERGENCE.fitted(matrices)


def weight_scale(weights: Iterable[Array]) -> Scale:
    """The fixed scale, halved or doubled as often as it takes to show layers of these `weights`."""
    sizes = np.abs(np.concatenate(list(weights)))
    strong = float(sizes.max()) if len(sizes) else WEIGHTS.high
    doublings = np.round(np.log2(strong / WEIGHTS.high))
    high = WEIGHTS.high * 2.0 ** (doublings if abs(doublings) > 1 else 0)
    return replace(WEIGHTS, low=-float(high), high=float(high))


def similarity_scale(measure: str) -> Scale:
    """For a layer against itself. The other measures count weak directions more, and run lower."""
    return CKA if measure == "cka" else DEPTH


def loss_scale(losses: Array) -> Scale:
    """For points that are lost. It reaches at least to 10, so that small losses stay dark."""
    return replace(_DIVERGENCE, high=round_range(0, np.nanmax(losses, initial=10))[1])


def round_range(low: float, high: float) -> tuple[float, float]:
    """The narrowest range around `low` and `high` that four round steps make, with 0 among them."""
    power = 10 ** np.floor(np.log10((high - low) / 4))
    for step in power * np.array([1, 2, 2.5, 5, 10, 20]):
        if (start := np.floor(low / step) * step) + 4 * step >= high:
            break
    return float(start), float(start + 4 * step)


def round_ticks(low: float, high: float) -> list[float]:
    """From two to six round numbers between `low` and `high`, in even steps."""
    power = 10 ** np.floor(np.log10((high - low) / 5))
    step = next(step for step in power * np.array([1, 2, 5, 10, 20]) if 5.5 * step >= high - low)
    return (step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)).tolist()


def tick_indices(count: int) -> list[int]:
    """Where to label an axis of `count` steps: evenly, and at both ends."""
    intervals = next((n for n in (6, 4, 5, 3, 2) if (count - 1) % n == 0), min(4, count - 1))
    return sorted(set(np.linspace(0, count - 1, intervals + 1).round().astype(int).tolist()))


def fixed(value: float | None, digits: int) -> str:
    """`value` with `digits` decimals, unless those would hide its size; or "undefined"."""
    if value is None or not np.isfinite(value):
        return "undefined"
    extreme = abs(value) >= 1e4 or 1e-9 < abs(value) < 5e-4
    return (f"{value:.3g}" if extreme else f"{value:z.{digits}f}").replace("-", "−")
