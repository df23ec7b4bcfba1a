"""What an analysis found, as plain data: no model and no images.

Arrays over transforms are indexed by *slot*. The first τ slots are the sweep's values. If the
untransformed images, the reference, are not among them, they take one more slot at the end.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invwidgets.checks import Array
from invwidgets.measures.associativity import Associativity
from invwidgets.measures.behavior import Behavior
from invwidgets.measures.divergences import custom_matrix, custom_value
from invwidgets.measures.names import Divergence
from invwidgets.measures.verdict import Verdict
from invwidgets.models.layers import Layer
from invwidgets.sparse.path import SparsePath, rows_of


@dataclass(frozen=True, eq=False)
class Subject:
    """What was analyzed."""

    model: str
    layer: str  # where the features were taken, in words
    width: int  # d
    transform: str
    unit: str
    values: Array  # (τ,)
    reference: int  # the reference's slot
    class_names: tuple[str, ...]
    layers: tuple[Layer, ...] = ()  # the model's other layers that could be analyzed

    @property
    def slots(self) -> int:
        """τ, or τ + 1."""
        return max(len(self.values), self.reference + 1)

    @property
    def axis_label(self) -> str:
        """The transform with its unit."""
        return f"{self.transform} ({self.unit.strip()})" if self.unit else self.transform

    @cached_property
    def places(self) -> list[str]:
        """The values as text, with no more digits than tell them apart."""
        digits = 3
        while len({f"{value:.{digits}g}" for value in self.values}) < len(self.values):
            digits += 1
        rounded = (float(f"{value:.{digits}g}") for value in self.values)
        return [f"{value:.{max(digits, 6)}g}".replace("-", "−") + self.unit for value in rounded]


@dataclass(frozen=True, eq=False)
class Predictions:
    """The predictions behind the behavior, for m of the images."""

    images: Array  # (m,) positions in the user's data
    truth: Array  # (m,) indices into the class names
    chosen: Array  # (τ, m) indices into `names`; −1 where not yet computed
    names: tuple[str, ...]  # the class names, then the head's other outputs
    comparable: bool  # whether `chosen` can be held against `truth`


@dataclass(frozen=True, eq=False)
class Findings:
    """One snapshot of an analysis. Cells that are not yet computed, or are undefined, hold NaN."""

    subject: Subject
    indices: Array  # (n,) the positions of the analyzed images in the user's data
    held_out: Array  # (n,)
    paths: tuple[SparsePath | None, ...]  # (slots,)
    divergences: dict[str, Array]  # (slots, slots) each
    halves: tuple[SparsePath, ...]  # fitted on two halves of the reference
    variability: dict[str, float]
    associativity: Associativity
    cka_done: Array  # (slots,): on wide features, CKA lags behind the paths
    cka_plain: Array  # (slots, slots)
    cka_debiased: Array
    transfer: Array  # (k, slots, slots)
    predictions: Predictions
    behavior: Behavior
    verdict: Verdict | None  # None until the analysis is complete
    converged: bool
    notes: tuple[str, ...]

    @property
    def steps(self) -> int:
        """τ."""
        return len(self.subject.values)

    @property
    def lambdas(self) -> Array:
        """(k,), falling."""
        return self.associativity.combined.lambdas

    @property
    def done(self) -> Array:
        """Which of the τ transforms are computed."""
        return np.array([path is not None for path in self.paths[: self.steps]])

    @property
    def nbytes(self) -> int:
        """About how much memory this holds."""
        paths = [*self.paths, *self.halves, *self.associativity.merged.values()]
        arrays = (self.transfer, self.predictions.chosen, *self.divergences.values())
        weights = sum(rows_of(path).nnz for path in paths if path)
        return 16 * weights + sum(array.nbytes for array in arrays)

    def over_sweep(self, matrix: Array) -> Array:
        """The (τ, τ) part of a matrix over slots, as a copy."""
        return matrix[: self.steps, : self.steps].copy()

    def matrix(self, divergence: Divergence) -> Array:
        """The invariance matrix, (τ, τ)."""
        if callable(divergence):
            return custom_matrix(divergence, self.paths[: self.steps])
        return self.over_sweep(self.divergences[divergence])

    def sampling_variability(self, divergence: Divergence) -> float:
        """The divergence between the two halves' paths."""
        if not callable(divergence):
            return self.variability[divergence]
        halves = [half.weights for half in self.halves]
        return custom_value(divergence, *halves) if len(halves) == 2 else np.nan
