"""A head's predictions along the sweep, and what follows from them for classes and images."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias, get_args

import numpy as np

from invwidgets.metrics.behavior import Behavior, beats_chance, behavior
from invwidgets.validation import Array

# Whose predictions they are: the model's own head's, those that the user gave with the features,
# or those of the reference's densest sparse layer, which serves where there is no head.
HeadKind: TypeAlias = Literal["own", "given", "sparse"]
HEAD_KINDS: tuple[HeadKind, ...] = get_args(HeadKind)


@dataclass(frozen=True, eq=False)
class Predictions:
    """The predictions for the m images that are scored."""

    head: HeadKind
    source: str  # the same in words
    images: Array  # (m,) positions in the user's data
    files: tuple[str, ...]  # (m,) their names
    groups: Array  # (m,)
    truth: Array  # (m,) indices into the class names
    predicted: Array  # (τ, m) indices into `names`; −1 where not yet computed
    reference: Array  # (m,) the same, for the untransformed images
    names: tuple[str, ...]  # the class names, then the head's other outputs
    comparable: bool  # whether `chosen` can be held against `truth`

    @cached_property
    def behavior(self) -> Behavior:
        """Accuracy and flips over all images."""
        truth = self.truth if self.comparable else None
        return behavior(self.source, self.predicted, self.reference, truth, self.groups)

    @cached_property
    def flipped(self) -> Array:
        """(τ, m): predicted otherwise than when untransformed."""
        return (self.predicted != self.reference) & (self.predicted >= 0)

    @property
    def at_chance(self) -> bool:
        """Whether the untransformed images are classified no better than by chance."""
        return self.comparable and not beats_chance(self.reference, self.truth)

    def by_class(self, events: Array, classes: int) -> Array:
        """Each class's share of images with `events` (m,); NaN for a class with no images."""
        sizes = np.bincount(self.truth, minlength=classes)
        return np.bincount(self.truth, events, classes) / np.where(sizes, sizes, np.nan)

    def accuracy_by_class(self, chosen: Array, classes: int) -> Array:
        """The same for right answers among `chosen` (m,); NaN if there is no telling."""
        return self.by_class(chosen == self.truth, classes) * (1 if self.comparable else np.nan)

    def by_fragility(self, distances: Array) -> tuple[Array, Array]:
        """The images from the most fragile on (m,), and each image's mildest flipping step (m,).

        Fragile means flipping at many values, and then at a mild one. `distances` (τ,) says how
        far each value is from the identity. The step is −1 for an image that never flips.
        """
        severity = np.where(self.flipped, distances[:, None], np.inf)
        order = np.lexsort((severity.min(0), -self.flipped.sum(0)))
        return order, np.where(self.flipped.any(0), severity.argmin(0), -1)
