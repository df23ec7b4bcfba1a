"""Inner products of centered kernel matrices, from which CKA follows."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invwidgets.similarity.tiles import ALL, Matrix, spans
from invwidgets.validation import Array

_TILE_ELEMENTS = 2**21  # the most numbers that are read at once
_KEPT_ELEMENTS = 2**23  # of the rows that the Gram form holds for all sets together
_COLUMNS = 8192  # the widest tile


class Centered:
    """Features (n, d) that are read in tiles, centered and rescaled."""

    def __init__(self, matrix: Matrix, device: torch.device) -> None:
        self.matrix, self.device = matrix, device
        self.count, self.width = matrix.count, matrix.width
        self.column_spans = spans(self.width, _COLUMNS)
        row_spans = spans(self.count, _TILE_ELEMENTS // min(self.width, _COLUMNS))
        # Subtracting a row first makes a constant column exactly zero, however large it is.
        self._first = matrix.read(device, slice(1))[0].clone()
        total = torch.zeros_like(self._first, dtype=torch.float64)
        extent = self._first.new_zeros(())
        for rows in row_spans:
            for columns in self.column_spans:
                offsets = matrix.read(device, rows, columns) - self._first[columns]
                total[columns] += offsets.sum(0)
                extent = torch.maximum(extent, offsets.abs_().max())
        self.extent = float(extent)  # 0 for constant features; not finite if a value is not
        self._shift = (total / self.count).to(matrix.dtype)
        # The diagonal of the centered linear kernel.
        diagonal = total.new_zeros(self.count)
        for rows in row_spans:
            for columns in self.column_spans:
                diagonal[rows] += self.tile(rows, columns).square_().sum(1)
        self.diagonal: Array = diagonal.cpu().numpy()

    def tile(self, rows: slice | Array = ALL, columns: slice = ALL) -> Tensor:
        """Some rows and columns of the centered features, as a new tensor."""
        offsets = self.matrix.read(self.device, rows, columns) - self._first[columns]
        return offsets.sub_(self._shift[columns]).div_(self.extent or 1.0)

    def kernel(self, top: slice | Array, side: slice | Array) -> Tensor:
        """The centered linear kernel between the rows `top` and the rows `side`, in float64."""
        total = self._first.new_zeros((), dtype=torch.float64)
        for columns in self.column_spans:
            rows = self.tile(top, columns)
            total = total + (rows @ (rows if side is top else self.tile(side, columns)).T).double()
        return total


def feature_form(
    left: Sequence[Centered], right: Sequence[Centered], check_cancelled: Callable[[], Any]
) -> Array:
    """‖XᵀY‖² for each X of `left` (rows) and each Y of `[*left, *right]`, from d × d products."""
    sets = [*left, *right]
    products, widest = np.zeros((len(left), len(sets))), max(x.width for x in sets)
    # Sets go in groups, so that a tile is read once for many products.
    groups = [range(len(sets))[span] for span in spans(len(sets), 1024 // widest)]
    for first, second in combinations_with_replacement(groups, 2):
        pairs = [(i, j) for i in first for j in second if i <= j and i < len(left)]
        needed = {index for pair in pairs for index in pair}
        sums: dict[tuple[int, int], Tensor] = {}
        for rows in spans(sets[0].count, max(2048, _TILE_ELEMENTS // (widest * len(first)))):
            check_cancelled()
            tiles = {index: sets[index].tile(rows) for index in needed}
            for i, j in pairs:
                part = (tiles[i].T @ tiles[j]).double()
                sums[i, j] = part.add_(sums[i, j]) if (i, j) in sums else part
        for pair, cross in sums.items():
            products[pair] = float(cross.square_().sum())
    square = products[:, : len(left)]
    square += np.triu(square, 1).T
    return products


def gram_form(
    sets: Sequence[Centered], check_cancelled: Callable[[], Any], rows: Array | None = None
) -> Array:
    """‖XᵀY‖² (m, m) for all pairs of the m `sets`, from one tile of each n × n kernel at a time.

    With `rows`, only the kernels' entries between those rows count.
    """
    products = torch.zeros(len(sets), len(sets), dtype=torch.float64, device=sets[0].device)
    columns = sum(min(x.width, _COLUMNS) for x in sets)
    height = min(max(128, _KEPT_ELEMENTS // columns), int((_TILE_ELEMENTS / len(sets)) ** 0.5))
    cuts = spans(sets[0].count if rows is None else len(rows), height)
    parts = [cut if rows is None else rows[cut] for cut in cuts]
    sizes = [cut.stop - cut.start for cut in cuts]
    buffer = products.new_empty(len(sets) * max(sizes) ** 2)
    for a, top in enumerate(parts):
        kept = [x.tile(top) if len(x.column_spans) == 1 else None for x in sets]
        for b, side in enumerate(parts[a:], a):
            check_cancelled()
            kernels = buffer[: len(sets) * sizes[a] * sizes[b]].view(len(sets), sizes[a], -1)
            for kernel, tile, x in zip(kernels, kept, sets, strict=True):
                if tile is None:
                    kernel.copy_(x.kernel(top, side))
                else:
                    kernel.copy_(tile @ (tile if a == b else x.tile(side)).T)
            flat = kernels.flatten(1)
            products.addmm_(flat, flat.T, alpha=1 if a == b else 2)
    return ((products + products.T) / 2).cpu().numpy()


def alignment(products: Array, diagonals: Array, debiased: bool) -> Array:
    """CKA (m, m) from the kernels' inner products (m, m) and diagonals (m, n); NaN if undefined."""
    if not debiased:
        return normalized(products, products)
    overlap = np.einsum("in,jn->ij", diagonals, diagonals)
    return normalized(unbiased(products, overlap, diagonals.sum(1), diagonals.shape[1]), products)


