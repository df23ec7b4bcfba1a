"""Arranges sparse layers for drawing: a row for each λ, and a column for each feature."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.sparse.path import SparsePath, class_weights, rows_of
from invwidgets.validation import Array

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings

MAX_COLUMNS = 160
_MOVERS = 48  # the features that show of a layer that is wider than that


@dataclass(frozen=True, eq=False)
class LayerPicture:
    """The combined path and two values' paths, each (k, columns), stacked.

    Where features outnumber the columns, neighbors share one, and the strongest weight shows.
    """

    weights: Array  # (3, k, columns); NaN for a path that is not yet computed
    features: Array  # (3, k, columns): whose weight each is
    classes: Array  # (3, k, columns)
    edges: Array  # (columns + 1,): the ranks at which columns begin
    used: int  # how many features can show


def default_cell(findings: Findings) -> tuple[int, int]:
    """The reference against the worst value. If it is not swept, the mildest takes its place."""
    reference, worst = findings.info.reference, findings.worst_step
    if reference < findings.steps:
        return reference, worst
    apart = np.nan_to_num(findings.divergences["response"][reference, :-1], nan=np.inf)
    return int(np.lexsort((apart, np.arange(findings.steps) == worst))[0]), worst


def layer_picture(
    findings: Findings,
    cell: tuple[int, int],
    label: int | None = None,
    window: tuple[float, float] = (0, 1),
    columns: int = MAX_COLUMNS,
) -> LayerPicture:
    """One class's weights, or with `label` None the weight of greatest magnitude among all.

    `window` is the part of the used features to show, as two fractions.
    """
    labels = range(len(findings.info.class_names)) if label is None else range(label, label + 1)
    order, used, owners = feature_order(findings, labels)
    total = max(used, 1)
    start = min(int(window[0] * total), total - 1)
    stop = max(start + 1, int(np.ceil(window[1] * total)))
    columns = min(columns, stop - start)
    edges = start + np.arange(columns + 1) * (stop - start) // columns
    # Each column's features, padded by repeating its last one.
    ranks = np.minimum(edges[:-1, None] + np.arange(np.diff(edges).max()), edges[1:, None] - 1)
    members = order[ranks]

    paths = (findings.associativity.combined, *(findings.paths[index] for index in cell))
    strips = [strongest(path, len(findings.lambdas), labels, members, owners) for path in paths]
    weights, features, classes = map(np.stack, zip(*strips, strict=True))
    return LayerPicture(weights, features, classes, edges, used)


def strongest(
    path: SparsePath | None, rows: int, labels: range, members: Array, owners: Array | None
) -> tuple[Array, Array, Array]:
    """Weights, features and classes, each (rows, columns), for features (columns, neighbors).

    With `owners` (d,), each feature has only its weight for that class.
    """
    shape = (rows, len(members))
    weights, classes = np.full(shape, 0.0 if path else np.nan), np.full(shape, labels[0])
    features = np.tile(members[:, 0], (rows, 1))
    for each in labels if path else ():
        assert path is not None
        candidates = class_weights(path, each)[:, members]
        candidates = candidates if owners is None else candidates * (owners[members] == each)
        best = np.abs(candidates).argmax(2)
        best_weights = np.take_along_axis(candidates, best[..., None], 2)[..., 0]
        wins = np.abs(best_weights) > np.abs(weights)
        weights[wins] = best_weights[wins]
        features[wins] = members[np.arange(len(members)), best][wins]
        classes[wins] = each
    return weights, features, classes


def feature_order(findings: Findings, labels: range) -> tuple[Array, int, Array | None]:
    """The features in the order of their columns, how many show, and any class that each keeps to.

    They come as they enter the combined path, and then any path. If `shows_movers`, they come by
    how far the densest layers' weights lie from the untransformed ones, and each shows the class
    in which it moves the most, so that the strips can be compared.
    """
    swept = [path for path in findings.paths[: findings.steps] if path]
    combined, anywhere = _entry([findings.associativity.combined], labels), _entry(swept, labels)
    used = int(np.isfinite(np.minimum(combined, anywhere)).sum())
    if not shows_movers(findings):
        return np.lexsort((anywhere, combined)), used, None
    k, reference = len(findings.lambdas), findings.paths[findings.info.reference]
    assert reference is not None
    densest = slice(labels.start * k + k - 1, labels.stop * k, k)
    before = rows_of(reference)[densest]
    moved = reduce(add, ((rows_of(path)[densest] - before).power(2) for path in swept))
    owners = labels.start + np.ravel(moved.argmax(0))
    return np.lexsort((anywhere, combined, -moved.sum(0))), min(used, _MOVERS), owners


def shows_movers(findings: Findings) -> bool:
    """Whether there are too many features to give each a column."""
    return findings.info.width > MAX_COLUMNS


def _entry(paths: list[SparsePath], labels: range) -> Array:
    """The first row that uses each feature, (d,), less a fraction that puts strong ones first."""
    k = len(paths[0].lambdas)
    entry = np.full(rows_of(paths[0]).shape[1], np.inf)
    for path in paths:
        rows = rows_of(path)
        bounds = rows.indptr[labels.start * k : labels.stop * k + 1]
        span = slice(bounds[0], bounds[-1])
        row = np.repeat(np.arange(len(bounds) - 1) % k, np.diff(bounds))
        np.minimum.at(entry, rows.indices[span], row + 1 / (1 + np.abs(rows.data[span])))
    return entry
