"""A labelled table of similarities, as both matplotlib and the widgets draw it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps

from invwidgets.validation import Array
from invwidgets.views.mpl import new_figure, paint_cells, plain
from invwidgets.views.scales import Scale

if TYPE_CHECKING:
    from invwidgets.views.inline import InlineFigure

# Up to this many columns, cells show their numbers.
NUMBERED_COLUMNS = 13


@dataclass(frozen=True, eq=False)
class Heatmap:
    """Row 0 is at the bottom, as in the explorer's matrices."""

    title: str
    subtitle: str
    values: Array  # (rows, columns); NaN where undefined or not yet computed
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    ticks: dict[int, str] | None  # the columns to label; None labels all, upright
    x_label: str
    y_label: str
    quantity: str
    scale: Scale


def draw(heatmap: Heatmap) -> InlineFigure:
    """It grows with the rows and their names."""
    values, scale = heatmap.values, heatmap.scale
    below = 0 if heatmap.ticks else 0.07 * max(map(len, heatmap.columns))
    size = 7.5 + 0.07 * max(map(len, heatmap.rows)), 1.6 + below + max(2, 0.26 * len(values))
    figure = new_figure(size)
    axes = figure.subplots()
    paint_cells(axes, values, scale, heatmap.quantity)
    axes.set(aspect="auto", xlabel=plain(heatmap.x_label), ylabel=plain(heatmap.y_label))
    figure.suptitle(heatmap.title, fontweight="bold")
    axes.set_title(plain(heatmap.subtitle), fontsize=10)
    axes.set_yticks(range(len(values)), list(map(plain, heatmap.rows)))
    ticks = heatmap.ticks or dict(enumerate(heatmap.columns))
    axes.set_xticks(
        list(ticks), list(map(plain, ticks.values())), rotation=0 if heatmap.ticks else 90
    )
    for (row, column), value in np.ndenumerate(values):
        if len(heatmap.columns) <= NUMBERED_COLUMNS and np.isfinite(value):
            shade = colormaps[scale.colors]((value - scale.low) / (scale.high - scale.low))
            ink = "black" if np.dot(shade[:3], (0.3, 0.59, 0.11)) > 0.5 else "white"
            axes.text(column, row, f"{value:z.2f}", ha="center", va="center", color=ink, size=8)
    return figure
