"""How sure a CKA is: a jackknife interval, and a permutation test.

A bootstrap would not do. Its repeated rows bring back the diagonal that debiasing takes out.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from invwidgets.similarity.cka import check_defined, check_kernel, is_tall, whole_kernel
from invwidgets.similarity.hsic import Centered, alignment
from invwidgets.similarity.inputs import centered_pair
from invwidgets.similarity.tiles import spans
from invwidgets.validation import Array, confidence_level, known_keywords, whole

_PAIRS = ((0, 1), (0, 0), (1, 1))
_TILE_ELEMENTS = 2**21


@known_keywords
def cka_interval(
    x: Any, y: Any, kernel: str = "linear", threshold: float = 1.0, *, confidence: float = 0.95
) -> tuple[float, float]:
    """An interval around the debiased CKA, for the value that endless images would give.

    The rows must be independent draws. The other arguments are those of `cka`.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 5))
    >>> low, high = iw.cka_interval(x, x + y)
    >>> low < iw.cka(x, x + y, debiased=True) < high
    True
    """
    check_kernel(kernel, threshold)
    level, pair = confidence_level(confidence), centered_pair(x, y, 10)
    estimate, without = leave_one_out(*pair, kernel, threshold)
    if np.isnan(without).any():  # All that varies lies in one row.
        return -1.0, 1.0
    # Fisher's transform evens out the spread, which shrinks toward 1.
    middle, others = (np.arctanh(np.clip(v, -1 + 1e-15, 1 - 1e-15)) for v in (estimate, without))
    reach = stdtrit(len(others) - 1, (1 + level) / 2) * np.sqrt(len(others) - 1) * others.std()
    low, high = float(np.tanh(middle - reach)), float(np.tanh(middle + reach))
    return min(estimate, low), max(estimate, high)


@known_keywords
def cka_test(
    x: Any,
    y: Any,
    kernel: str = "linear",
    threshold: float = 1.0,
    *,
    permutations: int = 999,
    seed: int = 0,
) -> float:
    """The p-value for x and y being unrelated.

    It is the share of shuffles of y's rows, the given order included, whose debiased CKA is at
    least that of the given order. So it is never below 1 / (permutations + 1).

    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 5))
    >>> iw.cka_test(x, x + y, permutations=99)
    0.01
    """
    check_kernel(kernel, threshold)
    random = np.random.default_rng(whole("seed", seed, 0))
    shuffles, (left, right) = whole("permutations", permutations, 1), centered_pair(x, y, 4)
    n = left.count
    product, diagonals = _product_by_order(left, right, kernel, threshold)

    def statistic(order: Array) -> float:
        # The part of the unbiased HSIC estimator that depends on the order.
        return product(order) - n / (n - 2) * float(np.sum(diagonals[0] * diagonals[1][order]))

    given = np.arange(n)
    observed = statistic(given) - 1e-12 * abs(product(given))  # A tie must survive rounding.
    reached = sum(statistic(random.permutation(n)) >= observed for _ in range(shuffles))
    return (1 + reached) / (1 + shuffles)


def leave_one_out(
    left: Centered, right: Centered, kernel: str, threshold: float
) -> tuple[float, Array]:
    """The debiased CKA, and its values (n,) without each row in turn. An RBF keeps its width."""
    if kernel == "linear" and is_tall(left, right):
        diagonals = [left.diagonal, right.diagonal]
        sums = [_tall_sums((left, right)[a], (left, right)[b]) for a, b in _PAIRS]
    else:
        kernels = [whole_kernel(each, kernel, threshold) for each in (left, right)]
        diagonals = [each.diagonal().cpu().numpy() for each in kernels]
        sums = [_kernel_sums(kernels[a], kernels[b]) for a, b in _PAIRS]
    between, first, second = (rows.sum() for rows, _ in sums)
    products = np.array([[first, between], [between, second]])
    estimate = check_defined(alignment(products, np.stack(diagonals), debiased=True)[0, 1])
    both, own_x, own_y = (
        _without_each(*terms, diagonals[a], diagonals[b])
        for terms, (a, b) in zip(sums, _PAIRS, strict=True)
    )
    sound = (own_x > 1e-12 * first) & (own_y > 1e-12 * second)
    return estimate, both / np.sqrt(np.where(sound, own_x * own_y, np.nan))


def _without_each(rows: Array, mixed: Array, k: Array, m: Array) -> Array:
    """Unbiased HSIC without each row, up to a factor, for centered kernels K and M.

    `k` and `m` are their diagonals, `rows` the row sums of K ∘ M, and `mixed` is Km + Mk. As a
    centered row sums to 0, its entries off the diagonal sum to minus the one on it.
    """
    n, own = len(k) - 1, k * m
    off = rows - own
    totals = (k.sum() - 2 * k) * (m.sum() - 2 * m)
    chains = own.sum() - 3 * own + mixed + off
    return off.sum() - 2 * off + totals / (n - 1) / (n - 2) - 2 * chains / (n - 2)


def _kernel_sums(first: Tensor, second: Tensor) -> tuple[Array, Array]:
    """The `rows` and `mixed` (n,) of `_without_each`, from two whole kernels (n, n)."""
    mixed = first @ second.diagonal() + second @ first.diagonal()
    return (first * second).sum(1).cpu().numpy(), mixed.cpu().numpy()


def _tall_sums(left: Centered, right: Centered) -> tuple[Array, Array]:
    """The `rows` and `mixed` (n,) of `_without_each` for linear kernels, without forming them."""
    cuts = spans(left.count, _TILE_ELEMENTS // max(left.width, right.width))
    k, m = (torch.from_numpy(each.diagonal).to(left.device) for each in (left, right))
    cross, xm, yk = (k.new_zeros(s) for s in ((left.width, right.width), left.width, right.width))
    for cut in cuts:
        x, y = left.tile(cut), right.tile(cut)
        cross.addmm_(x.T, y)
        xm += m[cut] @ x
        yk += k[cut] @ y
    rows, mixed = torch.empty_like(k), torch.empty_like(k)
    for cut in cuts:
        x, y = left.tile(cut), right.tile(cut)
        rows[cut], mixed[cut] = (x @ cross).mul_(y).sum(1), x @ xm + y @ yk
    return rows.cpu().numpy(), mixed.cpu().numpy()


def _product_by_order(
    left: Centered, right: Centered, kernel: str, threshold: float
) -> tuple[Callable[[Array], float], list[Array]]:
    """The kernels' inner product as a function of the order of y's rows, and their diagonals."""
    # Shuffling a kernel takes about as long for each entry as 50 multiplications do.
    if kernel == "linear" and is_tall(left, right) and left.width * right.width < 50 * left.count:
        cuts = spans(left.count, _TILE_ELEMENTS // max(left.width, right.width))

        def of_features(order: Array) -> float:
            parts = (left.tile(cut).T @ right.tile(order[cut]) for cut in cuts)
            return float(sum(parts, next(parts)).square().sum())

        return of_features, [left.diagonal, right.diagonal]
    first, second = (whole_kernel(each, kernel, threshold) for each in (left, right))

    def of_kernels(order: Array) -> float:
        rows = torch.from_numpy(order).to(second.device)
        return float(second.index_select(0, rows).index_select(1, rows).flatten() @ first.flatten())

    return of_kernels, [each.diagonal().cpu().numpy() for each in (first, second)]
