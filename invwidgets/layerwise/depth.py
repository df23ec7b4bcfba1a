"""The depth profile: where in a network invariance is gained or lost."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from invwidgets.layerwise.reader import Setting, Side
from invwidgets.runtime.progress import CancelCheck, coarse_to_fine
from invwidgets.similarity.names import MEASURES
from invwidgets.similarity.pairwise import SimilarityScorer
from invwidgets.transforms.sweep import Axis, axis_of
from invwidgets.validation import Array, read_only
from invwidgets.views.layerwise import depth_card
from invwidgets.views.mpl import draw


@dataclass(frozen=True, eq=False, repr=False)
class DepthProfile:
    """What `depth_profile` found.

    Attributes:
        matrix: (layers, τ), each layer's similarity to itself on the untransformed images; NaN
            where that is undefined.
        layers: Their names, from the input on.
        values: The sweep's, (τ,).
        measure: "cka" for the debiased linear one, "svcca", "pwcca" or "procrustes".
        indices: The positions of the images in the data.
        notes: What was chosen on the user's behalf, and what to beware of.
    """

    matrix: Array
    layers: tuple[str, ...]
    values: Array
    measure: str
    indices: Array
    notes: tuple[str, ...]
    _model: str
    _axis: Axis
    _done: Array

    def plot(self) -> Figure:
        """The profile as a heatmap."""
        return draw([depth_card(self)])

    def __repr__(self) -> str:
        shape = f"{len(self.layers)} layers × {len(self.values)} values"
        return f"<DepthProfile of {self._model}: {shape}, by {MEASURES[self.measure].title}>"

    def _repr_png_(self) -> bytes:
        return draw([depth_card(self)])._repr_png_()


def profiles(side: Side, setting: Setting, check_cancelled: CancelCheck) -> Iterator[DepthProfile]:
    """The profile after each value, from coarse to fine. Each value takes one forward pass."""
    sweep, scorer = setting.sweep, SimilarityScorer(setting.measure)
    values, indices = sweep.values.tolist(), side.readable(setting.order, check_cancelled)
    reference = side.at(indices, sweep.identity, check_cancelled)
    matrix, done = np.full((len(reference), len(values)), np.nan), np.zeros(len(values), bool)
    first = values.index(sweep.identity) if sweep.identity in values else 0
    for step in coarse_to_fine(len(values), first):
        moved = (
            reference
            if values[step] == sweep.identity
            else side.at(indices, values[step], check_cancelled)
        )
        matrix[:, step], done[step] = list(map(scorer, reference, moved)), True
        yield DepthProfile(
            read_only(matrix.copy()),
            side.names,
            sweep.values,
            setting.measure,
            read_only(indices),
            notes_on(matrix[:, done], scorer, side.notes),
            side.name,
            axis_of(sweep),
            done.copy(),
        )


def notes_on(computed: Array, scorer: SimilarityScorer, others: list[str]) -> tuple[str, ...]:
    """The cautions first."""
    collapsed = np.isnan(computed).any() and not scorer.notes
    undefined = "Some cells are undefined, because the features there are constant." * bool(
        collapsed
    )
    return tuple(dict.fromkeys(filter(None, [*scorer.notes, undefined, *others])))
