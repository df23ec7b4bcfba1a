"""SVCCA, PWCCA and orthogonal Procrustes, which all start from a singular value decomposition."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from invwidgets.notes import Note
from invwidgets.runtime.limits import check_fits
from invwidgets.similarity.hsic import Centered
from invwidgets.similarity.inputs import centered_pair
from invwidgets.similarity.names import MEASURES
from invwidgets.similarity.tiles import ALL
from invwidgets.validation import known_keywords, real

VARIANCE = 0.99
# With fewer rows than this for each direction, chance alone gives high canonical correlations.
ROWS_PER_DIRECTION = 5


class Directions(NamedTuple):
    """What one measure needs of one side's centered features, X = U S Vᵀ."""

    basis: Tensor  # (n, r): U, or for Procrustes U S at unit norm
    loadings: Tensor | None = None  # (r, d): S Vᵀ, for PWCCA


@known_keywords
def svcca(x: Any, y: Any, variance: float = VARIANCE) -> float:
    """The mean canonical correlation between the directions that hold `variance` of each side.

    x and y are as in `cka`. Too few rows give a warning, or an error if they decide the answer.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 5))
    >>> round(iw.svcca(x, 3 * x + 1), 6)
    1.0
    """
    if not 0 < real("variance", variance) <= 1:
        raise ValueError(f"variance is a share above 0 and at most 1, not {variance:g}. Try 0.99.")
    return _of_inputs("svcca", x, y, variance)


@known_keywords
def pwcca(x: Any, y: Any) -> float:
    """The canonical correlations, weighted by how much of the features each accounts for.

    The weights come from the side of lower rank, and from x if the ranks are equal. x and y are
    as in `cka`. Too few rows give a warning, or an error if they decide the answer.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 5))
    >>> round(iw.pwcca(x, 3 * x + 1), 6)
    1.0
    """
    return _of_inputs("pwcca", x, y)


@known_keywords
def procrustes(x: Any, y: Any) -> float:
    """The cosine between the centered x and y after the best rotation; 1 is the same.

    x and y are as in `cka`. At unit norm, the squared distance that remains is 2 − 2 · this.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 5))
    >>> round(iw.procrustes(x, x[:, ::-1]), 6)
    1.0
    """
    return _of_inputs("procrustes", x, y)


def directions(features: Centered, measure: str, variance: float = VARIANCE) -> Directions:
    """Decompose one side's features (n, d) for `measure`. Constant features have no directions."""
    n, d = features.count, features.width
    check_fits(f"Decomposing {n:,} × {d:,} features", 40 * n * min(n, d), "Take fewer rows.")
    rounding = 4 * np.sqrt(max(n, min(d, 8192))) * features.matrix.rounding
    if d > 4 * n:  # Through the kernel, which takes no copy of the features but halves the digits.
        squares, basis = torch.linalg.eigh(features.kernel(ALL, ALL))
        sizes, basis = squares.flip(0).clamp(min=0).sqrt(), basis.flip(1)
        rounding = max(rounding, np.sqrt(n**0.5 * torch.finfo(features.matrix.dtype).eps))
    else:
        basis, sizes, _ = torch.linalg.svd(features.tile().double(), full_matrices=False)
    rank = min(n - 1, int((sizes > rounding * sizes[0]).sum()))
    if measure == "svcca" and rank:
        explained = sizes.square().cpu().cumsum(0)  # On a GPU it is not deterministic.
        rank = min(rank, int((explained < variance * explained[-1]).sum()) + 1)
    basis, sizes = basis[:, :rank], sizes[:rank]
    if measure == "procrustes":
        return Directions(basis * (sizes / sizes.norm()))
    if measure == "svcca" or rank == n - 1:
        return Directions(basis)
    parts = [basis.T @ features.tile(ALL, span).double() for span in features.column_spans]
    return Directions(basis, torch.cat(parts, 1))


def similarity(measure: str, x: Directions, y: Directions) -> float:
    """`measure` between two decomposed sides; NaN if one is constant, or has too few rows."""
    ranks = x.basis.shape[1], y.basis.shape[1]
    if min(ranks) == 0 or _must_overlap(measure, x, y):
        return np.nan
    if measure != "pwcca":
        values = torch.linalg.svdvals(x.basis.T @ y.basis)
        return min(1.0, float(values.mean() if measure == "svcca" else values.sum()))
    lower, higher = (x, y) if ranks[0] <= ranks[1] else (y, x)
    assert lower.loadings is not None
    rotation, correlations, _ = torch.linalg.svd(lower.basis.T @ higher.basis, full_matrices=False)
    weights = (rotation.T @ lower.loadings).abs().sum(1)
    return min(1.0, float(weights @ correlations / weights.sum()))


def rows_needed(measure: str, x: Directions, y: Directions) -> int:
    """How many rows a CCA measure would need for these two sides; 0 if there are enough."""
    needed = ROWS_PER_DIRECTION * max(x.basis.shape[1], y.basis.shape[1])
    return needed if measure != "procrustes" and len(x.basis) < needed else 0


def too_few_rows_note(measure: str, count: int, needed: int) -> str:
    """The caution that `measure` has `count` rows, and not the `needed` ones."""
    return Note(
        f"Too few samples for {MEASURES[measure].title}: there are {count:,}, and up to "
        f"{needed // ROWS_PER_DIRECTION:,} directions need at least {needed:,}. With fewer, "
        "unrelated features score high too, or the value is undefined. Give more, or use CKA.",
        "too_few_samples",
    )


def _must_overlap(measure: str, x: Directions, y: Directions) -> bool:
    """Whether the two sides have so many directions that they must share one."""
    return measure != "procrustes" and x.basis.shape[1] + y.basis.shape[1] >= len(x.basis)


def _of_inputs(measure: str, x: Any, y: Any, variance: float = VARIANCE) -> float:
    left, right = (directions(side, measure, variance) for side in centered_pair(x, y, 2))
    if needed := rows_needed(measure, left, right):
        message = too_few_rows_note(measure, len(left.basis), needed)
        if _must_overlap(measure, left, right):
            raise ValueError(message)
        warnings.warn(message, stacklevel=5)
    return similarity(measure, left, right)
