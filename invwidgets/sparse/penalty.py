"""Checks the elastic net's settings."""

import numpy as np

from invwidgets.checks import Array, finite, real, whole


def check_l1_ratio(l1_ratio: object) -> float:
    """α, which must lie in (0, 1]."""
    ratio = real("l1_ratio", l1_ratio)
    if not 0 < ratio <= 1:
        raise ValueError(
            f"l1_ratio must be above 0 and at most 1, but it is {ratio:g}. At 0 no layer is "
            "sparse, and the path has no start. Try 0.1."
        )
    return ratio


def check_lambdas(lambdas: object) -> int | Array:
    """A count, or a private copy of the values in falling order."""
    if np.isscalar(lambdas) or lambdas is None:
        return whole("lambdas, unless it is a list of values,", lambdas, 1)
    values = finite("lambdas", lambdas)
    if values.ndim != 1 or len(values) == 0 or values.min() <= 0:
        raise ValueError("lambdas must be a count, or a flat list of values above 0.")
    return np.sort(values.astype(np.float64))[::-1].copy()
