"""All that a least-squares fit needs to know about features and labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invwidgets.checks import Array
from invwidgets.sparse.centering import center

# A Gram matrix of this width takes 0.5 GB, and an analysis holds three.
MAX_FEATURES = 8192

_TILE_ROWS, _FEW = 700, 5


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
        few = features[torch.from_numpy(rows[:: -(-count // _FEW)])]
        middle = few.median(0).values.double()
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
