"""Fits a path of sparse layers: chooses its values of λ, and hands them to the right solver."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy import sparse

from invwidgets.data.labels import check_two_classes, encode_labels
from invwidgets.options import check_l1_ratio, check_lambdas
from invwidgets.runtime.devices import map_on_cores, resolve_device
from invwidgets.sparse import solver_cpu, solver_torch
from invwidgets.sparse.moments import Moments, check_width
from invwidgets.sparse.path import SparsePath
from invwidgets.sparse.solver_cpu import kernel
from invwidgets.validation import Array, finite, known_keywords, numeric, read_only

NOT_CONVERGED = (
    "Some sparse layers did not converge, so their weights are approximate. "
    "Lower l1_ratio, or use larger values of lambdas."
)

# Classes are solved in groups, so that dense weights never take more than this many numbers.
_DENSE_ELEMENTS = 2**22

MAX_FEATURES_PER_CLASS = 128
# The end of the path lies between these fractions of λ_max. The upper one keeps a path over a
# handful of features from ending where it begins.
_EARLIEST, _LATEST = 0.9, 1e-3
_COARSE_STEPS, _BISECTIONS = 31, 7

# How far an optimality condition may be off, in standard deviations of its feature.
TOLERANCE = 1e-11
# Below this width, a solve takes less time than starting threads for it.
_THREADED_WIDTH = 256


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
    `enet_path` does. A sparse layer that did not converge raises a RuntimeWarning.

    Args:
        features: Z, of shape (n, d). They are used as given, without scaling.
        labels: (n,) whole numbers or strings.
        l1_ratio: α, above 0 and at most 1.
        lambdas: How many values of λ to choose, or the values.
        device: "auto", "cpu" or "cuda".
    """
    l1_ratio, lambdas = check_l1_ratio(l1_ratio), check_lambdas(lambdas)
    target = resolve_device(device)
    array = numeric("features", features)
    if array.ndim != 2:
        raise ValueError(f"features must have shape (n, d), not {array.shape}. Reshape them.")
    check_width(array.shape[1])
    encoded = check_two_classes(encode_labels(labels, len(array)))
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    tensor = torch.from_numpy(np.require(array, dtype, ["C", "W", "E"])).to(target)
    moments = Moments.of(tensor, encoded.codes, len(encoded.classes))
    if not moments.mean.isfinite().all():
        finite("features", array)
    path = fit_path(moments, lambda_grid(moments, l1_ratio, lambdas), l1_ratio)
    if not path.converged.all():
        warnings.warn(NOT_CONVERGED, RuntimeWarning, stacklevel=3)
    return path


def fit_path(moments: Moments, lambdas: Array, l1_ratio: float) -> SparsePath:
    """The exact sparse layer at each of the falling `lambdas` (k,)."""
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


def lambda_grid(moments: Moments, l1_ratio: float, lambdas: int | Array) -> Array:
    """The λ (k,) of a path: the given values, or that many, even in log λ from just below λ_max.

    The path ends where a class uses, on average, a quarter of the varying features or 128,
    whichever is fewer.
    """
    if not isinstance(lambdas, int):
        return lambdas
    largest = float(moments.cross.abs().max()) / l1_ratio
    if largest == 0:  # Every sparse layer is empty at every λ, so any grid will do.
        return np.geomspace(1, _LATEST, lambdas + 1)[1:]
    return np.geomspace(largest, _smallest_lambda(moments, l1_ratio, largest), lambdas + 1)[1:]


def _smallest_lambda(moments: Moments, l1_ratio: float, largest: float) -> float:
    """The smallest λ at which the sparse layer keeps to its budget of weights, by bisection."""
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


def is_batched(moments: Moments) -> bool:
    """Whether `solver_torch` solves for these moments; otherwise `solver_cpu` does."""
    return moments.gram.is_cuda


def solve(
    moments: Moments,
    lambdas: Array,
    l1_ratio: float,
    classes: slice = slice(None),
    start: Array | None = None,
) -> tuple[Array, Array]:
    """Dense weights (classes, k, d) for some `classes`, and whether each converged (classes, k).

    `start` (classes, d) is a first guess.
    """
    gram, cross = moments.gram, moments.cross[classes]
    l1, l2 = lambdas * l1_ratio, lambdas * (1 - l1_ratio)
    tolerance = TOLERANCE * gram.diagonal().sqrt()
    start = np.zeros(cross.shape) if start is None else np.ascontiguousarray(start)
    if not is_batched(moments):
        return _solve_on_cores(gram.numpy(), cross.numpy(), l1, l2, tolerance.numpy(), start)
    lasso, ridge, guess = (torch.tensor(array, device=gram.device) for array in (l1, l2, start))
    weights, converged = solver_torch.solve(
        gram, cross, lasso, ridge, tolerance, guess, solver_torch.MAX_ROUNDS
    )
    return weights.cpu().numpy(), converged.cpu().numpy()


def _solve_on_cores(
    gram: Array, cross: Array, l1: Array, l2: Array, tolerance: Array, start: Array
) -> tuple[Array, Array]:
    def run(part: slice) -> tuple[Array, Array]:
        return solver_cpu.solve(
            gram, cross[part], l1, l2, tolerance, start[part], solver_cpu.MAX_ROUNDS
        )

    if len(gram) < _THREADED_WIDTH:
        return run(slice(None))
    single_classes = [slice(label, label + 1) for label in range(len(cross))]
    weights, converged = zip(*map_on_cores(run, single_classes), strict=True)
    return np.concatenate(weights), np.concatenate(converged)
