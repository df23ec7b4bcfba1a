"""The moments of scaled features and their labels: all that a least-squares fit needs."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from invwidgets.sparse.solver_cpu import kernel
from invwidgets.validation import Array

# A Gram matrix of this width takes 0.5 GB, and an analysis holds three.
MAX_FEATURES = 8192

# Features are converted to float64 in tiles of this many rows, or columns.
_TILE_ROWS, _TILE_COLUMNS = 700, 256
_MEDIAN_ROWS = 5


@dataclass(frozen=True, eq=False)
class Moments:
    """Means and covariances of features Z (n, d) and one-hot labels Y (n, classes), in float64."""

    count: int
    mean: Tensor  # (d,)
    share: Tensor  # (classes,): the mean of Y
    gram: Tensor  # (d, d): the covariance of Z, divided by n
    cross: Tensor  # (classes, d): the covariance of Y and Z

    @classmethod
    def of(
        cls,
        features: Tensor,
        codes: Array,
        classes: int,
        rows: Array | None = None,
        origin: Tensor | None = None,
        factor: Tensor | None = None,
    ) -> "Moments":
        """The moments of (features[rows] − origin) · factor, whose class indices are `codes`."""
        rows = np.arange(len(features)) if rows is None else rows
        count, width = len(rows), features.shape[1]
        # The median of a few rows is near enough to the mean to keep the digits, and it makes a
        # constant column exactly zero.
        few = features[torch.from_numpy(rows[:: -(-count // _MEDIAN_ROWS)])]
        middle = few.sort(0).values[(len(few) - 1) // 2].double()  # `median` is not deterministic.
        factor = torch.ones_like(middle) if factor is None else factor
        sums, gram = middle.new_zeros(classes, width), middle.new_zeros(width, width)
        # torch has no symmetric product, so half is computed in panels, and then mirrored.
        size, height = 256 if width > 512 else 64, max(_TILE_ROWS, width)
        panels = [(start, start + size) for start in range(0, width, size)]
        for span in (slice(start, start + height) for start in range(0, count, height)):
            tile = center(features, rows[span], codes[span], middle, factor, sums)
            for start, stop in panels:
                gram[start:stop, start:].addmm_(
                    tile[:, start:stop].T, tile[:, start:], alpha=1 / count
                )
        for start, stop in panels[:-1]:
            gram[stop:, start:stop] = gram[start:stop, stop:].T
        shift = sums.div_(count).sum(0)
        share = torch.from_numpy(np.bincount(codes, minlength=classes) / count).to(middle.device)
        mean = shift.addcmul(middle if origin is None else middle - origin, factor)
        gram.addr_(shift, shift, alpha=-1)
        return cls(count, mean, share, gram, sums.addr_(share, shift, alpha=-1))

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

    def cpu(self) -> "Moments":
        """The same on the CPU."""
        return Moments(
            self.count, *(each.cpu() for each in (self.mean, self.share, self.gram, self.cross))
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


def is_compiled(features: Tensor) -> bool:
    """Whether numba's loop centers these features; otherwise torch does."""
    return features.is_cpu


def center(
    features: Tensor, rows: Array, codes: Array, middle: Tensor, factor: Tensor, sums: Tensor
) -> Tensor:
    """(features[rows] − middle) · factor. Each row is also added to `sums` at its code."""
    if not is_compiled(features):
        tile = (features[rows] - middle).mul_(factor)
        # A product, because atomic additions on a GPU come in a different order each time.
        sums.addmm_(torch.from_numpy(np.arange(len(sums))[:, None] == codes).to(tile), tile)
        return tile
    tile = middle.new_empty(len(rows), len(middle))
    _center(rows, codes, *(each.numpy() for each in (features, middle, factor, sums, tile)))
    return tile


@partial(kernel, reorders=False)
def _center(
    rows: Array,
    codes: Array,
    features: Array,
    middle: Array,
    factor: Array,
    sums: Array,
    out: Array,
) -> None:
    for position in range(len(rows)):
        row, target, total = features[rows[position]], out[position], sums[codes[position]]
        for j in range(len(middle)):
            target[j] = (row[j] - middle[j]) * factor[j]
        for j in range(len(middle)):
            total[j] += target[j]


class Scaler:
    """Centers features on the mean of `reference` (n, d), and divides them by its spread.

    `scale` is "global" for one divisor, the root-mean-square standard deviation of the features
    that vary, or "feature" for one each. A sparse layer's bias absorbs the centering.
    """

    def __init__(self, reference: Tensor, scale: str) -> None:
        varies, first = varying_features(reference), reference[0].double()
        # Dividing by it first keeps the squares of huge and tiny features in range.
        extent = ((reference.amax(0).double() - reference.amin(0)) * varies).max()
        extent = extent if varies.any() else extent + 1
        parts = [
            torch.std_mean((part.double() - part[0]).div_(extent), 0, correction=0)
            for part in reference.split(_TILE_COLUMNS, 1)
        ]
        spread, shift = (torch.cat(each) for each in zip(*parts, strict=True))
        self._mean, divisor = first + shift * extent, torch.ones_like(first)
        if varies.any():
            divisor *= spread[varies].square().mean().sqrt() * extent
            if scale == "feature":
                divisor = torch.where(varies, spread * extent, divisor)
        self._factor = 1 / divisor

    def moments(self, features: Tensor, rows: Array, codes: Array, classes: int) -> Moments:
        """The moments of the scaled `features[rows]`, whose class indices are `codes`."""
        varies = varying_features(features)
        moments = Moments.of(features, codes, classes, rows, self._mean, self._factor * varies)
        level = (features[0] - self._mean) * self._factor
        return replace(moments, mean=torch.where(varies, moments.mean, level))

    def divided(self, moments: Moments, gain: float) -> Moments:
        """What `moments` would be if the features had been divided by `gain`."""
        origin = self._mean * self._factor
        mean = (moments.mean + origin) / gain - origin if gain != 1 else moments.mean
        return replace(moments, mean=mean, gram=moments.gram / gain**2, cross=moments.cross / gain)

    def columns(self, features: Tensor) -> Array:
        """The scaled `features` (n, d) as an array (d, n) of float32."""
        return (features - self._mean).mul_(self._factor).float().T.contiguous().cpu().numpy()

    def folded(self, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Convert `weights` (classes, d) and `bias` from scaled features to unscaled ones."""
        weights = weights * self._factor
        return weights, bias - weights @ self._mean


def varying_features(features: Tensor) -> Tensor:
    """Which of the `features` (n, d) vary by more than their last digit, (d,)."""
    low, high = features.amin(0), features.amax(0)
    return high - low > 2 * torch.finfo(features.dtype).eps * high.abs()
