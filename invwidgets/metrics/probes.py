"""Logistic heads on fixed features: the verdict's two probes, and the dense head of a repair."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.data.sampling import Sample
from invwidgets.runtime.limits import release_memory
from invwidgets.runtime.progress import CancelCheck
from invwidgets.tasks.class_mapping import ranked_outputs
from invwidgets.validation import Array

# The verdict is calibrated with these three, for features whose variances add up to 1. The small
# bias scale makes the penalty keep the bias small, as it is in a trained head. Then a probe hardly
# cares when all features grow alike.
MOST_IMAGES, PENALTY, BIAS_SCALE = 3000, 1e-3, 0.05

# A dense head sees each image at this many values of the sweep, and untransformed as well.
_VIEWS, _UNTRANSFORMED_VIEWS = 6, 2
_DENSE_PENALTY, _DENSE_BIAS_SCALE = 1e-4, 1.0
# Past this many feature values, the diagnosis takes half of the views, to save time and memory.
_MOST_VALUES_FOR_ALL_VIEWS = 2_000_000

_TOLERANCE, _MOST_ITERATIONS = 1e-7, 500
# Large arrays are converted to float64 in pieces of this many rows or columns.
_WHITENED_AT_ONCE, _READ_AT_ONCE = 512, 256
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def probe_accuracies(
    read: Callable[[int, Array], Tensor],
    sample: Sample,
    *,
    reference: int,
    steps: int,
    slots: int,
    classes: int,
    check_cancelled: CancelCheck,
) -> Array:
    """The accuracy (2, slots) of a probe fitted across the sweep, and of one fitted untransformed.

    Each is fitted on either half of the images, and scored on the other. All is NaN if a half is
    empty or the reference's features are constant.

    Args:
        read: `read(slot, rows)` gives the features (len(rows), d) of those rows of `sample`.
        sample: The images' labels and halves. The first `MOST_IMAGES` are used.
        reference: The slot of the untransformed images.
        steps: How many of the slots, from the first, are values of the sweep.
        slots: How many slots to score.
        classes: The number of classes.
        check_cancelled: Called between fits; it raises to stop the work.
    """
    rows = np.arange(min(len(sample), MOST_IMAGES))
    in_second_half, accuracies = sample.second_half[rows], np.full((2, slots), np.nan)
    untransformed = read(reference, rows)
    spread = _total_deviation(untransformed)
    if in_second_half.all() or not in_second_half.any() or not spread > 0:
        return accuracies
    labels = torch.from_numpy(sample.codes[rows]).to(untransformed.device)

    def fit(features: Tensor, images: Array) -> tuple[Tensor, Tensor]:
        check_cancelled()
        return fit_logistic_head(features, labels[images], classes, PENALTY, BIAS_SCALE, spread)

    across_sweep, on_reference = [], []
    for half in (rows[in_second_half], rows[~in_second_half]):
        images, seen_at = spread_over(half, steps, 2)
        by_step = {step: np.sort(images[seen_at == step]) for step in np.unique(seen_at).tolist()}
        mixed = torch.cat([read(step, part) for step, part in by_step.items()])
        across_sweep.append(fit(mixed, np.concatenate(list(by_step.values()))))
        on_reference.append(fit(untransformed[half], half))
    weights, bias = (torch.cat(parts) for parts in zip(*across_sweep, *on_reference, strict=True))
    for slot in range(slots):
        check_cancelled()
        pieces = read(slot, rows).split(_READ_AT_ONCE)
        scores = torch.cat([piece.double() @ weights.T for piece in pieces]) + bias
        # The axes are image, probe, the half that the image must lie in, and class.
        hits = scores.view(len(rows), 2, 2, classes).argmax(3) == labels[:, None, None]
        accuracies[:, slot] = hits.cpu().numpy()[rows, :, in_second_half.astype(int)].mean(0)
    return accuracies


def fit_logistic_head(
    features: Tensor,
    labels: Tensor,
    classes: int,
    penalty: float,
    bias_scale: float,
    feature_scale: float = 1.0,
    start: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Multinomial logistic regression with an L2 penalty, on the device of `features`.

    It minimizes the mean cross-entropy of ZW plus penalty · ‖W‖² / 2, where Z holds
    `features / feature_scale` and one more column that is `bias_scale` everywhere.

    Args:
        features: (n, d). They are not changed.
        labels: (n,), integers below `classes`.
        classes: The number of outputs.
        penalty: The strength of the penalty.
        bias_scale: The smaller it is, the more the penalty holds the bias back.
        feature_scale: The size of the features, so that the penalty does not depend on their unit.
        start: The weights and bias of a similar head, from which the search is shorter.

    Returns:
        Weights (classes, d) and bias (classes,) in float64, for `features` as they were given.
    """
    design = features.new_empty(len(features), features.shape[1] + 1, dtype=torch.float64)
    design[:, :-1] = features
    design.div_(feature_scale)[:, -1] = bias_scale
    guess = design.new_zeros(classes, design.shape[1])
    if start:
        guess[:, :-1], guess[:, -1] = start[0] * feature_scale, start[1] / bias_scale
    solution = _minimize_cross_entropy(design, labels, guess, penalty).T
    return solution[:, :-1] / feature_scale, solution[:, -1] * bias_scale


