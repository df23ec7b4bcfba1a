"""Fits a path of sparse layers: chooses its values of λ, and hands them to the right solver."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse

from invwidgets.data.labels import check_two_classes, encode_labels
from invwidgets.options import check_l1_ratio, check_lambdas
from invwidgets.runtime.devices import (
    map_on_cores,
    within_cores,
)
from invwidgets.runtime.placement import Placement, with_room_for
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

# The estimates behind `fits_on_gpu`. The first is measured. The others count the batched solver's
# operations, and take the float64 rate of a modest card, since most cards are slow at that.
_CPU_SECONDS_PER_WEIGHT = 5e-8
_USUAL_ROUNDS, _USUAL_ACTIVE_SET = 4, 256
_GPU_START_SECONDS, _GPU_OPERATIONS = 0.03, 2.5e11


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

    >>> features, labels = np.random.default_rng(0).normal(size=(90, 8)), np.arange(90) % 3
    >>> iw.sparse_path(features, labels, lambdas=5).weights.shape
    (5, 3, 8)

    Args:
        features: Z, of shape (n, d). They are used as given, without scaling.
        labels: (n,) whole numbers or strings.
        l1_ratio: α, above 0 and at most 1.
        lambdas: How many values of λ to choose, or the values.
        device: "auto", "cpu" or "cuda".
    """
    l1_ratio, lambdas = check_l1_ratio(l1_ratio), check_lambdas(lambdas)
    placement = Placement(device)
    array = numeric("features", features)
    if array.ndim != 2:
        raise ValueError(f"features must have shape (n, d), not {array.shape}. Reshape them.")
    check_width(array.shape[1])
    encoded = check_two_classes(encode_labels(labels, len(array)))
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    tensor = torch.from_numpy(np.require(array, dtype, ["C", "W", "E"]))
    classes = len(encoded.classes)
    width = array.shape[1]
    with within_cores():
        target = placement.by_size(8 * (2 * array.size + 8 * width**2))
        moments = Moments.of(tensor.to(target), encoded.codes, classes)
        if not moments.mean.isfinite().all():
            finite("features", array)
        grid = lambda_grid(moments, l1_ratio, lambdas)
        on_gpu = fits_on_gpu(target, width, classes * len(grid), placement.demands_cuda)
        path = fit_path(moments if on_gpu else moments.cpu(), grid, l1_ratio)
    if not path.converged.all():
        warnings.warn(NOT_CONVERGED, RuntimeWarning, stacklevel=3)
    return path


def fit_path(moments: Moments, lambdas: Array, l1_ratio: float) -> SparsePath:
    """The exact sparse layer at each of the falling `lambdas` (k,), on the device of `moments`."""
    return fit_paths([moments], lambdas, l1_ratio)[0]


