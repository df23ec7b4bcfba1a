"""Divergences between paths of sparse layers. They are NaN where a sparse layer is empty.

Associativity is one: do the sparse layers of single values merge into those fitted on all values?
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from invwidgets.metrics.names import MERGES, Divergence
from invwidgets.sparse.path import SparsePath, class_weights, rows_of
from invwidgets.validation import Array, read_only

# The spaces in which paths are compared: their weights, which of those are not zero, and their
# response to the reference features. Result files store the three in this order.
_WEIGHTS, _SUPPORT, _RESPONSE = range(3)


def _relative_distance(left: Array, right: Array, apart: Array) -> Array:
    return np.sqrt(apart / (left + right))


def _cosine(left: Array, right: Array, apart: Array) -> Array:
    lengths = (np.sqrt(left) - np.sqrt(right)) ** 2
    return np.clip((apart - lengths) / (2 * np.sqrt(left * right)), 0, 2)


def _jaccard(left: Array, right: Array, apart: Array) -> Array:
    return 2 * apart / (left + right + apart)


# For each of `names.DIVERGENCES`: its space, and its formula of ‖a‖², ‖b‖² and ‖a − b‖² there.
_FORMULAS: dict[str, tuple[int, Callable[[Array, Array, Array], Array]]] = {
    "response": (_RESPONSE, _relative_distance),
    "cosine": (_WEIGHTS, _cosine),
    "l2": (_WEIGHTS, _relative_distance),
    "jaccard": (_SUPPORT, _jaccard),
}


@dataclass(frozen=True, eq=False)
class PathComparison:
    """Squared norms and distances of m paths at each λ, from which every named divergence follows.

    The first axis holds the three spaces: the weights, their support, and their response.
    """

    norms: Array  # (3, k, m)
    distances: Array  # (3, k, m, m)

    def whole(self, name: str) -> Array:
        """The divergence between whole paths, (m, m)."""
        return _divergence(name, self.norms.sum(1), self.distances.sum(1))

    def by_row(self, name: str) -> Array:
        """The divergence between the sparse layers at each λ, (k, m, m)."""
        return _divergence(name, self.norms, self.distances)


def compare(paths: Sequence[SparsePath], covariance: Tensor) -> PathComparison:
    """Compare m `paths` with each other. `covariance` (d, d) is that of the reference features."""
    (k, classes), m = paths[0].bias.shape, len(paths)
    norms, products = covariance.new_zeros(3, k, m), covariance.new_zeros(3, k, m, m)
    for label in range(classes):
        dense = np.stack([class_weights(path, label) for path in paths], axis=1)
        used = np.flatnonzero(dense.any((0, 1)))
        weights = torch.from_numpy(np.ascontiguousarray(dense[..., used])).to(covariance.device)
        columns = torch.from_numpy(used).to(covariance.device)
        for space, vectors, metric in (
            (_WEIGHTS, weights, None),
            (_SUPPORT, (weights != 0).double(), None),
            (_RESPONSE, weights, covariance[columns[:, None], columns]),
        ):
            # Measured from the first path, equal paths are exactly 0 apart and near ones keep
            # their digits.
            first, offsets = vectors[:, :1], vectors - vectors[:, :1]
            mapped_first = first if metric is None else first @ metric
            mapped_offsets = offsets if metric is None else offsets @ metric
            products[space] += mapped_offsets @ offsets.mT
            norms[space] += ((mapped_offsets + mapped_first) * vectors).sum(2)
    own = products.diagonal(dim1=2, dim2=3)
    distances = (own[..., None] + own[..., None, :] - (products + products.mT)).clamp_(min=0)
    return PathComparison(norms.cpu().numpy(), distances.cpu().numpy())


def _divergence(name: str, norms: Array, distances: Array) -> Array:
    space, formula = _FORMULAS[name]
    size = np.where(norms[space] > 0, norms[space], np.nan)
    return formula(size[..., None], size[..., None, :], distances[space])


def custom_matrix(
    function: Callable[[Array, Array], float], paths: Sequence[SparsePath | None]
) -> Array:
    """`function` on every ordered pair of the paths that exist, (m, m)."""
    weights = {index: read_only(path.weights) for index, path in enumerate(paths) if path}
    matrix = np.full((len(paths), len(paths)), np.nan)
    for i, left in weights.items():
        for j, right in weights.items():
            matrix[i, j] = custom_value(function, left, right)
    return matrix


def custom_value(function: Callable[[Array, Array], float], left: Array, right: Array) -> float:
    """`function` on two paths' weights, which must give one number."""
    value = function(left, right)
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(
            f"A divergence must return one number, but this one returned {type(value).__name__}. "
            "It gets two arrays of shape (k, classes, d); reduce over all three axes."
        ) from None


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
