"""A similarity measure between many representations, each of which is prepared only once.

`SimilarityScorer` compares chosen pairs, such as the layers of two models. `CKAMatrix` and
`SubspaceMatrix` compare all slots of a sweep with each other, and grow as their features arrive:
`add` slots, `update`, and read `matrix`, which has NaN where a cell is undefined or not computed.
An `update` that was cancelled can resume.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from torch import Tensor

from invwidgets.runtime.progress import CancelCheck
from invwidgets.similarity import subspaces
from invwidgets.similarity.hsic import Centered, alignment, feature_form, gram_form, sampled_form
from invwidgets.similarity.subspaces import Directions
from invwidgets.similarity.tiles import ALL, Matrix, spans
from invwidgets.validation import Array

# Up to this many rows, a `Representation` for CKA keeps its kernel and lets its features go.
_KERNEL_ROWS = 1024
# The Gram form takes time by the square of the images. Past EXACT_IMAGES, it takes only the pairs
# within random batches of BATCH images.
EXACT_IMAGES, BATCH = 3000, 500
# The Gram form starts afresh each time, so it waits until there are this many times more slots.
_GROWTH = 3


class Representation:
    """What one measure needs of features (n, d). It does not hold on to `features` itself.

    It is computed on the features' device and kept on the CPU, since there is one for each layer.
    """

    def __init__(self, features: Centered, measure: str) -> None:
        self.directions: Directions | None = None
        self.diagonal = features.diagonal
        self._kernel: Tensor | None = None
        self._values: Tensor | None = None
        if measure == "cka":
            if features.count <= max(_KERNEL_ROWS, features.width):
                self._kernel = features.kernel(ALL, ALL).cpu()
            else:
                self._values = features.tile().cpu()
            self.squared_norm = self.kernel_product(self)
        else:
            basis, loadings = subspaces.directions(features, measure)
            self.directions = Directions(basis.cpu(), None if loadings is None else loadings.cpu())

    def kernel_product(self, other: "Representation") -> float:
        """The inner product of the two representations' centered linear kernels."""
        if self._kernel is not None and other._kernel is not None:
            return float(self._kernel.flatten() @ other._kernel.flatten())
        if self._values is None:
            return other.kernel_product(self)
        if other._kernel is not None:
            values = self._values.double()
            return float((other._kernel @ values).mul_(values).sum())
        assert other._values is not None
        return float((self._values.T @ other._values.to(self._values)).double().square_().sum())


class SimilarityScorer:
    """Compares pairs by one measure, and collects the cautions that apply to any of them."""

    def __init__(self, measure: str) -> None:
        self.measure = measure
        self._images = self._images_needed = 0

    def __call__(self, x: Representation, y: Representation) -> float:
        """The similarity of x and y, with CKA debiased; NaN if it is undefined."""
        if x.directions and y.directions:
            return self.compare_directions(x.directions, y.directions)
        shared = x.kernel_product(y)
        products = np.array([[x.squared_norm, shared], [shared, y.squared_norm]])
        return float(alignment(products, np.stack([x.diagonal, y.diagonal]), debiased=True)[0, 1])

    def compare_directions(self, x: Directions, y: Directions) -> float:
        """SVCCA, PWCCA or Procrustes between two decomposed sides; NaN if it is undefined."""
        self._images = len(x.basis)
        self._images_needed = max(self._images_needed, subspaces.rows_needed(self.measure, x, y))
        return subspaces.similarity(self.measure, x, y)

    @property
    def notes(self) -> tuple[str, ...]:
        """A caution if any pair so far had too few images for the measure; otherwise empty."""
        if not self._images_needed:
            return ()
        return (subspaces.too_few_rows_note(self.measure, self._images, self._images_needed),)


class CKAMatrix:
    """Linear CKA between all slots, each with features of shape (count, width).

    Attributes:
        done: (slots,), true for the slots whose cells with each other are computed.
        error: The largest standard error of a cell; 0 unless pairs of images were sampled.
    """

    def __init__(self, slots: int, count: int, width: int, seed: int) -> None:
        self.done, self.error = np.zeros(slots, bool), 0.0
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
        """Take in one slot's features (n, d). The work waits for `update`."""
        self._features[slot] = features

    def update(self, check_cancelled: CancelCheck) -> None:
        """Compute the cells of new slots. For wide features, wait until enough are new."""
        old = [slot for slot in self._features if self.done[slot]]
        new = [slot for slot in self._features if not self.done[slot]]
        present, slots = len(self._features), len(self.done)
        worth_it = _GROWTH * len(old) <= present <= max(9, slots / _GROWTH) or present == slots
        if not new or (self._wide and not worth_it):
            return
        if self._wide:
            new, old = old + new, []
        new_features = [self._features[slot] for slot in new]
        if self._batches:
            products, self.error = sampled_form(new_features, check_cancelled, self._batches)
        elif self._wide:
            products = gram_form(new_features, check_cancelled)
        else:
            old_features = [self._features[slot] for slot in old]
            products = feature_form(new_features, old_features, check_cancelled)
        self._products[np.ix_(new, new + old)] = products
        self._products[np.ix_(new + old, new)] = products.T
        self._diagonals[new] = [features.diagonal for features in new_features]
        self.done[new] = True

    def matrix(self, debiased: bool = True) -> Array:
        """CKA (slots, slots), by the unbiased HSIC estimator or by the plain one."""
        return alignment(self._products, self._diagonals, debiased)

    @property
    def notes(self) -> tuple[str, ...]:
        """The standard error, if CKA was estimated from a sample of pairs; otherwise empty."""
        if not self.error:
            return ()
        return (
            f"CKA is estimated, from the pairs within random batches of {BATCH} images. Its "
            f"standard error is at most {self.error:.2g}.",
        )


class SubspaceMatrix:
    """SVCCA, PWCCA or Procrustes between all slots.

    Each slot is decomposed once, and `keep` stores the parts, which can be as large as the
    features, until they are read again.
    """

    def __init__(self, slots: int, measure: str, keep: Callable[[Tensor], Matrix]) -> None:
        self._features: dict[int, Centered] = {}
        self._scorer, self._keep = SimilarityScorer(measure), keep
        self._cells = np.full((slots, slots), np.nan)
        self._computed = np.zeros((slots, slots), bool)
        self._parts: dict[int, list[Matrix]] = {}

    def add(self, slot: int, features: Centered) -> None:
        """Take in one slot's features (n, d). The work waits for `update`."""
        self._features[slot] = features

    def update(self, check_cancelled: CancelCheck) -> None:
        """Compute the missing cells between all added slots."""
        for i, j in product(self._features, repeat=2):
            if not self._computed[i, j]:
                check_cancelled()
                cell = self._scorer.compare_directions(self._directions(i), self._directions(j))
                self._cells[i, j], self._computed[i, j] = cell, True
                if self._scorer.measure != "pwcca":  # That one weights by one side.
                    self._cells[j, i], self._computed[j, i] = cell, True

    def matrix(self) -> Array:
        """The measure (slots, slots). For PWCCA it is not symmetric."""
        return self._cells.copy()

    @property
    def notes(self) -> tuple[str, ...]:
        """A caution if there are too few images for the measure; otherwise empty."""
        return self._scorer.notes

    def _directions(self, slot: int) -> Directions:
        features = self._features[slot]
        if slot not in self._parts:
            parts = subspaces.directions(features, self._scorer.measure)
            self._parts[slot] = [self._keep(part) for part in parts if part is not None]
        return Directions(*(part.read(features.device) for part in self._parts[slot]))
