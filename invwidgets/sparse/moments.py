"""All that a least-squares fit needs to know about features and labels."""

from dataclasses import dataclass

import torch
from torch import Tensor

# A Gram matrix of this width takes 0.5 GB, and an analysis holds three.
MAX_FEATURES = 8192

_PANEL = 256


@dataclass(frozen=True, eq=False)
class Moments:
    """Means and covariances of features Z (n, d) and one-hot labels Y (n, classes), in float64."""

    count: int
    mean: Tensor  # (d,)
    share: Tensor  # (classes,): the mean of Y
    gram: Tensor  # (d, d): the covariance of Z, divided by n
    cross: Tensor  # (classes, d): the covariance of Y and Z

    @classmethod
    def of(cls, features: Tensor, codes: Tensor, classes: int) -> "Moments":
        """The moments of float64 `features` with the class indices `codes`."""
        count, width = features.shape
        # Subtracting a row first makes a constant column exactly zero, however large it is.
        centered = features - features[0]
        shift = centered.mean(0)
        centered -= shift
        cross = centered.new_zeros(classes, width).index_add_(0, codes, centered) / count
        share = torch.bincount(codes, minlength=classes).double() / count
        return cls(count, features[0] + shift, share, _self_product(centered).div_(count), cross)

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together."""
        count = self.count + other.count
        part = other.count / count
        spread = part * (1 - part)
        gap, share_gap = other.mean - self.mean, other.share - self.share
        return Moments(
            count,
            self.mean + part * gap,
            self.share + part * share_gap,
            self.gram.lerp(other.gram, part).addr_(gap, gap, alpha=spread),
            self.cross.lerp(other.cross, part).addr_(share_gap, gap, alpha=spread),
        )

    @property
    def varying(self) -> int:
        """How many features are not constant."""
        return int((self.gram.diagonal() > 0).sum())


def check_width(width: int) -> None:
    """Refuse features whose Gram matrix would not fit."""
    if not 1 <= width <= MAX_FEATURES:
        raise ValueError(
            f"There are {width:,} features for each image, and from 1 to {MAX_FEATURES:,} can be "
            'fitted. Pool them (pool="mean"), or choose another layer.'
        )


def _self_product(matrix: Tensor) -> Tensor:
    """matrixᵀ · matrix. torch has no symmetric product, so half is computed and then mirrored."""
    width = matrix.shape[1]
    product = matrix.new_empty(width, width)
    for start in range(0, width, _PANEL):
        stop = start + _PANEL
        panel = matrix[:, start:stop].T @ matrix[:, start:]
        product[start:stop, start:] = panel
        product[stop:, start:stop] = panel[:, _PANEL:].T
    return product
