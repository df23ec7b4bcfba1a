"""Puts the features of every transform on the scale of the reference."""

from dataclasses import replace

import torch
from torch import Tensor

from invwidgets.checks import Array
from invwidgets.sparse.moments import Moments

_COLUMNS = 256


class Scaler:
    """Centers on the reference's mean, and divides by its spread.

    `scale` is "global" for one divisor, the root-mean-square standard deviation of the features
    that vary, or "feature" for one each. The layers' biases absorb the centering.
    """

    def __init__(self, reference: Tensor, scale: str) -> None:
        self._rounding = 2 * torch.finfo(reference.dtype).eps
        varies, first = self._varies(reference), reference[0].double()
        # Dividing by it first keeps the squares of huge and tiny features in range.
        extent = ((reference.amax(0).double() - reference.amin(0)) * varies).max()
        extent = extent if varies.any() else extent + 1
        parts = [
            torch.std_mean((part.double() - part[0]).div_(extent), 0, correction=0)
            for part in reference.split(_COLUMNS, 1)
        ]
        spread, shift = (torch.cat(each) for each in zip(*parts, strict=True))
        self._mean, divisor = first + shift * extent, torch.ones_like(first)
        if varies.any():
            divisor *= spread[varies].square().mean().sqrt() * extent
            if scale == "feature":
                divisor = torch.where(varies, spread * extent, divisor)
        self._factor = 1 / divisor

    def moments(self, features: Tensor, rows: Array, codes: Array, classes: int) -> Moments:
        """Those of the scaled `features[rows]`, whose classes are `codes`."""
        varies = self._varies(features)
        found = Moments.of(features, codes, classes, rows, self._mean, self._factor * varies)
        level = (features[0] - self._mean) * self._factor
        return replace(found, mean=torch.where(varies, found.mean, level))

    def divided(self, moments: Moments, gain: float) -> Moments:
        """What `moments` would be if the features had been divided by `gain`."""
        origin = self._mean * self._factor
        mean = (moments.mean + origin) / gain - origin if gain != 1 else moments.mean
        return replace(moments, mean=mean, gram=moments.gram / gain**2, cross=moments.cross / gain)

    def columns(self, features: Tensor) -> Array:
        """The scaled `features`, transposed, in float32 on the CPU."""
        return (features - self._mean).mul_(self._factor).float().T.contiguous().cpu().numpy()

    def folded(self, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """A layer on the scaled features, as one on the features themselves."""
        weights = weights * self._factor
        return weights, bias - weights @ self._mean

    def _varies(self, features: Tensor) -> Tensor:
        """Which features vary by more than their last digit."""
        low, high = features.amin(0), features.amax(0)
        return high - low > self._rounding * high.abs()
