"""Says in a sentence each what one analysis's matrix, sparse layers and CKA show."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from invwidgets.analysis.evidence import is_like_the_reference
from invwidgets.data.sampling import effective_count
from invwidgets.metrics.behavior import Z_95
from invwidgets.metrics.reference import Criterion, rank_in_words
from invwidgets.sparse.path import rows_of
from invwidgets.wording import listed, percent, points

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings

_NAMED = 3  # classes and features
_LEAST_LOSS = 0.02  # below it, no side and no class is singled out
_FEWEST_IN_A_CLASS = 10
_STEADY_DEPTH = 0.95  # a layer that is at least this similar to itself has hardly changed
_STEADY_CKA, _LARGE_LOSS = 0.98, 0.05
_ROUNDING = 0.005  # a divergence below it reads 0.00


def readings_of(findings: Findings) -> tuple[str, ...]:
    """The sentences for complete `findings`. One that has nothing to go by is left out."""
    readers = (_steady_range, _sides, _layers, classes_reading, _features, _cka, _depth)
    return tuple(filter(None, (read(findings) for read in readers)))


def _steady_range(findings: Findings) -> str:
    info = findings.info
    row = findings.divergences["response"][info.reference, : findings.steps]
    if not np.isfinite(row).all():
        return "The matrix is undefined in places, where the sparse layers are empty."
    peak, labels = int(row.argmax()), info.value_labels
    if row[peak] < _ROUNDING:
        return "The matrix is dark throughout: the sparse layers are the same at every value."
    steady = row <= row[peak] / 2
    first = last = info.reference if info.reference < findings.steps else int(row.argmin())
    while first > 0 and steady[first - 1]:
        first -= 1
    while last + 1 < len(row) and steady[last + 1]:
        last += 1
    where = f"from {labels[first]} to {labels[last]}" if first < last else "at no other value"
    return (
        f"The matrix peaks at {row[peak]:.2f} at {labels[peak]}"
        f"{_rank(findings, 'response', row[peak])}, and is steady (under half of that) {where}."
    )


def _sides(findings: Findings) -> str:
    info, losses = findings.info, findings.losses
    if info.identity is None or not losses.max() >= _LEAST_LOSS:
        return ""
    sides = [
        np.flatnonzero(info.values < info.identity),
        np.flatnonzero(info.values > info.identity),
    ]
    if not all(map(len, sides)):
        return ""
    milder, worse = sorted((side[losses[side].argmax()] for side in sides), key=losses.__getitem__)
    changes, groups = findings.table.changes, findings.table.groups
    difference = changes[worse] - changes[milder]
    error = difference.std() / np.sqrt(effective_count(groups))
    is_one_sided = losses[worse] > 2 * losses[milder] and difference.mean() > Z_95 * error
    first = f"{points(losses[worse])} points at {info.value_labels[worse]}"
    second = points(max(0, losses[milder]))
    if is_one_sided:
        return f"The loss is one-sided: {first}, and at most {second} on the other side."
    return (
        f"The loss is not clearly one-sided: {first}, and {second} at {info.value_labels[milder]}."
    )


def _layers(findings: Findings) -> str:
    step, reference, transfer = findings.worst_step, findings.info.reference, findings.transfer[-1]
    is_shown = findings.classifies or findings.has_real_rows
    if (
        not is_shown
        or findings.combined_accuracy is None
        or np.isnan(transfer[reference, reference])
    ):
        return ""
    accuracies = transfer[reference, step], findings.combined_accuracy[step], transfer[step, step]
    first, combined, own = map(percent, accuracies)
    before = percent(transfer[reference, reference])
    start = "The" if findings.classifies else f"As a classifier of {findings.rows_noun}, the"
    return (
        f"{start} untransformed images' sparse layer goes from {before} "
        f"to {first} at {findings.info.value_labels[step]}, where the combined layer scores "
        f"{combined}, and that value's own {own}."
    )


def classes_reading(findings: Findings) -> str:
    """A sentence on the classes that lose the most at the worst value; or empty."""
    step, (names, sizes, before, swept) = findings.worst_step, findings.class_scores
    losses = before - swept[step]
    losing = np.flatnonzero((sizes >= _FEWEST_IN_A_CLASS) & (losses > 0))
    worst = losing[np.argsort(-losses[losing], kind="stable")][:_NAMED].tolist()
    if not (worst and findings.losses[step] >= _LEAST_LOSS):
        return ""
    names = tuple(f"class {name}" if name.isdigit() else name for name in names)
    named = listed([f"{names[index]} ({points(losses[index])})" for index in worst])
    return f"At {findings.info.value_labels[step]}, the most points are lost by {named}."


def cka_misses_the_loss(findings: Findings) -> str:
    """A sentence if CKA stays near 1 at the value at which the model loses much; or empty."""
    step = findings.worst_step
    similarity = findings.cka_debiased[findings.info.reference, step]
    if not (similarity >= _STEADY_CKA and findings.losses[step] >= _LARGE_LOSS):
        return ""
    return (
        f"CKA ignores how features shift or grow together, so it misses the loss of "
        f"{points(findings.losses[step])} points."
    )


def _rank(findings: Findings, criterion: Criterion, value: float) -> str:
    is_ranked = is_like_the_reference(findings)
    return f", which is {rank_in_words(criterion, value)}" if is_ranked else ""


def _features(findings: Findings) -> str:
    step, k = findings.worst_step, len(findings.lambdas)
    before, after = findings.paths[findings.info.reference], findings.paths[step]
    assert before is not None and after is not None
    moved = (rows_of(after) - rows_of(before))[k - 1 :: k].power(2).sum(0)
    if (
        not findings.divergences["l2"][findings.info.reference, step] >= _ROUNDING
        or not moved.any()
    ):
        return ""
    order = np.argsort(-moved, kind="stable")
    half = int(np.searchsorted(moved[order].cumsum(), moved.sum() / 2)) + 1
    named = [str(feature) for feature in order[:_NAMED] if moved[feature]]
    return (
        f"At {findings.info.value_labels[step]}, the densest layer's weights move the most on "
        f"{'features' if len(named) > 1 else 'feature'} {listed(named)}; half of the change lies "
        f"on {half:,} of the {findings.info.width:,}."
    )


def _cka(findings: Findings) -> str:
    row = findings.cka_debiased[findings.info.reference, : findings.steps]
    if not np.isfinite(row).all():
        return "CKA is undefined in places, where the features are constant."
    step = int(row.argmin())
    if row[step] > 1 - _ROUNDING:
        steady = "CKA stays at 1.00, so the features keep their overall shape at every value."
        return f"{steady} {cka_misses_the_loss(findings)}".strip()
    return (
        f"CKA falls to {row[step]:.2f} at {findings.info.value_labels[step]}"
        f"{_rank(findings, 'cka', 1 - row[step])}. {cka_misses_the_loss(findings)}".strip()
    )


def _depth(findings: Findings) -> str:
    if findings.depth is None:
        return ""
    (layers, matrix), step = findings.depth, findings.worst_step
    column, label = matrix[:, step], findings.info.value_labels[step]
    changed = np.flatnonzero(column < _STEADY_DEPTH)
    if len(changed) == 0:
        return f"At {label}, no layer's similarity to itself falls below {_STEADY_DEPTH}."
    first, lowest = int(changed[0]), int(np.nanargmin(column))
    peak = (
        "" if first == lowest else f", and is greatest at {layers[lowest]} ({column[lowest]:.2f})"
    )
    return (
        f"At {label}, the change begins at the layer {layers[first]}, whose similarity to itself "
        f"is {column[first]:.2f}{peak}."
    )
