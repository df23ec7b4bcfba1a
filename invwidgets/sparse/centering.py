"""Centers rows in float64, and sums them by class on the way.

On the CPU a compiled loop does it in one sweep, without the temporary arrays that torch would fill.
"""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from invwidgets.checks import Array


def is_compiled(features: Tensor) -> bool:
    """Whether the compiled loop does the work, as against torch."""
    return features.is_cpu


def center(
    features: Tensor, rows: Array, codes: Array, middle: Tensor, factor: Tensor, sums: Tensor
) -> Tensor:
    """(features[rows] − middle) · factor. Each row is also added to `sums` at its code."""
    if not is_compiled(features):
        tile = (features[rows] - middle).mul_(factor)
        # A product, because atomic additions on a GPU come in a different order each time.
        sums.addmm_(torch.from_numpy(np.arange(len(sums))[:, None] == codes).to(tile), tile)
        return tile
    tile = middle.new_empty(len(rows), len(middle))
    _center(rows, codes, *(each.numpy() for each in (features, middle, factor, sums, tile)))
    return tile


@njit(cache=True, nogil=True)
def _center(
    rows: Array,
    codes: Array,
    features: Array,
    middle: Array,
    factor: Array,
    sums: Array,
    out: Array,
) -> None:
    for place in range(len(rows)):
        row, target, total = features[rows[place]], out[place], sums[codes[place]]
        for j in range(len(middle)):
            target[j] = (row[j] - middle[j]) * factor[j]
        for j in range(len(middle)):
            total[j] += target[j]
