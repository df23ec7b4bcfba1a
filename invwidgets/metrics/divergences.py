"""Divergences between paths of sparse layers. With an empty layer they are undefined: NaN."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invwidgets.sparse.path import SparsePath, class_weights
from invwidgets.validation import Array, read_only


@dataclass(frozen=True, eq=False)
class PathComparison:
    """Squared norms and distances of m paths, for each λ, from which all four divergences follow.

    The first axis holds three ways to measure: the weights, their support, and their response.
    """

    norms: Array  # (3, k, m)
    distances: Array  # (3, k, m, m)

    def whole(self, name: str) -> Array:
        """The divergence between whole paths, (m, m)."""
        return _divergence(name, self.norms.sum(1), self.distances.sum(1))

    def by_row(self, name: str) -> Array:
        """The divergence between the layers at each λ, (k, m, m)."""
        return _divergence(name, self.norms, self.distances)


def compare(paths: Sequence[SparsePath], covariance: Tensor) -> PathComparison:
    """Measure `paths` against each other. `covariance` (d, d) is that of the reference features."""
    (k, classes), m = paths[0].bias.shape, len(paths)
    norms, products = covariance.new_zeros(3, k, m), covariance.new_zeros(3, k, m, m)
    for label in range(classes):
        dense = np.stack([class_weights(path, label) for path in paths], axis=1)
        used = np.flatnonzero(dense.any((0, 1)))
        weights = torch.from_numpy(np.ascontiguousarray(dense[..., used])).to(covariance.device)
        columns = torch.from_numpy(used).to(covariance.device)
        metrics = (None, None, covariance[columns[:, None], columns])
        for way, vectors in enumerate((weights, (weights != 0).double(), weights)):
            # Measured from the first path, equal paths are exactly 0 apart and near ones keep
            # their digits.
            first, offsets = vectors[:, :1], vectors - vectors[:, :1]
            metric = metrics[way]
            first_image = first if metric is None else first @ metric
            images = offsets if metric is None else offsets @ metric
            products[way] += images @ offsets.mT
            norms[way] += ((images + first_image) * vectors).sum(2)
    own = products.diagonal(dim1=2, dim2=3)
    distances = (own[..., None] + own[..., None, :] - (products + products.mT)).clamp_(min=0)
    return PathComparison(norms.cpu().numpy(), distances.cpu().numpy())


def _divergence(name: str, norms: Array, distances: Array) -> Array:
    way = {"cosine": 0, "l2": 0, "jaccard": 1, "response": 2}[name]
    size = np.where(norms[way] > 0, norms[way], np.nan)
    left, right, apart = size[..., None], size[..., None, :], distances[way]
    if name == "cosine":
        lengths = (np.sqrt(left) - np.sqrt(right)) ** 2
        return np.clip((apart - lengths) / (2 * np.sqrt(left * right)), 0, 2)
    if name == "jaccard":
        return 2 * apart / (left + right + apart)
    return np.sqrt(apart / (left + right))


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
