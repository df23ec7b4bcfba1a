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
HEAD_DESCRIPTIONS: dict[HeadKind, str] = {
    "own": "the model's own head",
    "given": "the given predictions",
    "sparse": "a sparse layer standing in for the head (held-out images)",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictions:
    """The predictions for the m images that are scored."""

    head: HeadKind
    source: str  # that head in words
    images: Array  # (m,) positions in the user's data
    files: tuple[str, ...]  # (m,) their names
    groups: Array  # (m,)
    truth: Array  # (m,) indices into the class names
    predicted: Array  # (τ, m) indices into `names`; −1 where not yet computed
    reference: Array  # (m,) indices into `names`, for the untransformed images
    names: tuple[str, ...]  # the class names, then the head's other outputs
    comparable: bool  # whether `predicted` can be held against `truth`

    @cached_property
    def behavior(self) -> Behavior:
        """Accuracy and flips over all images."""
        truth = self.truth if self.comparable else None
        return behavior(self.source, self.predicted, self.reference, truth, self.groups)

    @cached_property
    def flipped(self) -> Array:
        """(τ, m): predicted otherwise than when untransformed."""
        return (self.predicted != self.reference) & (self.predicted >= 0)

    @cached_property
    def fragile(self) -> Array:
        """(m,): right when untransformed, and not everywhere. Without accuracy, any that flips."""
        return self.flipped.any(0) & ((self.reference == self.truth) | (not self.comparable))

    @property
    def at_chance(self) -> bool:
        """Whether the untransformed images are classified no better than by chance."""
        return self.comparable and not beats_chance(self.reference, self.truth)

    def by_class(self, events: Array, classes: int) -> Array:
        """Each class's share of images with `events` (m,); NaN for a class with no images."""
        sizes = np.bincount(self.truth, minlength=classes)
        return np.bincount(self.truth, events, classes) / np.where(sizes, sizes, np.nan)

    def accuracy_by_class(self, predicted: Array, classes: int) -> Array:
        """Each class's share of right answers among `predicted` (m,); NaN if it is unknown."""
        if not self.comparable:
            return np.full(classes, np.nan)
        return self.by_class(predicted == self.truth, classes)

    def by_fragility(self, distances: Array) -> tuple[Array, Array]:
        """The images from the most fragile on (m,), and each image's mildest flipping step (m,).

        The `fragile` images come first, and of those the ones that flip at many values, and then
        at a mild one. `distances` (τ,) says how far each value is from the
        identity. The step is −1 for an image that never flips.
        """
        severity = np.where(self.flipped, distances[:, None], np.inf)
        order = np.lexsort((severity.min(0), -self.flipped.sum(0), ~self.fragile))
        return order, np.where(self.flipped.any(0), severity.argmin(0), -1)
