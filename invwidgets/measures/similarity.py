"""Centered kernel alignment (CKA) between two representations of the same images."""

from typing import Any

import numpy as np
import torch

from invwidgets.checks import Array, finite, known_keywords, one_of, real
from invwidgets.measures.hsic import Centered, alignment, feature_form, gram_form
from invwidgets.measures.matrix import Matrix


@known_keywords
def cka(
    x: Any, y: Any, kernel: str = "linear", debiased: bool = False, threshold: float = 1.0
) -> float:
    """How alike two representations are, up to rotation, shift and overall scale; 1 is the same.

    Args:
        x: (n, d) features, as an array or a tensor. Further axes are flattened.
        y: (n, e) features of the same n images.
        kernel: "linear" or "rbf".
        debiased: Use the unbiased HSIC estimator, which can make the result negative. Without
            it, unrelated features look alike when they far outnumber the images.
        threshold: The RBF kernel's width, as a multiple of the median distance.
    """
    one_of("kernel", kernel, ("linear", "rbf"))
    if real("threshold", threshold) <= 0:
        raise ValueError(f"threshold must be above 0, but it is {threshold:g}. Try 1.0.")
    least = 4 if debiased else 2
    left, right = _centered("x", x, least), _centered("y", y, least)
    if left.count != right.count:
        raise ValueError(
            f"The lengths differ: x has {left.count} rows and y has {right.count}. "
            "Give one row for each image in both, in the same order."
        )
    pair = [left, right]
    if kernel == "rbf":
        kernels = np.stack([_rbf(features, threshold) for features in pair])
        products, diagonals = np.einsum("aij,bij->ab", kernels, kernels), kernels.diagonal(0, 1, 2)
    else:
        wide = left.count < left.width + right.width
        products = gram_form(pair, lambda: None) if wide else feature_form(pair, [], lambda: None)
        diagonals = np.stack([left.diagonal, right.diagonal])
    value = float(alignment(products, diagonals, debiased)[0, 1])
    if np.isnan(value):
        raise ValueError(
            "CKA is undefined here: in x or y, no two rows are more alike than any others. "
            "Give more varied rows, or use debiased=False."
        )
    return value


def _centered(name: str, value: Any, least: int) -> Centered:
    array = finite(f"values of {name}", value)
    if array.ndim == 0 or len(array) < least or array.size == 0:
        raise ValueError(
            f"{name} has shape {array.shape}. CKA needs at least {least} rows, and a column."
        )
    matrix = torch.from_numpy(np.array(array, np.float64, order="C").reshape(len(array), -1))
    features = Centered(Matrix(matrix), matrix.device)
    if features.extent == 0:
        raise ValueError(f"{name} is constant, so CKA is undefined. Give features that vary.")
    return features


def _rbf(features: Centered, threshold: float) -> Array:
    """The centered kernel exp(−distance² / (2 · threshold² · the median squared distance))."""
    rows = features.tile()
    squared = torch.cdist(rows, rows).square_().fill_diagonal_(0).numpy()
    median = np.median(squared)
    if median <= 1e-14 * squared.max():
        raise ValueError(
            "Most rows are identical, so the median distance is 0 and the RBF kernel has no "
            'width. Remove the repeats, or use kernel="linear".'
        )
    # Centering removes the 1 that expm1 leaves out, and a wide kernel keeps its digits.
    kernel = np.expm1(squared / (-2 * threshold**2 * median))
    means = kernel.mean(0)
    return kernel - means - means[:, None] + means.mean()
