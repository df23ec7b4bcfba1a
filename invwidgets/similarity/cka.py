"""Centered kernel alignment (CKA) between two representations of the same images."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from invwidgets.runtime.limits import check_fits
from invwidgets.similarity.hsic import Centered, alignment, feature_form, gram_form
from invwidgets.similarity.inputs import centered_pair
from invwidgets.similarity.tiles import ALL
from invwidgets.validation import Array, known_keywords, one_of, real

# The feature form holds d × d products. Past this width they would take too much memory.
MOST_FEATURES = 4096


@known_keywords
def cka(
    x: Any, y: Any, kernel: str = "linear", debiased: bool = False, threshold: float = 1.0
) -> float:
    """How alike two representations are, up to rotation, shift and overall scale; 1 is the same.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 5))
    >>> round(iw.cka(x, 3 * x + 1), 6)
    1.0

    Args:
        x: (n, d) features: an array, a tensor on any device or a data frame. A vector is one
            feature, and the further axes of feature maps are flattened.
        y: (n, e) features of the same n images.
        kernel: "linear" or "rbf".
        debiased: Use the unbiased HSIC estimator, which can make the result negative. Without
            it, unrelated features look alike when they far outnumber the images.
        threshold: The RBF kernel's width, as a multiple of the median distance.
    """
    check_kernel(kernel, threshold)
    pair = centered_pair(x, y, 4 if debiased else 2)
    return check_defined(alignment(*pair_products(*pair, kernel, threshold), debiased)[0, 1])


def is_tall(left: Centered, right: Centered) -> bool:
    """Whether the linear kernel is better handled through d × d products than n × n ones."""
    return left.count >= left.width + right.width and max(left.width, right.width) <= MOST_FEATURES


def pair_products(
    left: Centered, right: Centered, kernel: str, threshold: float
) -> tuple[Array, Array]:
    """The two kernels' inner products (2, 2) and diagonals (2, n), by the form that suits them."""
    pair = [left, right]
    if kernel == "rbf":
        kernels = [whole_kernel(z, kernel, threshold) for z in pair]
        products = torch.stack([a.flatten() @ b.flatten() for a in kernels for b in kernels])
        diagonals = torch.stack([each.diagonal() for each in kernels])
        return products.view(2, 2).cpu().numpy(), diagonals.cpu().numpy()
    if is_tall(left, right):
        linear_products = feature_form(pair, [], lambda: None)
    else:
        linear_products = gram_form(pair, lambda: None)
    return linear_products, np.stack([left.diagonal, right.diagonal])


def check_defined(value: float) -> float:
    """Return a CKA `value` as a float, and refuse NaN with its cause."""
    if np.isnan(value):
        raise ValueError(
            "Debiased CKA is undefined here: in x or y, no two rows are more alike than any "
            "others. Give more rows, or more varied ones."
        )
    return float(value)


def check_kernel(kernel: object, threshold: object) -> None:
    """Refuse an unknown kernel, or a width that is not above 0."""
    one_of("kernel", kernel, ("linear", "rbf"))
    if real("threshold", threshold) <= 0:
        raise ValueError(f"threshold must be above 0, but it is {threshold}. Try 1.0.")


def whole_kernel(features: Centered, kernel: str, threshold: float) -> Tensor:
    """The centered kernel (n, n). RBF is exp(−distance² / (2 · threshold² · median distance²))."""
    what = f"The kernels of {features.count:,} rows"
    check_fits(what, 40 * features.count**2, "Take fewer rows, or use StreamingCKA.")
    linear = features.kernel(ALL, ALL)
    if kernel == "linear":
        return linear
    norms = linear.diagonal().clone()
    squared = linear.mul_(-2).add_(norms).add_(norms[:, None]).clamp_(min=0).fill_diagonal_(0)
    median = float(np.median(squared.cpu().numpy()))
    if median <= 1e-14 * squared.max():
        raise ValueError(
            "Most rows are identical, so the median distance is 0 and the RBF kernel has no "
            'width. Remove the repeats, or use kernel="linear".'
        )
    # Centering removes the 1 that expm1 leaves out, and a wide kernel keeps its digits.
    values = squared.div_(-2 * threshold**2 * median).expm1_()
    means = values.mean(0)
    return values.sub_(means).sub_(means[:, None]).add_(means.mean())
