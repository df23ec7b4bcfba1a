"""Cards, as plain data that both a sheet and matplotlib draw. See frontend/src/sheet/cards.ts."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from matplotlib.ticker import PercentFormatter

from invwidgets.transforms.sweep import Axis
from invwidgets.validation import Array
from invwidgets.views.mpl import BLUE, ORANGE, new_figure, paint_cells, plain, signed_roots
from invwidgets.views.scales import Scale, tick_indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Steps:
    """An axis of evenly spaced steps."""

    label: str
    places: list[str]
    ticks: list[tuple[int, str]]

    @classmethod
    def of(cls, axis: Axis) -> Steps:
        """Those of a sweep."""
        ticks = [(step, axis.number(step)) for step in tick_indices(len(axis.values))]
        return cls(axis.label, axis.value_labels, ticks)

    def set_on(self, axis: Any) -> None:
        """Label one of matplotlib's axes."""
        axis.set_ticks([step for step, _ in self.ticks], [text for _, text in self.ticks])
        axis.set_label_text(plain(self.label))


@dataclass(frozen=True, eq=False, kw_only=True)
class Card:
    """What all have."""

    kind: ClassVar[str]
    name: str
    title: str
    subtitle: str = ""
    help: str
    notes: Sequence[str] = ()
    span: float = 1  # its width, against the other cards'

    def draw(self, axes: Axes) -> None:
        """The same in matplotlib."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixCard(Card):
    """A (τ, τ) matrix, with row 0 at the bottom."""

    kind = "matrix"
    values: Array
    steps: Steps
    quantity: str
    scale: Scale
    cell: tuple[int, int] | None = None  # the one that is outlined

    def draw(self, axes: Axes) -> None:
        paint_cells(axes, self.values, self.scale, self.quantity, self.cell)
        self.steps.set_on(axes.xaxis)
        self.steps.set_on(axes.yaxis)


@dataclass(frozen=True, eq=False, kw_only=True)
class StripsCard(Card):
    """Paths of sparse layers, one above the other."""

    kind = "strips"
    weights: Array  # (strips, k, columns)
    titles: list[str]
    lambdas: list[float]
    label: str
    scale: Scale
    features: list[int] | None = None  # each column's
    off: Sequence[int] = ()  # the columns that are switched off
    row: int | None = None  # the chosen ones
    column: int | None = None

    def draw(self, axes: Axes) -> None:
        strips, rows, columns = self.weights.shape
        picture = self.weights.reshape(strips * rows, columns)
        norm = signed_roots(self.scale)
        axes.imshow(picture, self.scale.colors, norm, aspect="auto", interpolation="nearest")
        axes.set_yticks(rows * (np.arange(strips) + 0.5) - 0.5, list(map(plain, self.titles)))
        axes.hlines(rows * np.arange(1, strips) - 0.5, -0.5, columns - 0.5, "black", linewidth=0.8)
        axes.set_xlabel(self.label)


@dataclass(frozen=True, eq=False, kw_only=True)
class CurvesCard(Card):
    """One or two curves, each (τ, 1), or (τ, 3) with the ends of an interval."""

    kind = "curves"
    curves: list[Array]  # the solid one, then the dashed one
    names: list[str]
    steps: Steps
    label: str
    range: tuple[float, float] = (0, 1)
    percent: bool = True
    step: int | None = None  # the one whose numbers show; None is the last

    def draw(self, axes: Axes) -> None:
        looks = zip(self.curves, self.names, ("-", "--"), (BLUE, ORANGE), strict=False)
        for curve, name, style, color in looks:
            axes.plot(curve[:, 0], style, color=color, label=plain(name))
            if curve.shape[1] == 3:
                axes.fill_between(range(len(curve)), *curve.T[1:], color=color, alpha=0.2, lw=0)
        self.steps.set_on(axes.xaxis)
        if self.percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
        axes.set(ylim=self.range, ylabel=self.label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class PicturesCard(Card):
    """A grid of images, each with a caption."""

    kind = "pictures"
    pictures: Array  # (rows, columns, 1 or 3, height, width), uint8
    rows: list[str]
    columns: list[str]
    captions: list[list[str]]
    marked: list[list[bool]]

    def draw(self, axes: Axes) -> None:
        for row, column in np.ndindex(self.pictures.shape[:2]):
            pixels = self.pictures[row, column].transpose(1, 2, 0)
            box = (column - 0.4, column + 0.4, row + 0.3, row - 0.5)
            axes.imshow(pixels, "gray", vmin=0, vmax=255, extent=box)
            color = ORANGE if self.marked[row][column] else "black"
            caption = plain(self.captions[row][column])
            axes.text(column, row + 0.32, caption, ha="center", va="top", size=6.5, color=color)
        axes.set_xticks(range(len(self.columns)), list(map(plain, self.columns)))
        axes.set_yticks(range(len(self.rows)), list(map(plain, self.rows)))
        axes.set(xlim=(-0.5, len(self.columns) - 0.5), ylim=(len(self.rows) - 0.45, -0.5))
        axes.tick_params(length=0, labelsize=8)
        axes.spines[:].set_visible(False)


@dataclass(frozen=True, eq=False, kw_only=True)
class TextCard(Card):
    """A summary, maybe behind a verdict's badge, and a list of reasons."""

    kind = "text"
    badge: str | None = None
    lines: Sequence[str]

    def draw(self, axes: Axes) -> None:
        wrapped = (textwrap.fill(line, round(52 * self.span)) for line in self.lines)
        axes.text(0, 1, plain("\n".join(wrapped)), va="top", size=9, linespacing=1.5)
        axes.set_axis_off()


@dataclass(frozen=True, eq=False, kw_only=True)
class TableCard(Card):
    """Rows of text. With `checked`, each row has a box, and can be picked."""

    kind = "table"
    header: list[str]
    rows: list[list[str]]
    checked: list[bool] | None = None
    selected: int | None = None

    def draw(self, axes: Axes) -> None:
        cells = [list(map(plain, row)) for row in (self.header, *self.rows[:14]) if row]
        if cells:
            table = axes.table(cells, loc="upper center", cellLoc="left", edges="open")
            table.auto_set_font_size(False)
            table.set_fontsize(8.5)
            table.auto_set_column_width(list(range(len(cells[0]))))
        axes.set_axis_off()


def draw(cards: Sequence[Card]) -> Figure:
    """The cards side by side."""
    spans = [card.span for card in cards]
    figure = new_figure((min(15, 4.4 * sum(spans)), 4.2))
    panels = figure.subplots(1, len(cards), squeeze=False, width_ratios=spans)[0]
    for card, axes in zip(cards, panels, strict=True):
        card.draw(axes)
        axes.set_title(plain(card.title), fontsize=11, fontweight="bold")
    return figure
