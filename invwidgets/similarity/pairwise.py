"""Any of the views' measures between many representations, each of which is prepared once."""

from itertools import product

import numpy as np
from torch import Tensor

from invwidgets.features.spill import SpillStore
from invwidgets.runtime.progress import CancelCheck
from invwidgets.similarity import subspaces
from invwidgets.similarity.hsic import Centered, alignment, feature_form, gram_form, sampled_form
from invwidgets.similarity.subspaces import Directions, directions
from invwidgets.similarity.tiles import ALL, Matrix, spans
from invwidgets.validation import Array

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


# The Gram form takes time by the square of the images. Past this many, it samples pairs of them.
EXACT_IMAGES, BATCH = 3000, 500

# It also starts afresh each time, so it waits until there are this many times more slots.
_GROWTH = 3


class Alignments:
    """Linear CKA between the features of all slots."""

    def __init__(self, slots: int, count: int, width: int, seed: int) -> None:
        self.done = np.zeros(slots, bool)
        self.error = 0.0  # the largest standard error of a cell
        self._features: dict[int, Centered] = {}
        self._products = np.full((slots, slots), np.nan)
        self._diagonals = np.zeros((slots, count))
        # Whether n × n kernels cost under half of d × d cross-products.
        self._wide = 2 * min(count, EXACT_IMAGES) * (width + 4 * slots) < (slots + 1) * width**2
        self._batches = []
        if self._wide and count > EXACT_IMAGES:
            # The images' own order is stratified, so neighbors in it are no fair sample of pairs.
            order = np.random.default_rng(seed).permutation(count)
            self._batches = [np.sort(order[span]) for span in spans(count, BATCH)]

    def add(self, slot: int, features: Centered) -> None:
        """Take in one slot's features. The work waits for `update`."""
        self._features[slot] = features
        self._diagonals[slot] = features.diagonal

    def update(self, check_cancelled: CancelCheck) -> None:
        """Compute the cells of new slots; all of them, once every slot is in."""
        old = [slot for slot in self._features if self.done[slot]]
        new = [slot for slot in self._features if not self.done[slot]]
        present, slots = len(self._features), len(self.done)
        worth_it = _GROWTH * len(old) <= present <= max(9, slots / _GROWTH) or present == slots
        if not new or (self._wide and not worth_it):
            return
        if self._wide:
            new, old = old + new, []
        fresh, known = ([self._features[slot] for slot in part] for part in (new, old))
        if self._batches:
            products, self.error = sampled_form(fresh, check_cancelled, self._batches)
        else:
            products = (
                gram_form(fresh, check_cancelled)
                if self._wide
                else feature_form(fresh, known, check_cancelled)
            )
        self._products[np.ix_(new, new + old)] = products
        self._products[np.ix_(new + old, new)] = products.T
        self.done[new] = True

    def matrix(self, debiased: bool) -> Array:
        """(slots, slots)."""
        return alignment(self._products, self._diagonals, debiased)


class Likenesses:
    """SVCCA, PWCCA or Procrustes between the features of all slots."""

    def __init__(self, slots: int, measure: str, shelf: SpillStore) -> None:
        self.matrix, self.scorer = np.full((slots, slots), np.nan), Scorer(measure)
        self._shelf, self._known = shelf, np.zeros((slots, slots), bool)
        self._features: dict[int, Centered] = {}
        self._kept: dict[int, list[Matrix]] = {}

    def add(self, slot: int, features: Centered) -> None:
        """Take in one slot's features. The work waits for `update`."""
        self._features[slot] = features

    def update(self, check_cancelled: CancelCheck) -> None:
        """Compute the missing cells."""
        for i, j in product(self._features, repeat=2):
            if not self._known[i, j]:
                check_cancelled()
                self.matrix[i, j] = self.scorer.of_directions(self._of(i), self._of(j))
                self._known[i, j] = True
                if self.scorer.measure != "pwcca":  # That one weights by one side.
                    self.matrix[j, i], self._known[j, i] = self.matrix[i, j], True

    def _of(self, slot: int) -> Directions:
        features = self._features[slot]
        if slot not in self._kept:
            parts = directions(features, self.scorer.measure)
            self._kept[slot] = [self._shelf.keep(part) for part in parts if part is not None]
        return Directions(*(part.read(features.device) for part in self._kept[slot]))
