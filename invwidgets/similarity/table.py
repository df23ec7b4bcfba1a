"""Any of the views' measures between many representations, each of which is prepared once."""

import numpy as np
from torch import Tensor

from invwidgets.similarity import subspaces
from invwidgets.similarity.hsic import Centered, alignment
from invwidgets.similarity.matrix import ALL

# Up to this many rows, CKA keeps a side's kernel and lets its features go.
_KERNEL_ROWS = 1024


class Prepared:
    """What one measure needs of one representation. It does not hold on to `features`."""

    def __init__(self, features: Centered, measure: str) -> None:
        self.directions = None if measure == "cka" else subspaces.directions(features, measure)
        self.diagonal = features.diagonal
        self._kernel: Tensor | None = None
        self._values: Tensor | None = None
        if measure == "cka":
            if features.count <= max(_KERNEL_ROWS, features.width):
                self._kernel = features.kernel(ALL, ALL)
            else:
                self._values = features.tile()
            self.own = self.product(self)

    def product(self, other: "Prepared") -> float:
        """The inner product of the two linear kernels."""
        if self._kernel is not None and other._kernel is not None:
            return float(self._kernel.flatten() @ other._kernel.flatten())
        if self._values is None:
            return other.product(self)
        if other._kernel is not None:
            values = self._values.double()
            return float((other._kernel @ values).mul_(values).sum())
        assert other._values is not None
        return float((self._values.T @ other._values.to(self._values)).double().square_().sum())


class Scorer:
    """Compares by one measure, and remembers what there is to beware of."""

    def __init__(self, measure: str) -> None:
        self.measure = measure
        self._count = self._needed = 0

    def __call__(self, x: Prepared, y: Prepared) -> float:
        """NaN if it is undefined."""
        if x.directions and y.directions:
            return self.of_directions(x.directions, y.directions)
        shared = x.product(y)
        products = np.array([[x.own, shared], [shared, y.own]])
        return float(alignment(products, np.stack([x.diagonal, y.diagonal]), debiased=True)[0, 1])

    def of_directions(self, x: subspaces.Directions, y: subspaces.Directions) -> float:
        """The same, for the measures other than CKA."""
        self._count = len(x.basis)
        self._needed = max(self._needed, subspaces.shortage(self.measure, x, y))
        return subspaces.between(self.measure, x, y)

    @property
    def caution(self) -> str:
        """Says if there were too few samples."""
        return subspaces.too_few(self.measure, self._count, self._needed) if self._needed else ""
