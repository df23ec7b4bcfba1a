"""Inner products of centered kernel matrices, from which CKA follows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invwidgets.checks import Array

_TILE_ELEMENTS = 2**21


class Centered:
    """Features (n, d) that lie in blocks of rows, and are read centered and rescaled.

    It shares the blocks and never changes them. Centering happens in float64 whatever their type.
    """

    def __init__(self, blocks: Sequence[Tensor], device: torch.device) -> None:
        self.blocks, self.device = blocks, device
        self.count, self.width = sum(map(len, blocks)), blocks[0].shape[1]
        self.dtype = blocks[0].dtype
        # Subtracting a row first makes a constant column exactly zero, however large it is.
        self._origin = blocks[0][0].to(device, torch.float64)
        total, self._extent = torch.zeros_like(self._origin), 0.0
        for block in blocks:
            offsets = block.to(device) - self._origin
            total += offsets.sum(0)
            self._extent = max(self._extent, float(offsets.abs_().max()))
        self._mean = self._origin + total / self.count
        self.constant = self._extent == 0
        # The diagonal of the centered linear kernel.
        parts = [self._exact(block).square_().sum(1) for block in blocks]
        self.diagonal: Array = torch.cat(parts).cpu().numpy()

    def block(self, index: int) -> Tensor:
        """One block of rows."""
        return self._exact(self.blocks[index]).to(self.dtype)

    def whole(self) -> Tensor:
        """All rows."""
        return torch.cat([self.block(index) for index in range(len(self.blocks))])

    def _exact(self, block: Tensor) -> Tensor:
        centered = block.to(self.device, torch.float64, copy=True).sub_(self._mean)
        return centered.div_(self._extent or 1.0)


def prefers_gram_form(count: int, width: int, sets: int) -> bool:
    """Whether n × n kernels cost under half of d × d cross-products, for all pairs of `sets`."""
    return 2 * count * (width + 4 * sets) < (sets + 1) * width**2


def feature_form(
    left: Sequence[Centered], right: Sequence[Centered], pause: Callable[[], Any]
) -> Array:
    """‖XᵀY‖² for each X of `left` and each Y of `[*left, *right]`. `pause` is called in between."""
    products = np.zeros((len(left), len(left) + len(right)))
    per_tile = max(1, _TILE_ELEMENTS // (left[0].count * max(x.width for x in left)))
    for start in range(0, len(left), per_tile):
        tile = [x.whole() for x in left[start : start + per_tile]]
        for j, other in enumerate([*left, *right][start:], start):
            pause()
            y = tile[j - start] if j - start < len(tile) else other.whole()
            for i, x in enumerate(tile[: j - start + 1], start):
                products[i, j] = float((x.T @ y).double().square_().sum())
    square = products[:, : len(left)]
    square += np.triu(square, 1).T
    return products


def gram_form(sets: Sequence[Centered], pause: Callable[[], Any]) -> Array:
    """The same numbers for all pairs of `sets`, from one block of each n × n kernel at a time."""
    products = torch.zeros(len(sets), len(sets), dtype=torch.float64, device=sets[0].device)
    sizes = [len(block) for block in sets[0].blocks]
    buffer = products.new_empty(len(sets) * sizes[0] ** 2)
    for a, height in enumerate(sizes):
        rows = [x.block(a) for x in sets]
        for b, width in enumerate(sizes[a:], a):
            pause()
            kernels = buffer[: len(sets) * height * width].view(len(sets), -1)
            for kernel, row, x in zip(kernels, rows, sets, strict=True):
                kernel.copy_((row @ (row if a == b else x.block(b)).T).flatten())
            products.addmm_(kernels, kernels.T, alpha=1 if a == b else 2)
    return ((products + products.T) / 2).cpu().numpy()


def alignment(products: Array, diagonals: Array, debiased: bool) -> Array:
    """CKA (m, m) from the kernels' inner products (m, m) and diagonals (m, n); NaN if undefined."""
    floor = 1e-12 * np.diag(products)
    if debiased:
        # The unbiased HSIC estimator of Song et al., up to a factor that cancels.
        n, traces = diagonals.shape[1], diagonals.sum(1)
        overlap = np.einsum("in,jn->ij", diagonals, diagonals)
        products = products - n / (n - 2) * overlap + np.outer(traces, traces) / (n - 1) / (n - 2)
    own = np.diag(products)
    own = np.where(own > floor, own, np.nan)
    return np.clip(products / np.sqrt(np.outer(own, own)), -1, 1)
