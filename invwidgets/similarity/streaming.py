"""CKA of data that comes in batches."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from invwidgets.similarity import cka
from invwidgets.similarity.cka import check_kernel
from invwidgets.similarity.hsic import Centered, normalized, unbiased
from invwidgets.similarity.inputs import as_pair
from invwidgets.similarity.tiles import Matrix, spans
from invwidgets.validation import Array, known_keywords

_LEAST_ROWS = 4


class StreamingCKA:
    """Call `update(x, y)` for each batch of rows, and `value()` at any time.

    With the linear kernel and at most 4,096 features a side it is exact: it gives what `cka`
    gives on all rows, however they are batched. Otherwise it averages unbiased HSIC over the
    batches, as Nguyen, Raghu and Kornblith do; shuffle the rows then, and leave `debiased` on.

    >>> x, stream = np.random.default_rng(0).normal(size=(200, 5)), iw.StreamingCKA()
    >>> for batch in np.split(x, 4):
    ...     stream.update(batch, 2 * batch)
    >>> round(stream.value(), 6)
    1.0
    """

    @known_keywords
    def __init__(
        self, kernel: str = "linear", debiased: bool = True, threshold: float = 1.0
    ) -> None:
        check_kernel(kernel, threshold)
        self._kernel, self._debiased, self._threshold = kernel, debiased, threshold
        self._sums: _ExactSums | _MinibatchSums | None = None
        self._widths = (0, 0)

    @property
    def count(self) -> int:
        """How many rows `value` rests on."""
        return self._sums.count if self._sums else 0

    @property
    def exact(self) -> bool | None:
        """Whether `value` equals `cka` of all rows; None before the first batch."""
        return isinstance(self._sums, _ExactSums) if self._sums else None

    def update(self, x: Any, y: Any) -> None:
        """Add rows, in any form that `cka` takes. A batch that is refused changes nothing."""
        left, right = as_pair(x, y, 1)
        widths = left.width, right.width
        if self._sums and widths != self._widths:
            raise ValueError(
                f"This batch has {widths} features, and the first had {self._widths}. Give each "
                "batch as rows, also a single one."
            )
        sums = self._sums or self._begin(max(widths))
        sums.add(left, right)
        self._sums, self._widths = sums, widths

    def value(self) -> float:
        """The CKA of the rows so far."""
        least = _LEAST_ROWS if self._debiased else 2
        if self._sums is None or self.count < least:
            raise ValueError(f"CKA needs {least} rows, and has {self.count}. Call update().")
        if not self._sums.varies:
            raise ValueError("x or y is constant, so CKA is undefined. Give features that vary.")
        return cka.check_defined(self._sums.cka(self._debiased))

    def __repr__(self) -> str:
        kind = {None: "", True: ", exact", False: ", by minibatches"}[self.exact]
        return f"<StreamingCKA of {self.count:,} rows{kind}>"

    def _begin(self, width: int) -> "_ExactSums | _MinibatchSums":
        if self._kernel == "linear" and width <= cka.MOST_FEATURES:
            return _ExactSums()
        if not self._debiased:
            raise ValueError(
                f"With the RBF kernel or over {cka.MOST_FEATURES:,} features, batches give "
                "only the debiased CKA. Use debiased=True, or cka() on all rows."
            )
        return _MinibatchSums(self._kernel, self._threshold)


class _ExactSums:
    """Sums of products of u = (x, ‖x‖², 1), with x measured from the first row.

    Any centered product, and the kernels' diagonals that debiasing needs, follow from those.
    """

    def __init__(self) -> None:
        self.count, self._scales = 0, [0.0, 0.0]
        self._origins: list[Tensor] = []
        self._sums: dict[tuple[int, int], Tensor] = {}

    @property
    def varies(self) -> bool:
        return all(self._scales)

    def add(self, *pair: Centered) -> None:
        if not self._origins:
            self._origins = [z.matrix.read(z.device, slice(1))[0].clone() for z in pair]
        for cut in spans(pair[0].count, 2**21 // max(z.width for z in pair)):
            rows = [self._extended(side, z.matrix, cut) for side, z in enumerate(pair)]
            for a, b in ((0, 0), (0, 1), (1, 1)):
                if (a, b) not in self._sums:
                    self._sums[a, b] = rows[a].new_zeros(rows[a].shape[1], rows[b].shape[1])
                self._sums[a, b].addmm_(rows[a].T, rows[b])
        self.count += pair[0].count

    def cka(self, debiased: bool) -> float:
        n, products, overlap = self.count, np.empty((2, 2)), np.empty((2, 2))
        totals = [self._sums[side, side][-1] for side in (0, 1)]
        means = [total[:-2] / n for total in totals]
        # With these, ‖x − mean‖² = form · u.
        forms = [torch.cat([-2 * m, m.new_ones(1), (m @ m)[None]]) for m in means]
        for (a, b), sums in self._sums.items():
            cross = sums[:-2, :-2].addr(means[a], means[b], alpha=-n)
            products[a, b] = products[b, a] = cross.square_().sum()
            overlap[a, b] = overlap[b, a] = forms[a] @ sums @ forms[b]
        traces = np.array([float(form @ total) for form, total in zip(forms, totals, strict=True)])
        hsic = unbiased(products, overlap, traces, n) if debiased else products
        return normalized(hsic, products)[0, 1]

    def _extended(self, side: int, matrix: Matrix, cut: slice) -> Tensor:
        offsets = matrix.read(self._origins[side].device, cut) - self._origins[side]
        # Until a side varies, all its sums are 0, so its scale can be chosen late.
        self._scales[side] = self._scales[side] or float(offsets.abs().max())
        offsets /= self._scales[side] or 1
        norms = offsets.square().sum(1, keepdim=True)
        return torch.cat([offsets, norms, torch.ones_like(norms)], 1)


class _MinibatchSums:
    """Each batch's unbiased HSIC, weighted by its rows. One of under four waits for the next."""

    def __init__(self, kernel: str, threshold: float) -> None:
        self._kernel, self._threshold = kernel, threshold
        self.count, self._scales = 0, np.zeros(2)
        self._hsic: Array = np.zeros((2, 2))
        self._sizes: Array = np.zeros((2, 2))
        self._waiting: list[Tensor] = []

    @property
    def varies(self) -> bool:
        return bool(self._scales.all())

    def add(self, left: Centered, right: Centered) -> None:
        if self._waiting or left.count < _LEAST_ROWS:
            rows = [z.matrix.read(z.device).clone() for z in (left, right)]
            if self._waiting:
                rows = [torch.cat([a.to(b), b]) for a, b in zip(self._waiting, rows, strict=True)]
            if len(rows[0]) < _LEAST_ROWS:
                self._waiting = rows
                return
            left, right = (Centered(Matrix(each), each.device) for each in rows)
        products, diagonals = cka.pair_products(left, right, self._kernel, self._threshold)
        n, extents = left.count, np.array([left.extent, right.extent])
        self._scales = np.where(self._scales > 0, self._scales, extents)
        # Each batch comes rescaled by its own extent. An RBF kernel has no scale to restore.
        gains = extents / np.where(self._scales > 0, self._scales, 1)
        weights = (np.outer(gains, gains) ** 2 if self._kernel == "linear" else 1) / (n - 3)
        overlap = np.einsum("in,jn->ij", diagonals, diagonals)
        self._hsic += weights * unbiased(products, overlap, diagonals.sum(1), n)
        self._sizes += weights * products
        self.count, self._waiting = self.count + n, []

    def cka(self, debiased: bool) -> float:
        return normalized(self._hsic, self._sizes)[0, 1]
