"""The CPU solver: an active-set method on the Gram matrix, compiled by numba.

For each class and λ it minimizes ½ wᵀGw − cᵀw + l1·‖w‖₁ + ½ l2·‖w‖². Coordinate descent over the
features that could matter guesses the support and its signs. Given those, the problem is a linear
system, whose solution is exact. The optimality conditions, checked on all features, end the loop.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from invwidgets.validation import Array

MAX_ROUNDS = 200

_DESCENT_PASSES = 6


def kernel(function: Callable[..., Any], reorders: bool = True) -> Any:
    """`function`, compiled at its first call. The machine code is kept on disk where it can be."""
    # Reordering sums lets the loops vectorize; NaN and infinity keep their meaning.
    fastmath = {"reassoc", "contract"} if reorders else False
    options = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's can be written.
        return njit(function, **options)


@kernel
def solve(
    gram: Array,
    cross: Array,
    l1: Array,
    l2: Array,
    tolerance: Array,
    start: Array,
    rounds: int,
) -> tuple[Array, Array]:
    """Weights (classes, k, d) and whether each converged (classes, k), from `start` (classes, d).

    `l1` and `l2` have shape (k,). `tolerance` (d,) bounds each optimality condition's violation.
    """
    classes, width = cross.shape
    weights = np.zeros((classes, len(l1), width))
    converged = np.zeros((classes, len(l1)), np.bool_)
    slope = np.empty(width)
    working = np.empty(width, np.int64)
    for label in range(classes):
        w = start[label].copy()
        _negative_gradient(gram, cross[label], w, slope)
        for row in range(len(l1)):
            for attempt in range(rounds + 1):
                size, optimal = _working_set(w, slope, l1[row], l2[row], tolerance, working)
                if optimal or attempt == rounds:
                    converged[label, row] = optimal
                    break
                _improve(gram, w, slope, working[:size], l1[row], l2[row])
                _negative_gradient(gram, cross[label], w, slope)
            for j in range(width):
                weights[label, row, j] = w[j]
    return weights, converged


@kernel
def _negative_gradient(gram: Array, cross: Array, w: Array, slope: Array) -> None:
    """slope = c − Gw, from scratch, so that rounding errors do not pile up."""
    for j in range(len(w)):
        slope[j] = cross[j]
    for j in range(len(w)):
        if w[j] != 0:
            _subtract(slope, w[j], gram[j])


@kernel
def _working_set(
    w: Array, slope: Array, l1: float, l2: float, tolerance: Array, working: Array
) -> tuple[int, bool]:
    """Put the used and the violating features into `working`; their count, and if none violates."""
    violations = 0
    for j in range(len(w)):  # Without branches, so that it is vectorized.
        pull = l1 if w[j] > 0 else -l1 if w[j] < 0 else min(l1, max(-l1, slope[j]))
        violated = not abs(slope[j] - l2 * w[j] - pull) <= tolerance[j]
        violations += violated
        working[j] = violated | (w[j] != 0)
    size = 0
    for j in range(len(w) if violations else 0):
        wanted, working[size] = working[j], j
        size += wanted
    return size, violations == 0


@kernel
def _improve(gram: Array, w: Array, slope: Array, working: Array, l1: float, l2: float) -> None:
    """Lower the objective, changing only the weights of the working set."""
    size = len(working)
    buffer = np.empty((size + 3, size))
    hessian, x, residual, inverse = buffer[:size], buffer[size], buffer[size + 1], buffer[size + 2]
    for a in range(size):
        source = gram[working[a]]
        for b in range(size):
            hessian[a, b] = source[working[b]]
        hessian[a, a] += l2
        x[a], inverse[a] = w[working[a]], 1 / hessian[a, a]
        residual[a] = slope[working[a]] - l2 * x[a]
    for _ in range(_DESCENT_PASSES):
        settled = True
        for a in range(size):
            pull = residual[a] + hessian[a, a] * x[a]
            new = (pull - min(l1, max(-l1, pull))) * inverse[a]
            if new != x[a]:
                _subtract(residual, new - x[a], hessian[a])
                settled &= new * x[a] > 0
                x[a] = new
        if settled:
            break
    _finish(hessian, x, residual, l1)
    for a in range(size):
        w[working[a]] = x[a]


@kernel
def _finish(hessian: Array, x: Array, residual: Array, l1: float) -> None:
    """Move `x` to the optimum for its signs, dropping each weight that reaches zero on the way."""
    support = np.flatnonzero(x)
    size = len(support)
    factor = _cholesky(hessian, support)
    error, step = np.empty(size), np.empty(size)
    for a in range(size):
        error[a] = residual[support[a]] - np.sign(x[support[a]]) * l1
    while size:
        _substitute(factor, error, step, size)
        length, blocking = 1.0, -1
        for a in range(size):
            value = x[support[a]]
            if value * step[a] < 0 and -value / step[a] < length:
                length, blocking = -value / step[a], a
        for a in range(size):
            x[support[a]] += length * step[a]
            error[a] *= 1 - length
        if blocking < 0:
            return
        x[support[blocking]] = 0.0
        _drop(factor, blocking, size)
        size -= 1
        for a in range(blocking, size):
            support[a], error[a] = support[a + 1], error[a + 1]


@kernel
def _cholesky(hessian: Array, support: Array) -> Array:
    """The lower factor of `hessian` on `support`.

    With l1_ratio=1, copies of a feature make it singular. A floor on the pivots turns that into a
    long step along the flat direction, which ends where one of the copies reaches zero.
    """
    size = len(support)
    factor = np.zeros((size + 3, size))
    # Four rows at a time, because short dot products wait on their own sums; spare rows stay zero.
    for a in range(0, size, 4):
        for row in range(a, min(a + 4, size)):
            for b in range(row + 1):
                factor[row, b] = hessian[support[row], support[b]]
        for b in range(min(a + 4, size)):
            s0 = s1 = s2 = s3 = 0.0
            for c in range(b):
                known = factor[b, c]
                s0 += factor[a, c] * known
                s1 += factor[a + 1, c] * known
                s2 += factor[a + 2, c] * known
                s3 += factor[a + 3, c] * known
            sums = (s0, s1, s2, s3)
            if b >= a:
                factor[b, b] = np.sqrt(max(factor[b, b] - sums[b - a], 1e-12 * factor[b, b]))
            inverse = 1 / factor[b, b]
            for row in range(max(a, b + 1), a + 4):
                factor[row, b] = (factor[row, b] - sums[row - a]) * inverse
    return factor


@kernel
def _substitute(factor: Array, right: Array, out: Array, size: int) -> None:
    """Solve factor · factorᵀ · out = right."""
    for a in range(size):
        out[a] = (right[a] - _dot(factor[a], out, a)) / factor[a, a]
    for a in range(size - 1, -1, -1):
        out[a] /= factor[a, a]
        _subtract(out[:a], out[a], factor[a])


@kernel
def _drop(factor: Array, removed: int, size: int) -> None:
    """Remove one variable from a Cholesky factor: rows move up, and rotations retriangulate."""
    cos, sin = np.empty(size), np.empty(size)
    for a in range(removed, size - 1):
        row = factor[a]
        for b in range(a + 2):
            row[b] = factor[a + 1, b]
        for b in range(removed, a):
            row[b], row[b + 1] = (
                cos[b] * row[b] + sin[b] * row[b + 1],
                cos[b] * row[b + 1] - sin[b] * row[b],
            )
        norm = np.hypot(row[a], row[a + 1])
        cos[a], sin[a] = row[a] / norm, row[a + 1] / norm
        row[a] = norm


@kernel
def _dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for index in range(count):
        total += left[index] * right[index]
    return total


@kernel
def _subtract(target: Array, times: float, vector: Array) -> None:
    for index in range(len(target)):
        target[index] -= times * vector[index]
