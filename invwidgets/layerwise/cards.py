"""The cards of the depth profile, and of model against model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from invwidgets.similarity.names import MEASURES
from invwidgets.views import scales
from invwidgets.views.cards import MatrixCard, Steps

if TYPE_CHECKING:
    from invwidgets.layerwise.comparisons import Comparison, DepthProfile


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
