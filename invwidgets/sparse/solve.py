"""Runs the solver that suits the device."""

import numpy as np
import torch

from invwidgets.checks import Array
from invwidgets.sparse import batched, compiled
from invwidgets.sparse.moments import Moments

# How far an optimality condition may be off, in standard deviations of its feature.
TOLERANCE = 1e-11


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
        return compiled.solve(
            gram.numpy(), cross.numpy(), l1, l2, tolerance.numpy(), start, compiled.MAX_ROUNDS
        )
    lasso, ridge, guess = (torch.tensor(array, device=gram.device) for array in (l1, l2, start))
    weights, converged = batched.solve(
        gram, cross, lasso, ridge, tolerance, guess, batched.MAX_ROUNDS
    )
    return weights.cpu().numpy(), converged.cpu().numpy()
