"""Chooses the values of λ."""

import numpy as np

from invwidgets.checks import Array
from invwidgets.sparse.moments import Moments
from invwidgets.sparse.solve import solve

MAX_FEATURES_PER_CLASS = 128

# The end of the path lies between these fractions of λ_max. The upper one keeps a path over a
# handful of features from ending where it begins.
_EARLIEST, _LATEST = 0.9, 1e-3
_COARSE_STEPS, _BISECTIONS = 31, 7


def lambda_grid(moments: Moments, l1_ratio: float, lambdas: int | Array) -> Array:
    """The given values, or that many, evenly spaced in log λ from just below λ_max.

    The path ends where a class uses, on average, a quarter of the varying features or 128,
    whichever is fewer.
    """
    if not isinstance(lambdas, int):
        return lambdas
    largest = float(moments.cross.abs().max()) / l1_ratio
    if largest == 0:  # Every layer is empty at every λ, so any grid will do.
        return np.geomspace(1, _LATEST, lambdas + 1)[1:]
    return np.geomspace(largest, _end(moments, l1_ratio, largest), lambdas + 1)[1:]


def _end(moments: Moments, l1_ratio: float, largest: float) -> float:
    budget = max(1, min(moments.varying / 4, MAX_FEATURES_PER_CLASS)) * len(moments.cross)
    weights = None

    def fits(value: float) -> bool:
        nonlocal weights
        weights = solve(moments, np.array([value]), l1_ratio, start=weights)[0][:, 0]
        return int(np.count_nonzero(weights)) <= budget

    within = largest * _EARLIEST
    for beyond in np.geomspace(within, largest * _LATEST, _COARSE_STEPS).tolist():
        if not fits(beyond):
            break
        within = beyond
    for _ in range(_BISECTIONS if within > beyond else 0):
        middle = within * (beyond / within) ** 0.5
        within, beyond = (middle, beyond) if fits(middle) else (within, middle)
    return within
