"""Agreement beyond chance on two-way judgements, with 95 % intervals.

An interval comes from a Bayesian bootstrap over the subjects, joined by four imagined ones of half
a weight each. For two raters that is the Jeffreys posterior of their table, which stays wide when
a few answers happen to agree.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from invwidgets.validation import Array

_DRAWS = 2000


class Kappa(NamedTuple):
    """A κ and the ends of its 95 % interval; NaN without subjects, or if all answers are equal."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "undefined"
        return f"{self.value:z.2f} ({self.low:z.2f} to {self.high:z.2f})".replace("-", "−")


def cohen(first: Array, second: Array, subjects: Array | None = None) -> Kappa:
    """Cohen's κ of two boolean (n,) answers. Those with one number in `subjects` go together."""
    subjects = np.arange(len(first)) if subjects is None else subjects
    units = np.unique(subjects, return_inverse=True)[1]
    tables = np.zeros((units.max(initial=-1) + 1, 4))
    np.add.at(tables, (units, 2 * np.asarray(first, int) + np.asarray(second, int)), 1)

    def kappa(cells: Array) -> Array:
        no, only_second, only_first, yes = (cells / cells.sum(-1, keepdims=True)).T
        left, right = yes + only_first, yes + only_second
        return _beyond_chance(no + yes, left * right + (1 - left) * (1 - right))

    return _with_interval(kappa, tables, np.eye(4) * tables.sum() / max(1, len(tables)))


def fleiss(yes: Array, raters: Array) -> Kappa:
    """Fleiss's κ of subjects (m,), each with two or more `raters`, of whom some said `yes`."""
    pairs = (yes * (yes - 1) + (raters - yes) * (raters - yes - 1)) / (raters * (raters - 1))
    rows = np.column_stack([pairs, yes / raters, np.ones(len(yes))])

    def kappa(sums: Array) -> Array:
        agreed, share, _ = (sums / sums[..., 2:]).T
        return _beyond_chance(agreed, share**2 + (1 - share) ** 2)

    mean_raters = raters.mean() if len(raters) else 2
    split = [(mean_raters / 2 - 1) / (mean_raters - 1), 0.5, 1]
    return _with_interval(kappa, rows, np.array([[1, 0, 1], [1, 1, 1], split, split]))


def _beyond_chance(observed: Array, chance: Array) -> Array:
    return (observed - chance) / np.where(chance < 1 - 1e-12, 1 - chance, np.nan)


def _with_interval(kappa: Callable[[Array], Array], rows: Array, imagined: Array) -> Kappa:
    """`kappa` of the summed `rows`, one for each subject, with its bootstrap interval."""
    if len(rows) == 0 or np.isnan(value := float(kappa(rows.sum(0)))):
        return Kappa(np.nan, np.nan, np.nan)
    kinds, counts = np.unique(rows, axis=0, return_counts=True)
    weights = np.random.default_rng(0).dirichlet([*counts, *[0.5] * len(imagined)], _DRAWS)
    low, high = np.nanquantile(kappa(weights @ np.vstack([kinds, imagined])), [0.025, 0.975])
    return Kappa(value, min(value, float(low)), max(value, float(high)))
