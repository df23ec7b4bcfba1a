"""Runs the solver that suits the device."""

import numpy as np
import torch

from invwidgets.checks import Array
from invwidgets.sparse import batched, compiled
from invwidgets.sparse.moments import Moments
from invwidgets.sparse.threads import map_on_cores

# How far an optimality condition may be off, in standard deviations of its feature.
TOLERANCE = 1e-11

# Below this width, a solve takes less time than starting threads for it.
_THREADED_WIDTH = 256


def is_batched(moments: Moments) -> bool:
    """Whether the torch solver does the work, as against the compiled one."""
    return moments.gram.is_cuda


def solve(
    moments: Moments,
    lambdas: Array,
    l1_ratio: float,
    classes: slice = slice(None),
    start: Array | None = None,
) -> tuple[Array, Array]:
    """Weights (classes, k, d) and whether each converged (classes, k). `start` is a first guess."""
    gram, cross = moments.gram, moments.cross[classes]
    l1, l2 = lambdas * l1_ratio, lambdas * (1 - l1_ratio)
    tolerance = TOLERANCE * gram.diagonal().sqrt()
    start = np.zeros(cross.shape) if start is None else np.ascontiguousarray(start)
    if not is_batched(moments):
        return _on_cores(gram.numpy(), cross.numpy(), l1, l2, tolerance.numpy(), start)
    lasso, ridge, guess = (torch.tensor(array, device=gram.device) for array in (l1, l2, start))
    weights, converged = batched.solve(
        gram, cross, lasso, ridge, tolerance, guess, batched.MAX_ROUNDS
    )
    return weights.cpu().numpy(), converged.cpu().numpy()


def _on_cores(
    gram: Array, cross: Array, l1: Array, l2: Array, tolerance: Array, start: Array
) -> tuple[Array, Array]:
    def run(part: slice) -> tuple[Array, Array]:
        return compiled.solve(
            gram, cross[part], l1, l2, tolerance, start[part], compiled.MAX_ROUNDS
        )

    if len(gram) < _THREADED_WIDTH:
        return run(slice(None))
    each = [slice(label, label + 1) for label in range(len(cross))]
    weights, converged = zip(*map_on_cores(run, each), strict=True)
    return np.concatenate(weights), np.concatenate(converged)
