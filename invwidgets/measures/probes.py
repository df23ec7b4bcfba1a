"""Logistic probes: dense linear layers that behave as a trained head does."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.checks import Array

_TOLERANCE, _MOST_STEPS, _PIECE = 1e-7, 500, 512
_GOLDEN = (5**0.5 - 1) / 2


def spread_over(rows: Array, steps: int, views: int) -> tuple[Array, Array]:
    """Each of `rows`, `views` times, and for each a step, so that all cover the sweep evenly."""
    turns = np.arange(len(rows)) * _GOLDEN + np.arange(views)[:, None] / views
    return np.tile(rows, views), (turns.ravel() % 1 * steps).astype(int)


def fit_probe(features: Tensor, codes: Tensor, classes: int, penalty: float) -> Tensor:
    """The W (d, classes) that minimizes the mean cross-entropy of ZW, plus penalty · ‖W‖² / 2."""
    count, width = features.shape
    if width > count:  # The answer lies in the span of the rows.
        basis, triangle = torch.linalg.qr(features.T)
        return basis @ fit_probe(triangle.T, codes, classes, penalty)
    # The curvature is at most half the Gram matrix, so where that is white, a step of 1 is safe.
    bound = features.T @ features / (2 * count)
    bound.diagonal().add_(penalty + 1e-13 * float(bound.trace()))
    whiten = torch.linalg.inv(torch.linalg.cholesky(bound))
    del bound
    white = torch.cat([(whiten @ piece.T).float() for piece in features.split(_PIECE)], 1)
    shrink = (whiten @ whiten.T).float().mul_(penalty)
    targets = functional.one_hot(codes, classes).T.float()
    weights = ahead = white.new_zeros(classes, width)
    run = 0
    for _ in range(_MOST_STEPS):
        errors = (ahead @ white).softmax(0).sub_(targets)
        gradient = torch.addmm(ahead @ shrink, errors, white.T, alpha=1 / count)
        step = ahead - gradient - weights
        weights = weights + step
        if gradient.square().sum() < _TOLERANCE:
            break
        # Nesterov's momentum, which starts anew whenever it carries uphill.
        run = 0 if (gradient * step).sum() > 0 else run + 1
        ahead = weights.add(step, alpha=run / (run + 3))
    return whiten.T @ weights.T.double()
