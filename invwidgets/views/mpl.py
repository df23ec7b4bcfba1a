"""What all our matplotlib pictures share. It never touches pyplot, so any thread may draw."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.colors import FuncNorm

from invwidgets.validation import Array
from invwidgets.views.scales import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from invwidgets.views.inline import InlineFigure

BLUE, ORANGE, _UNDEFINED = "#0072b2", "#d55e00", "#bdbdbd"


def new_figure(
    size: tuple[float, float], layout: Literal["constrained"] | None = "constrained"
) -> InlineFigure:
    """An empty figure that shows itself in a notebook."""
    from invwidgets.views.inline import InlineFigure

    return InlineFigure(figsize=size, layout=layout)


def plain(text: str) -> str:
    """Users' names are not TeX."""
    return text.replace("$", r"\$")


def paint_cells(
    axes: Axes, values: Array, scale: Scale, quantity: str, cell: tuple[int, int] | None = None
) -> None:
    """A matrix with row 0 at the bottom, its color bar, and maybe one `cell` outlined."""
    image = axes.imshow(values, scale.colors, origin="lower", vmin=scale.low, vmax=scale.high)
    axes.set_facecolor(_UNDEFINED)
    if np.isnan(values).all():
        axes.text(0.5, 0.5, "undefined", ha="center", va="center", transform=axes.transAxes)
    beyond = (bool((values < scale.low).any()), bool((values > scale.high).any()))
    extend = {(True, True): "both", (True, False): "min", (False, True): "max"}.get(
        beyond, "neither"
    )
    bar = axes.inset_axes((1.04, 0, 0.05, 1))
    axes.figure.colorbar(image, cax=bar, label=plain(quantity), extend=extend)
    if cell:
        from matplotlib.patches import Rectangle

        corner = (cell[1] - 0.5, cell[0] - 0.5)
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="white", linewidth=1.5))


def signed_roots(scale: Scale) -> FuncNorm:
    """Colors weights by their signed square root."""
    root: Any = (lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x))
    return FuncNorm(root, scale.low, scale.high)