def dense_head_views(
    rows: Array, steps: int, reference: int, few: bool = False
) -> tuple[Array, Array]:
    """The images of `rows` to fit a dense head on, and each one's slot. `few` takes half."""
    images, slots = spread_over(rows, steps, _VIEWS // (1 + few))
    images = np.concatenate([images, np.tile(rows, _UNTRANSFORMED_VIEWS // (1 + few))])
    return images, np.pad(slots, (0, len(images) - len(slots)), constant_values=reference)


def fit_dense_head(
    centered: Tensor, labels: Tensor, classes: int, start: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """A lightly penalized head on `centered` features (n, d): weights (classes, d) and bias."""
    squares = sum(float(piece.double().square().sum()) for piece in centered.split(_READ_AT_ONCE))
    size = (squares / len(centered)) ** 0.5
    return fit_logistic_head(
        centered, labels, classes, _DENSE_PENALTY, _DENSE_BIAS_SCALE, size or 1.0, start
    )


def new_head_classes(
    read: Callable[[int, Array], Tensor],
    sample: Sample,
    *,
    reference: int,
    steps: int,
    classes: int,
    top_k: int,
    check_cancelled: CancelCheck,
) -> Array | None:
    """The `top_k` best classes of each held-out image, by a dense head fitted as in a repair.

    The other arguments are those of `probe_accuracies`.

    Returns:
        (steps, held-out images, top_k); None if none is held out, or the features are constant.
    """
    training, held_out = np.flatnonzero(~sample.held_out), np.flatnonzero(sample.held_out)
    untransformed = read(reference, training[:MOST_IMAGES])
    spread, width = _total_deviation(untransformed), untransformed.shape[1]
    if len(held_out) == 0 or not spread > 0:
        return None
    mean = untransformed.mean(0, dtype=torch.float64)
    few = len(untransformed) * width > _MOST_VALUES_FOR_ALL_VIEWS
    images, slots = dense_head_views(training[:MOST_IMAGES], steps, reference, few)
    by_slot = {slot: np.sort(images[slots == slot]) for slot in np.unique(slots).tolist()}
    centered = torch.cat([((read(*part) - mean) / spread).float() for part in by_slot.items()])
    labels = torch.from_numpy(sample.codes[np.concatenate(list(by_slot.values()))])
    check_cancelled()
    release_memory()
    weights, bias = fit_dense_head(centered, labels.to(centered.device), classes)
    predicted = []
    for step in range(steps):
        check_cancelled()
        pieces = read(step, held_out).split(_READ_AT_ONCE)
        scores = torch.cat([(piece - mean) / spread @ weights.T for piece in pieces]) + bias
        predicted.append(ranked_outputs(scores.cpu().numpy(), count=top_k))
    return np.stack(predicted)


def spread_over(rows: Array, steps: int, views: int) -> tuple[Array, Array]:
    """Each of `rows`, `views` times, and for each a step, so that all cover the sweep evenly."""
    turns = np.arange(len(rows)) * _GOLDEN_RATIO + np.arange(views)[:, None] / views
    return np.tile(rows, views), (turns.ravel() % 1 * steps).astype(int)


def _total_deviation(features: Tensor) -> float:
    """The root of the summed variances of the columns of `features` (n, d), safe from overflow."""
    extent = float((features.amax(0).double() - features.amin(0)).max())
    if not extent > 0:
        return 0.0
    pieces = features.split(_READ_AT_ONCE, 1)
    variances = torch.cat([piece.double().div(extent).var(0, correction=0) for piece in pieces])
    return extent * float(variances.sum().sqrt())


def _minimize_cross_entropy(
    design: Tensor, labels: Tensor, guess: Tensor, penalty: float
) -> Tensor:
    """The W (d, classes) that minimizes the mean cross-entropy of design · W, penalized by L2.

    The search starts from the transpose of `guess`.
    """
    (count, width), classes = design.shape, len(guess)
    if width > count:  # The answer lies in the span of the rows.
        basis, triangle = torch.linalg.qr(design.T)
        return basis @ _minimize_cross_entropy(triangle.T, labels, guess @ basis, penalty)
    # The curvature is at most half the Gram matrix, so where that is white, a step of 1 is safe.
    bound = design.T @ design / (2 * count)
    bound.diagonal().add_(penalty + 1e-13 * float(bound.trace()))
    bound = torch.linalg.cholesky(bound)
    whiten, weights = torch.linalg.inv(bound), (guess @ bound).float()
    del bound
    white = design.new_empty(width, count, dtype=torch.float32)
    pieces = design.split(_WHITENED_AT_ONCE), white.split(_WHITENED_AT_ONCE, 1)
    for rows, columns in zip(*pieces, strict=True):
        columns.copy_(whiten @ rows.T)
    shrink = (whiten @ whiten.T).float().mul_(penalty)
    targets = functional.one_hot(labels, classes).T.float()
    ahead, since_restart = weights, 0
    for _ in range(_MOST_ITERATIONS):
        errors = (ahead @ white).softmax(0).sub_(targets)
        gradient = torch.addmm(ahead @ shrink, errors, white.T, alpha=1 / count)
        step = ahead - gradient - weights
        weights = weights + step
        if gradient.square().sum() < _TOLERANCE:
            break
        # Nesterov's momentum, which starts anew whenever it carries uphill.
        since_restart = 0 if (gradient * step).sum() > 0 else since_restart + 1
        ahead = weights.add(step, alpha=since_restart / (since_restart + 3))
    return whiten.T @ weights.T.double()
