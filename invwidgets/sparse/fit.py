"""Fits elastic-net paths."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy import sparse

from invwidgets.checks import Array, finite, known_keywords, numeric, read_only
from invwidgets.data.labels import encode_labels
from invwidgets.models.devices import resolve_device
from invwidgets.sparse.compiled import kernel
from invwidgets.sparse.grid import lambda_grid
from invwidgets.sparse.moments import Moments, check_width
from invwidgets.sparse.path import SparsePath
from invwidgets.sparse.penalty import check_l1_ratio, check_lambdas
from invwidgets.sparse.solve import solve

NOT_CONVERGED = (
    "Some sparse layers did not converge, so their weights are approximate. "
    "Lower l1_ratio, or use larger values of lambdas."
)

# Classes are solved in groups, so that dense weights never take more than this many numbers.
_DENSE_ELEMENTS = 2**22


def fit_path(moments: Moments, lambdas: Array, l1_ratio: float) -> SparsePath:
    """The exact layer at each of the falling `lambdas`."""
    mean, share = moments.mean.cpu().numpy(), moments.share.cpu().numpy()
    group = max(1, _DENSE_ELEMENTS // (len(lambdas) * len(mean)))
    parts, converged = [], np.ones(len(lambdas), bool)
    for first in range(0, len(share), group):
        weights, solved = solve(moments, lambdas, l1_ratio, slice(first, first + group))
        parts.append(_compressed(weights.reshape(-1, len(mean))))
        converged &= solved.all(0)
    values, columns, sizes = map(np.concatenate, zip(*parts, strict=True))
    starts = np.cumsum(np.concatenate([[0], sizes]), dtype=np.int32)
    rows = sparse.csr_array((values, columns, starts), (len(sizes), len(mean)))
    bias = share - (rows @ mean).reshape(len(share), -1).T
    return SparsePath(read_only(lambdas), np.ascontiguousarray(bias), converged, rows)


@kernel
def _compressed(dense: Array) -> tuple[Array, Array, Array]:
    """The values that are not zero, their columns, and how many each row has."""
    values, columns = np.empty(dense.size), np.empty(dense.size, np.int32)
    sizes, total = np.zeros(len(dense), np.int32), 0
    for row in range(len(dense)):
        before = total
        for column in range(dense.shape[1]):
            values[total], columns[total] = dense[row, column], column
            total += dense[row, column] != 0
        sizes[row] = total - before
    return values[:total].copy(), columns[:total].copy(), sizes


@known_keywords
def sparse_path(
    features: Any,
    labels: Any,
    *,
    l1_ratio: float = 0.1,
    lambdas: Any = 20,
    device: str | torch.device = "auto",
) -> SparsePath:
    """Fit sparse linear layers to one-hot labels, one for each λ.

    Each minimizes ‖Y − ZWᵀ − b‖² / 2n + λ (α‖W‖₁ + (1 − α)‖W‖² / 2), as scikit-learn's
    `enet_path` does. A layer that did not converge raises a RuntimeWarning.

    Args:
        features: Z, of shape (n, d). They are used as given, without scaling.
        labels: (n,) whole numbers or strings.
        l1_ratio: α, above 0 and at most 1.
        lambdas: How many values of λ to choose, or the values.
        device: "auto", "cpu" or "cuda".
    """
    l1_ratio, lambdas = check_l1_ratio(l1_ratio), check_lambdas(lambdas)
    where = resolve_device(device)
    array = numeric("features", features)
    if array.ndim != 2:
        raise ValueError(f"features must have shape (n, d), not {array.shape}. Reshape them.")
    check_width(array.shape[1])
    encoded = encode_labels(labels, len(array))
    kind = np.float32 if array.dtype == np.float32 else np.float64
    tensor = torch.from_numpy(np.require(array, kind, ["C", "W", "E"])).to(where)
    moments = Moments.of(tensor, encoded.codes, len(encoded.classes))
    if not moments.mean.isfinite().all():
        finite("features", array)
    path = fit_path(moments, lambda_grid(moments, l1_ratio, lambdas), l1_ratio)
    if not path.converged.all():
        warnings.warn(NOT_CONVERGED, RuntimeWarning, stacklevel=3)
    return path
