"""Logistic probes: dense linear layers that behave as a trained head does."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.analysis.findings import AnalysisInfo
from invwidgets.data.sampling import Sample
from invwidgets.runtime.progress import CancelCheck
from invwidgets.validation import Array

_TOLERANCE, _MOST_STEPS, _ROWS_AT_ONCE = 1e-7, 500, 512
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
    white = torch.cat([(whiten @ piece.T).float() for piece in features.split(_ROWS_AT_ONCE)], 1)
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


MOST_IMAGES = 3000
# Both hold for features whose variances add up to 1. A probe has its bias through a constant
# feature, so the penalty keeps that small, as in a trained head. Then it hardly cares when all
# features grow alike.
_PENALTY, _CONSTANT = 1e-3, 0.05
_PIECE = 256


def probe_accuracies(
    read: Callable[[int, Array], Tensor],
    info: AnalysisInfo,
    sample: Sample,
    check_cancelled: CancelCheck,
) -> Array:
    """Of the probe fitted across the sweep, and the one fitted on the reference; (2, slots).

    `read(slot, rows)` gives features.
    """
    rows, classes = np.arange(min(len(sample), MOST_IMAGES)), len(info.class_names)
    second, right = sample.second_half[rows], np.zeros((2, info.slots))
    plain = read(info.reference, rows)
    extent = (plain.amax(0).double() - plain.amin(0)).max()
    if second.all() or not second.any() or not extent > 0:
        return right + np.nan
    columns = (part.double().div(extent).var(0, correction=0) for part in plain.split(_PIECE, 1))
    spread = extent * torch.cat(list(columns)).sum().sqrt()
    codes = torch.from_numpy(sample.codes[rows]).to(plain.device)

    def fit(features: Tensor, images: Array) -> Tensor:
        check_cancelled()
        scaled = functional.pad(features, (0, 1)).double().div_(spread)
        scaled[:, -1] = _CONSTANT
        return fit_probe(scaled, codes[images], classes, _PENALTY)

    combined, untransformed = [], []
    for half in (rows[second], rows[~second]):
        images, slots = spread_over(half, len(info.values), 2)
        parts = {slot: np.sort(images[slots == slot]) for slot in np.unique(slots).tolist()}
        mixed = torch.cat([read(slot, part) for slot, part in parts.items()])
        combined.append(fit(mixed, np.concatenate(list(parts.values()))))
        untransformed.append(fit(plain[half], half))
    weights = torch.cat([*combined, *untransformed], 1)
    for slot in range(info.slots):
        check_cancelled()
        pieces = (piece.double() @ weights[:-1] for piece in read(slot, rows).split(_PIECE))
        scores = torch.cat(list(pieces)) / spread + _CONSTANT * weights[-1]
        hits = scores.view(len(rows), 2, 2, classes).argmax(3) == codes[:, None, None]
        right[:, slot] = hits.cpu().numpy()[rows, :, second.astype(int)].mean(0)
    return right
