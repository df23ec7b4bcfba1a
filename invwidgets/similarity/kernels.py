"""Whole n × n kernels, for what cannot be had from tiles."""

import numpy as np
import torch
from torch import Tensor

from invwidgets.checks import one_of, real
from invwidgets.data.limits import check_fits
from invwidgets.similarity.hsic import Centered
from invwidgets.similarity.matrix import ALL


def check_kernel(kernel: object, threshold: object) -> None:
    """Refuse a kernel that does not exist."""
    one_of("kernel", kernel, ("linear", "rbf"))
    if real("threshold", threshold) <= 0:
        raise ValueError(f"threshold must be above 0, but it is {threshold}. Try 1.0.")


def whole_kernel(features: Centered, kernel: str, threshold: float) -> Tensor:
    """The centered kernel. RBF is exp(−distance² / (2 · threshold² · the median of distance²))."""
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


def inner_products(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """What `alignment` takes: the two kernels' inner products (2, 2), and their diagonals."""
    pair = first.flatten(), second.flatten()
    products = torch.stack([a @ b for a in pair for b in pair]).view(2, 2)
    return products.cpu(), torch.stack([first.diagonal(), second.diagonal()]).cpu()