def fit_paths(moments: Sequence[Moments], lambdas: Array, l1_ratio: float) -> list[SparsePath]:
    """`fit_path` for several `moments` of one shape. A GPU fits them all in one batch."""
    if len(moments) > 1 and not is_batched(moments[0]):
        return [fit_path(each, lambdas, l1_ratio) for each in moments]
    (classes, width), penalties = moments[0].cross.shape, _penalties(lambdas, l1_ratio)
    group = max(1, _DENSE_ELEMENTS // (len(moments) * len(lambdas) * width))
    parts: list[list[tuple[Array, Array, Array]]] = [[] for _ in moments]
    converged = np.ones((len(moments), len(lambdas)), bool)
    for labels in (slice(first, first + group) for first in range(0, classes, group)):
        if is_batched(moments[0]):
            weights, solved = _solve_batched(moments, *penalties, labels)
        else:
            weights, solved = _solve_compiled(moments[0], *penalties, labels)
            weights, solved = weights[None], solved[None]
        for part, dense in zip(parts, weights, strict=True):
            part.append(_compressed(dense.reshape(-1, width)))
        converged &= solved.all(1)
    return list(map(partial(_as_path, read_only(lambdas)), moments, parts, converged))


def _as_path(
    lambdas: Array, moments: Moments, parts: list[tuple[Array, Array, Array]], converged: Array
) -> SparsePath:
    mean, share = moments.mean.cpu().numpy(), moments.share.cpu().numpy()
    values, columns, sizes = map(np.concatenate, zip(*parts, strict=True))
    starts = np.cumsum(np.concatenate([[0], sizes]), dtype=np.int32)
    rows = sparse.csr_array((values, columns, starts), (len(sizes), len(mean)))
    bias = share - (rows @ mean).reshape(len(share), -1).T
    return SparsePath(lambdas, np.ascontiguousarray(bias), converged, rows)


def fits_on_gpu(device: torch.device, width: int, problems: int, is_demanded: bool) -> bool:
    """Whether to fit on `device`: if it has room, and is demanded or should beat the cores.

    `problems` is how many sparse layers of one class there are in one batch.
    """
    on_cores = problems * width * _CPU_SECONDS_PER_WEIGHT / torch.get_num_threads()
    active = min(width, _USUAL_ACTIVE_SET)
    if with_room_for(8 * problems * (8 * width + 3 * active**2), device).type != "cuda":
        return False
    operations = _USUAL_ROUNDS * (2 * width**2 + 2 * active**3) * problems
    return is_demanded or _GPU_START_SECONDS + operations / _GPU_OPERATIONS < on_cores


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
    smallest = _smallest_lambda(moments.cpu(), l1_ratio, largest)
    return np.geomspace(largest, smallest, lambdas + 1)[1:]


def _smallest_lambda(moments: Moments, l1_ratio: float, largest: float) -> float:
    """The smallest λ at which the sparse layer keeps to its budget of weights, by bisection.

    Each solve waits for the one before, so this is work for the CPU.
    """
    budget = max(1, min(moments.varying / 4, MAX_FEATURES_PER_CLASS)) * len(moments.cross)
    weights = None

    def fits(value: float) -> bool:
        nonlocal weights
        penalties = _penalties(np.array([value]), l1_ratio)
        weights = _solve_compiled(moments, *penalties, start=weights)[0][:, 0]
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


def _penalties(lambdas: Array, l1_ratio: float) -> tuple[Array, Array]:
    return lambdas * l1_ratio, lambdas * (1 - l1_ratio)


def _solve_batched(
    moments: Sequence[Moments], l1: Array, l2: Array, classes: slice
) -> tuple[Array, Array]:
    """Weights (values, classes, k, d) for some `classes`, and whether each converged."""
    gram = torch.stack([each.gram for each in moments])
    cross = torch.stack([each.cross[classes] for each in moments])
    lasso, ridge = (torch.tensor(each, device=gram.device) for each in (l1, l2))
    tolerance = TOLERANCE * gram.diagonal(dim1=1, dim2=2).sqrt()
    weights, converged = solver_torch.solve(gram, cross, lasso, ridge, tolerance)
    return weights.cpu().numpy(), converged.cpu().numpy()


def _solve_compiled(
    moments: Moments, l1: Array, l2: Array, classes: slice = slice(None), start: Array | None = None
) -> tuple[Array, Array]:
    """Weights (classes, k, d), and whether each converged. `start` (classes, d) is a guess."""
    gram, cross = moments.gram.numpy(), moments.cross[classes].numpy()
    guess = np.zeros(cross.shape) if start is None else np.ascontiguousarray(start)
    tolerance = TOLERANCE * np.sqrt(gram.diagonal())

    def run(part: slice) -> tuple[Array, Array]:
        return solver_cpu.solve(
            gram, cross[part], l1, l2, tolerance, guess[part], solver_cpu.MAX_ROUNDS
        )

    if len(gram) < _THREADED_WIDTH:
        return run(slice(None))
    single_classes = [slice(label, label + 1) for label in range(len(cross))]
    weights, converged = zip(*map_on_cores(run, single_classes), strict=True)
    return np.concatenate(weights), np.concatenate(converged)
