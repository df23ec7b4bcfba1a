"""The depth profile of one model, and every layer of one model against every layer of another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.layerwise.sides import LayerwiseInputs, Side
from invwidgets.runtime.progress import CancelCheck, coarse_to_fine
from invwidgets.similarity.names import MEASURES
from invwidgets.similarity.pairwise import SimilarityScorer
from invwidgets.transforms.axis import Axis
from invwidgets.transforms.sweep import axis_of
from invwidgets.validation import Array, read_only
from invwidgets.views import scales
from invwidgets.views.cards import MatrixCard, Steps
from invwidgets.views.mpl import draw

if TYPE_CHECKING:
    from invwidgets.views.inline import InlineFigure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DepthProfile:
    """What `depth_profile` found: where in a network invariance is gained or lost.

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

    def plot(self) -> InlineFigure:
        """The profile as a heatmap."""
        return draw([depth_card(self)])

    def __repr__(self) -> str:
        shape = f"{len(self.layers)} layers × {len(self.values)} values"
        return f"<DepthProfile of {self._model}: {shape}, by {MEASURES[self.measure].title}>"

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """What `compare_models` found.

    Attributes:
        matrix: (τ, rows, columns). At each value, both models see the transformed images.
        rows: The first side's layers.
        columns: The second side's.
        values: The sweep's, (τ,).
        measure: "cka" for the debiased linear one, "svcca", "pwcca" or "procrustes".
        indices: The positions of the images in the data.
        notes: What was chosen on the user's behalf, and what to beware of.
    """

    matrix: Array
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    values: Array
    measure: str
    indices: Array
    notes: tuple[str, ...]
    _names: tuple[str, str]
    _axis: Axis
    _done: Array

    def plot(self, value: float | None = None) -> InlineFigure:
        """The heatmap at one of `values`; by default the one nearest to no transform."""
        return draw([pair_card(self, self._axis.step(value))])

    def __repr__(self) -> str:
        sides = " against ".join(self._names)
        return f"<Comparison of {sides}: {len(self.rows)} × {len(self.columns)} layers>"

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()


def profiles(
    side: Side, inputs: LayerwiseInputs, check_cancelled: CancelCheck
) -> Iterator[DepthProfile]:
    """The profile after each value, from coarse to fine. Each value takes one forward pass."""
    sweep, scorer = inputs.sweep, SimilarityScorer(inputs.measure)
    values, indices = sweep.values.tolist(), side.readable(inputs.order, check_cancelled)
    reference = side.read(indices, sweep.identity, check_cancelled)
    matrix, done = np.full((len(reference), len(values)), np.nan), np.zeros(len(values), bool)
    first = values.index(sweep.identity) if sweep.identity in values else 0
    for step in coarse_to_fine(len(values), first):
        transformed = reference
        if values[step] != sweep.identity:
            transformed = side.read(indices, values[step], check_cancelled)
        matrix[:, step], done[step] = list(map(scorer, reference, transformed)), True
        yield DepthProfile(
            matrix=read_only(matrix.copy()),
            layers=side.names,
            values=sweep.values,
            measure=inputs.measure,
            indices=read_only(indices),
            notes=_notes(matrix[:, done], scorer, side.notes),
            _model=side.name,
            _axis=axis_of(sweep),
            _done=done.copy(),
        )


def comparisons(
    first: Side,
    second: Side,
    inputs: LayerwiseInputs,
    check_cancelled: CancelCheck,
    wanted_step: Callable[[], int] = lambda: 0,
) -> Iterator[Comparison]:
    """The comparison after each value. The one nearest to `wanted_step()` is always next."""
    sweep, scorer = inputs.sweep, SimilarityScorer(inputs.measure)
    indices = first.readable(inputs.order, check_cancelled)
    indices = second.readable(indices, check_cancelled)[: inputs.count]
    matrix = np.full((len(sweep), len(first.names), len(second.names)), np.nan)
    done = np.zeros(len(sweep), bool)
    while len(remaining := np.flatnonzero(~done)):
        step = remaining[np.abs(remaining - wanted_step()).argmin()]
        rows = first.read(indices, sweep.values[step].item(), check_cancelled)
        columns = second.read(indices, sweep.values[step].item(), check_cancelled)
        for index, row in enumerate(rows):
            check_cancelled()
            matrix[step, index] = [scorer(row, column) for column in columns]
        done[step] = True
        yield Comparison(
            matrix=read_only(matrix.copy()),
            rows=first.names,
            columns=second.names,
            values=sweep.values,
            measure=inputs.measure,
            indices=read_only(indices),
            notes=_notes(matrix[done], scorer, (*first.notes, *second.notes)),
            _names=(first.name, second.name),
            _axis=axis_of(sweep),
            _done=done.copy(),
        )


def _notes(computed: Array, scorer: SimilarityScorer, others: tuple[str, ...]) -> tuple[str, ...]:
    """Cautions on the `computed` cells, and then the `others` without repeats."""
    cautions = scorer.notes
    if not cautions and np.isnan(computed).any():
        cautions = ("Some cells are undefined, because the features there are constant.",)
    return tuple(dict.fromkeys([*cautions, *others]))


def depth_card(
    profile: DepthProfile, selected: tuple[int, int] | None = None, fixed_scale: bool = True
) -> MatrixCard:
    """A row for each layer and a column for each value, with the cell `selected` outlined."""
    measure, done = MEASURES[profile.measure], profile._done
    subtitle = (
        f"{profile._model} on {len(profile.indices):,} images, against the untransformed ones"
    )
    if not done.all():
        subtitle += f"; {done.sum()} of {len(done)} values so far"
    return MatrixCard(
        name="depth",
        title="Depth profile",
        subtitle=subtitle,
        help="Each row is a layer, and each cell compares its features at one value with those of "
        "the untransformed images. Dark means alike, so invariance is gained where a row is "
        "darker than the one below it. Click a cell to open that layer. Faded cells are not "
        "computed yet. Maps are averaged over their positions unless you set pool, which alone "
        f"makes early layers look steady. {measure.meaning}.",
        notes=profile.notes,
        values=profile.matrix,
        rows=Steps.named("layer, from the input up", profile.layers),
        columns=Steps.of(profile._axis),
        quantity=measure.quantity,
        scale=scales.DEPTH if fixed_scale else scales.DEPTH.fitted([profile.matrix]),
        layout="profile",
        cell=selected,
        cell_name="{row} at {column}",
        pending_columns=np.flatnonzero(~done).tolist(),
    )


def pair_card(comparison: Comparison, step: int) -> MatrixCard:
    """One side's layers against the other's, at the sweep's value number `step`."""
    axis, (first, second) = comparison._axis, comparison._names
    measure = MEASURES[comparison.measure]
    return MatrixCard(
        name="pair",
        title="Model against model",
        subtitle=f"On {len(comparison.indices):,} images, at {axis.name} {axis.value_labels[step]}",
        help="Each cell compares a layer of one side with a layer of the other, on the same "
        "images, which both models see transformed. Dark means alike, so two networks that do the "
        f"same at each depth have a dark diagonal. {measure.meaning}.",
        notes=comparison.notes,
        values=comparison.matrix[step],
        rows=Steps.named(first, comparison.rows),
        columns=Steps.named(second, comparison.columns),
        quantity=measure.quantity,
        scale=scales.BETWEEN_MODELS,
        layout="layers",
        pending_columns=() if comparison._done[step] else list(range(len(comparison.columns))),
    )
