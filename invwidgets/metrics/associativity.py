"""Associativity: do the sparse layers of single values merge into those fitted on all values?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from invwidgets.metrics.divergences import PathComparison, compare, custom_value
from invwidgets.metrics.names import MERGES, Divergence
from invwidgets.sparse.path import SparsePath, rows_of
from invwidgets.validation import Array


@dataclass(frozen=True, eq=False)
class Associativity:
    """The combined-augmentation path against the merged paths."""

    combined: SparsePath
    merged: dict[str, SparsePath]
    comparison: PathComparison  # of the combined path, then the merged ones

    def score(self, divergence: Divergence, merge: str) -> float:
        """The divergence between the merged and the combined path; 0 is perfect."""
        if callable(divergence):
            return custom_value(divergence, self.merged[merge].weights, self.combined.weights)
        return float(self.comparison.whole(divergence)[0, 1 + MERGES.index(merge)])

    def by_row(self, divergence: str, merge: str) -> Array:
        """The divergence between the merged and the combined sparse layer at each λ, (k,)."""
        return self.comparison.by_row(divergence)[:, 0, 1 + MERGES.index(merge)]


def merged(paths: Sequence[SparsePath]) -> dict[str, SparsePath]:
    """`paths` merged by each weight's greatest value, and by its greatest magnitude; no biases."""
    rows = [rows_of(path) for path in paths]
    highest, lowest = reduce(csr_array.maximum, rows), reduce(csr_array.minimum, rows)
    negative = (highest + lowest) < 0
    strongest = highest - highest.multiply(negative) + lowest.multiply(negative)
    converged = np.all([path.converged for path in paths], axis=0)
    return {
        merge: SparsePath(paths[0].lambdas, 0 * paths[0].bias, converged, csr_array(weights))
        for merge, weights in zip(MERGES, (highest, strongest), strict=True)
    }


def associativity(
    paths: Sequence[SparsePath], combined: SparsePath, covariance: Tensor
) -> Associativity:
    """Compare the merges of `paths` with the `combined` path."""
    merges = merged(paths)
    return Associativity(combined, merges, compare([combined, *merges.values()], covariance))
