"""Model against model: every layer of one against every layer of the other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from invwidgets.layerwise.depth import notes_on
from invwidgets.layerwise.reader import Setting, Side
from invwidgets.runtime.progress import CancelCheck
from invwidgets.similarity.pairwise import SimilarityScorer
from invwidgets.transforms.sweep import Axis, axis_of
from invwidgets.validation import Array, read_only
from invwidgets.views.layerwise import pair_card
from invwidgets.views.mpl import draw


@dataclass(frozen=True, eq=False, repr=False)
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

    def plot(self, value: float | None = None) -> Figure:
        """The heatmap at one of `values`; by default the one nearest to no transform."""
        return draw([pair_card(self, self._axis.step(value))])

    def __repr__(self) -> str:
        sides = " against ".join(self._names)
        return f"<Comparison of {sides}: {len(self.rows)} × {len(self.columns)} layers>"

    def _repr_png_(self) -> bytes:
        return draw([pair_card(self, self._axis.step(None))])._repr_png_()


def comparisons(
    first: Side,
    second: Side,
    setting: Setting,
    check_cancelled: CancelCheck,
    wanted: Callable[[], int],
) -> Iterator[Comparison]:
    """The comparison after each value. The one nearest to the `wanted` step is always next."""
    sweep, scorer = setting.sweep, SimilarityScorer(setting.measure)
    indices = second.readable(first.readable(setting.order, check_cancelled), check_cancelled)[
        : setting.count
    ]
    matrix = np.full((len(sweep), len(first.names), len(second.names)), np.nan)
    done = np.zeros(len(sweep), bool)
    while len(left := np.flatnonzero(~done)):
        step = left[np.abs(left - wanted()).argmin()]
        rows, columns = (
            side.at(indices, sweep.values[step].item(), check_cancelled) for side in (first, second)
        )
        for index, row in enumerate(rows):
            check_cancelled()
            matrix[step, index] = [scorer(row, column) for column in columns]
        done[step] = True
        yield Comparison(
            read_only(matrix.copy()),
            first.names,
            second.names,
            sweep.values,
            setting.measure,
            read_only(indices),
            notes_on(matrix[done], scorer, [*first.notes, *second.notes]),
            (first.name, second.name),
            axis_of(sweep),
            done.copy(),
        )
