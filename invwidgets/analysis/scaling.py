"""Puts the features of every transform on the scale of the reference."""

import torch
from torch import Tensor


class Scaler:
    """Centers on the reference's mean, and divides by its spread.

    `scale` is "global" for one divisor, the root-mean-square standard deviation of the features
    that vary, or "feature" for one each. The layers' biases absorb the centering.
    """

    def __init__(self, reference: Tensor, scale: str) -> None:
        self._rounding = 2 * torch.finfo(reference.dtype).eps
        exact = reference.double()
        offsets = exact - exact[0]
        self._mean = exact[0] + offsets.mean(0)
        varies = self._varies(reference)
        self._divisor = torch.ones_like(self._mean)
        if varies.any():
            # Dividing first keeps the squares of huge and tiny features in range.
            extent = offsets[:, varies].abs().max()
            spread = (offsets / extent).std(0, correction=0)
            self._divisor *= spread[varies].square().mean().sqrt() * extent
            if scale == "feature":
                self._divisor = torch.where(varies, spread * extent, self._divisor)

    def __call__(self, features: Tensor) -> Tensor:
        """(n, d) features, scaled, in float64."""
        scaled = features.to(torch.float64, copy=True).sub_(self._mean).div_(self._divisor)
        still = ~self._varies(features)
        scaled[:, still] = scaled[0, still]
        return scaled

    def _varies(self, features: Tensor) -> Tensor:
        """Which features vary by more than their last digit."""
        low, high = features.amin(0), features.amax(0)
        return high - low > self._rounding * high.abs()