def unbiased(products: Array, overlap: Array, traces: Array, n: int) -> Array:
    """n (n − 3) times the HSIC estimator of Song et al. `overlap` is the diagonals' products."""
    return products - n / (n - 2) * overlap + np.outer(traces, traces) / (n - 1) / (n - 2)


def normalized(hsic: Array, products: Array) -> Array:
    """CKA (m, m) from `hsic`; NaN for a side whose own HSIC is lost in rounding `products`."""
    own = np.diag(hsic)
    own = np.where(own > 1e-12 * np.diag(products), own, np.nan)
    return np.clip(hsic / np.sqrt(np.outer(own, own)), -1, 1)


def sampled_form(
    sets: Sequence[Centered], check_cancelled: Callable[[], Any], batches: Sequence[Array]
) -> tuple[Array, float]:
    """An estimate of `gram_form`, and the largest standard error that it gives any CKA.

    Of the kernels' entries off the diagonal, only those within the random `batches` are computed.
    The error is a jackknife's over the batches. It leans high, as it counts in what differs
    between batches but cancels over all of them.
    """
    diagonals = np.stack([x.diagonal for x in sets])
    own = np.array([np.einsum("in,jn->ij", diagonals[:, b], diagonals[:, b]) for b in batches])
    between = np.array([gram_form(sets, check_cancelled, batch) for batch in batches]) - own
    pairs, count = np.array([len(b) * (len(b) - 1) for b in batches]), diagonals.shape[1]

    def from_batches(taken: Array) -> Array:
        return own.sum(0) + between[taken].sum(0) * (count * (count - 1) / pairs[taken].sum())

    every = np.arange(len(batches))
    without = [from_batches(every != left_out) for left_out in every]
    spread = [
        np.std([alignment(each, diagonals, debiased) for each in without], axis=0)
        for debiased in (False, True)
    ]
    return from_batches(every), float(np.nan_to_num(spread).max() * np.sqrt(len(batches) - 1))
