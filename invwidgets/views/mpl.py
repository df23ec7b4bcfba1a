"""Draws cards with matplotlib. It never touches pyplot, so any thread may draw."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import FuncNorm
from matplotlib.ticker import PercentFormatter

from invwidgets.modalities.previews import pixels_of, text_of
from invwidgets.views.cards import (
    BarsCard,
    Card,
    CurvesCard,
    MatrixCard,
    PicturesCard,
    PointsCard,
    RangeRow,
    RangesCard,
    Steps,
    StripsCard,
    TableCard,
    TextCard,
)
from invwidgets.views.scales import fixed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

    from invwidgets.views.inline import InlineFigure

BLUE, ORANGE, _UNDEFINED = "#0072b2", "#d55e00", "#bdbdbd"
# Up to this many columns, a matrix of layers writes the numbers in its cells.
_NUMBERED_COLUMNS = 13
_TABLE_ROWS = 14
# The face, the edge and the ink of a value's box.
_VALUE_LOOKS = {
    "gains": (BLUE, BLUE, "white"),
    "holds": ("#d3e6f2", "#d3e6f2", "#00476f"),
    "breaks": ("#b84a00", "#b84a00", "white"),
    "open": ("white", _UNDEFINED, "#555555"),
    "reference": ("#ededed", "#ededed", "#555555"),
}
_BADGE_COLORS = {"within": BLUE, "outside": "#b84a00"}
_CHARACTERS_PER_INCH = 14.5
# Of an axes before the layout, which takes some of its width for labels and a color bar.
_TICK_LETTERS_PER_INCH = 10
PADDING: dict[str, Any] = {"w_pad": 0.14, "h_pad": 0.06}


def draw(cards: Sequence[Card]) -> InlineFigure:
    """A figure with `cards` side by side."""
    if len(cards) == 1 and isinstance(cards[0], MatrixCard) and cards[0].layout != "square":
        return _layers_figure(cards[0])
    # Masks and boxes need room, so their pictures get a row to themselves.
    large = [card for card in cards if isinstance(card, PicturesCard) and card.legend]
    rows = list(filter(None, [[card for card in cards if card not in large], large]))
    width = 13 if large else min(15, 4.4 * sum(card.span for card in cards))
    figure = new_figure((width, 3.9 * len(rows) + 0.8 * bool(large)))
    for row, place in zip(rows, figure.add_gridspec(len(rows), 1), strict=True):  # type: ignore[call-overload]
        parts = place.subgridspec(1, len(row), width_ratios=[card.span for card in row])
        for card, part in zip(row, parts, strict=True):
            draw_card(card, figure.add_subplot(part))
    return figure


def ranges_figure(card: RangesCard, title: str, answer: str) -> InlineFigure:
    """The rows of an audit, under its `title` and `answer`. The figure grows with them."""
    lines = textwrap.wrap(answer, 150)
    figure = new_figure((12, 1.35 + 0.2 * len(lines) + 0.3 * len(card.rows)))
    figure.suptitle(literal(title), x=0.012, ha="left", fontsize=14, fontweight="bold")
    axes = figure.subplots()
    axes.set_title(literal("\n".join(lines)), loc="left", fontsize=10, pad=10)
    _ranges(card, axes)
    return figure


def new_figure(size: tuple[float, float]) -> InlineFigure:
    """An empty figure of `size` in inches, which shows itself in a notebook."""
    from invwidgets.views.inline import InlineFigure

    figure = InlineFigure(figsize=size)
    figure.set_layout_engine("constrained", **PADDING)
    return figure


def literal(words: str) -> str:
    """`words`, escaped so that matplotlib does not read a user's names as TeX, or fail on them."""
    return words.encode(errors="replace").decode().replace("$", r"\$")


def _layers_figure(card: MatrixCard) -> InlineFigure:
    """A matrix whose rows are a network's layers. The figure grows with them and their names."""
    below = 0.07 * max(map(len, card.columns.names)) if card.layout == "layers" else 0
    width = 7.5 + 0.07 * max(map(len, card.rows.names))
    figure = new_figure((width, 1.6 + below + max(2, 0.26 * len(card.values))))
    figure.suptitle(card.title, fontweight="bold")
    axes = figure.subplots()
    _matrix(card, axes)
    axes.set_title(literal(card.subtitle), fontsize=10)
    return figure


def draw_card(card: Card, axes: Axes) -> None:
    """Draw one `card`, with its title."""
    axes.set_title(literal(card.title), fontsize=11, fontweight="bold")
    RENDERERS[type(card)](card, axes)


def _thinned(ticks: Sequence[tuple[int, str]], letters: float) -> Sequence[tuple[int, str]]:
    """As many evenly spaced `ticks` as fit in the width of that many `letters`, and both ends."""
    gaps, longest = len(ticks) - 1, max((len(name) for _, name in ticks), default=0)
    strides = (stride for stride in range(1, gaps + 1) if gaps % stride == 0)
    return ticks[
        :: next((n for n in strides if gaps // n * (longest + 1) <= letters), max(1, gaps))
    ]


def _label(axis: Axis, steps: Steps, may_thin: bool = True) -> None:
    ticks = steps.ticks
    if axis is axis.axes.xaxis and may_thin:
        ticks = _thinned(ticks, _TICK_LETTERS_PER_INCH * axis.axes.bbox.width / axis.figure.dpi)
    axis.set_ticks([step for step, _ in ticks], [literal(name) for _, name in ticks])
    axis.set_label_text(literal(steps.label))


def _matrix(card: MatrixCard, axes: Axes) -> None:
    from matplotlib.patches import Rectangle

    values, scale = card.values, card.scale
    image = axes.imshow(values, scale.colors, origin="lower", vmin=scale.low, vmax=scale.high)
    axes.set(facecolor=_UNDEFINED, aspect="equal" if card.layout == "square" else "auto")
    _label(axes.xaxis, card.columns, may_thin=card.layout != "layers")
    _label(axes.yaxis, card.rows)
    if card.layout == "layers":
        axes.tick_params("x", labelrotation=90)
    if np.isnan(values).all():
        axes.text(0.5, 0.5, "undefined", ha="center", va="center", transform=axes.transAxes)
    under, over = (values < scale.low).any(), (values > scale.high).any()
    axes.figure.colorbar(
        image,
        cax=axes.inset_axes((1.04, 0, 0.05, 1)),
        label=literal(card.quantity),
        extend="both" if under and over else "min" if under else "max" if over else "neither",
    )
    if card.cell:
        corner = (card.cell[1] - 0.5, card.cell[0] - 0.5)
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="white", linewidth=1.5))
    if card.layout != "square" and values.shape[1] <= _NUMBERED_COLUMNS:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            shade = colormaps[scale.colors]((value - scale.low) / (scale.high - scale.low))
            ink = "black" if np.dot(shade[:3], (0.3, 0.59, 0.11)) > 0.5 else "white"
            axes.text(
                column,
                row,
                f"{value:z.{card.digits}f}",
                ha="center",
                va="center",
                color=ink,
                size=8,
            )


def _strips(card: StripsCard, axes: Axes) -> None:
    (count, rows, columns), scale = card.weights.shape, card.scale
    signed_root: Any = (lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x))
    norm = FuncNorm(signed_root, scale.low, scale.high)
    first, last = (card.edges[0], card.edges[-1]) if card.edges else (0, columns)
    # The strips are insets, so that the card takes up one panel like any other.
    axes.set_axis_off()
    height, gap = 1 / count, 0.075
    for index, (weights, title) in enumerate(zip(card.weights, card.titles, strict=True)):
        strip = axes.inset_axes((0, 1 - (index + 1) * height, 0.9, height - gap))
        extent = (first, last, rows - 0.5, -0.5)
        image = strip.imshow(
            weights, scale.colors, norm, aspect="auto", interpolation="nearest", extent=extent
        )
        strip.set_title(literal(title), fontsize=9, loc="left", pad=3)
        strip.set_ylabel("λ", rotation=0, labelpad=-12, va="center")
        strip.set_yticks([0, rows - 1], [f"{card.lambdas[row]:.2g}" for row in (0, -1)])
        strip.tick_params(bottom=index == count - 1, labelbottom=index == count - 1)
    strip.locator_params("x", integer=True, nbins=6)
    strip.set_xlabel(literal(card.label))
    axes.figure.colorbar(
        image,
        cax=axes.inset_axes((0.94, 0, 0.04, 1 - gap)),
        label="weight",
        ticks=scale.high * np.array([-1, -0.25, 0, 0.25, 1]),
    )


def _curves(card: CurvesCard, axes: Axes) -> None:
    looks = zip(card.curves, card.names, ("-", "--"), (BLUE, ORANGE), strict=False)
    for index, (curve, name, style, color) in enumerate(looks):
        label = f"{name}: {fixed(card.scores[index], 2)}" if card.scores else name
        axes.plot(curve[:, 0], style, color=color, label=literal(label), zorder=3 - index)
        if curve.shape[1] == 3 and not card.dotted:
            axes.fill_between(range(len(curve)), *curve.T[1:], color=color, alpha=0.2, lw=0)
        # A point between two gaps has no line and no band.
        known = np.pad(np.isfinite(curve[:, 0]), 1)
        is_dot = (card.dotted and index == 0) | (~known[:-2] & ~known[2:])
        if len(alone := np.flatnonzero(known[1:-1] & is_dot)):
            axes.scatter(alone, curve[alone, 0], 22, color=color, zorder=3, clip_on=False)
            if curve.shape[1] == 3:
                ends = curve[alone, 1:].clip(*card.range).T
                axes.vlines(alone, *ends, color=color, alpha=0.3, lw=5, clip_on=False)
    _label(axes.xaxis, card.steps)
    if card.percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    low, high = card.range
    axes.set(ylim=(low, high + 0.02 * (high - low)), ylabel=card.label)
    margin = 0.4 if card.dotted else 0
    axes.set_xlim(-margin, max(1, len(card.steps.names) - 1) + margin)
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9)


def _pictures(card: PicturesCard, axes: Axes) -> None:
    from matplotlib.patches import Patch

    if card.legend:
        keys = [
            Patch(color=color, label=literal(name))
            for name, color in card.legend[: _TABLE_ROWS * 2]
        ]
        look = {"frameon": False, "fontsize": 7, "handlelength": 0.8, "columnspacing": 0.8}
        axes.legend(
            handles=keys,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=1 + (len(keys) > _TABLE_ROWS),
            **look,
        )
    for row, group in enumerate(card.groups):
        for column, picture in enumerate(group.pictures):
            if (text := text_of(picture.url or "")) is not None:
                lines = literal(textwrap.fill(text, 18, max_lines=7, placeholder="…"))
                axes.text(column, row - 0.1, lines, ha="center", va="center", size=7)
            elif picture.url:
                pixels = pixels_of(picture.url)
                down, across = 0.4 * np.array(pixels.shape[:2]) / max(pixels.shape[:2])
                box = (column - across, column + across, row - 0.1 + down, row - 0.1 - down)
                axes.imshow(pixels, extent=box)
            color, caption = ORANGE if picture.marked else "black", literal(picture.caption)
            axes.text(column, row + 0.32, caption, ha="center", va="top", size=6.5, color=color)
    titles = [literal("\n".join([group.title, *group.details])) for group in card.groups]
    axes.set_xticks(range(len(card.columns)), list(map(literal, card.columns)))
    # A title of several lines stands beside the captions, which then have as many.
    places = [row + 0.52 * ("\n" in group.title) for row, group in enumerate(card.groups)]
    axes.set_yticks(places, titles)
    columns = max((len(group.pictures) for group in card.groups), default=1)
    axes.set(
        xlim=(-0.5, columns - 0.5),
        ylim=(max([len(titles) - 0.45, *(at + 0.3 for at in places)]), -0.5),
    )
    axes.tick_params(length=0, labelsize=8)
    axes.spines[:].set_visible(False)


def _text(card: TextCard, axes: Axes) -> None:
    axes.set_axis_off()
    width = round(_CHARACTERS_PER_INCH * (axes.bbox.width / axes.figure.dpi))
    items = (f"• {item}" for item in (*card.lines, *card.paragraphs))
    words = "\n".join(textwrap.fill(item, width, subsequent_indent="   ") for item in items)
    axes.text(0, 1, literal(words), va="top", size=9, linespacing=1.5, in_layout=False)


def _table(card: TableCard, axes: Axes) -> None:
    cells = [
        [f"{literal(cell)}   " for cell in row]
        for row in (card.header, *card.rows[:_TABLE_ROWS])
        if row
    ]
    if cells:
        table = axes.table(cells, loc="upper center", cellLoc="left", edges="open")
        table.auto_set_font_size(False)
        table.set_fontsize(8.5)
        table.auto_set_column_width(list(range(len(cells[0]))))
    axes.set_axis_off()


def _ranges(card: RangesCard, axes: Axes) -> None:
    from matplotlib.patches import Patch

    # Across, the axes run from 0 to 1: name, label, values, loss, and the loss in words.
    left, width, bottom = 0.59, 0.17, len(card.rows) - 0.5
    axes.set(xlim=(0, 1), ylim=(bottom + 1.7, -0.5))
    axes.set_axis_off()
    for y, row in enumerate(card.rows):
        color = _BADGE_COLORS.get(row.badge.label, "#555555")
        name = row.name if len(row.name) <= 30 else f"{row.name[:29]}…"
        axes.text(0, y, literal(name), va="center", size=min(10, 200 / max(1, len(name))))
        axes.text(0.145, y, row.badge.text, va="center", size=9, color=color, weight="bold")
        _range_values(row, axes, y, (0.25, left - 0.02))
        start, letters = (left + width + 0.015, 46) if row.values else (0.25, 130)
        lines = row.summary.split("\n") if row.values else [row.summary]
        summary = literal(
            "\n".join(textwrap.shorten(each, letters, placeholder="…") for each in lines)
        )
        axes.text(
            start, y, summary, va="center", size=9.5 - len(lines), color="#333333", in_layout=False
        )
        if row.loss:
            middle, low, high = (left + width * each for each in row.loss)
            axes.plot([low, high], [y, y], color=color, alpha=0.35, lw=5, solid_capstyle="butt")
            axes.plot(middle, y, "o", color=color, ms=5)
    for position, name in card.ticks:
        axes.plot([left + width * position] * 2, [-0.5, bottom], color="#e5e5e5", lw=0.8, zorder=0)
        axes.text(left + width * position, bottom + 0.15, name, ha="center", va="top", size=8)
    axes.plot([left + width * card.limit] * 2, [-0.5, bottom], "--", color="black", lw=1)
    label = f"{card.label}; the dashed line is your limit"
    axes.text(left + width / 2, bottom + 0.85, label, ha="center", va="top", size=8.5)
    looks = ((_VALUE_LOOKS[state], words) for state, words in card.key)
    keys = [Patch(fc=face, ec=edge, label=words) for (face, edge, _), words in looks]
    axes.legend(
        handles=keys, loc="lower left", ncols=5, frameon=False, fontsize=8.5, borderaxespad=0
    )


def _range_values(row: RangeRow, axes: Axes, y: int, ends: tuple[float, float]) -> None:
    from matplotlib.patches import Rectangle

    (left, right), values, are_named = ends, row.values, row.names_values
    if values and not are_named:
        room = 0.008 + 0.005 * max(len(values[0].name), len(values[-1].name))
        left, right = left + room, right - room
        for x, side, value in (
            (left - 0.004, "right", values[0]),
            (right + 0.004, "left", values[-1]),
        ):
            axes.text(x, y, literal(value.name), ha=side, va="center", size=7)
    for x, value in zip(np.linspace(left, right, len(values) + 1), values, strict=False):
        (face, edge, ink), width = _VALUE_LOOKS[value.state], (right - left) / len(values)
        gap = min(0.003, width / 5)
        axes.add_patch(Rectangle((x, y - 0.36), width - gap, 0.72, fc=face, ec=edge, lw=0.6))
        if are_named:
            middle = x + (width - gap) / 2
            axes.text(middle, y, literal(value.name), ha="center", va="center", size=7.5, color=ink)


def _points(card: PointsCard, axes: Axes) -> None:
    (x, y), limits = card.points.T, (-card.limit, card.limit)
    order = np.arange(len(x))
    axes.scatter(x, y, 18, order, cmap=card.scale.colors, edgecolors="gray", lw=0.4)
    axes.set(xlim=limits, ylim=limits, aspect="equal", xlabel="dimension 1", ylabel="dimension 2")


def _bars(card: BarsCard, axes: Axes) -> None:
    names, values = zip(*card.bars, strict=True)
    bars = axes.bar(names, [value or 0 for value in values], 0.6, color=BLUE)
    axes.bar_label(bars, [fixed(value, 3) for value in values], padding=2)
    axes.set_ylim(-0.1, 1.1)
    axes.spines[["top", "right"]].set_visible(False)


RENDERERS: dict[type[Card], Callable[[Any, Axes], None]] = {
    MatrixCard: _matrix,
    StripsCard: _strips,
    CurvesCard: _curves,
    PicturesCard: _pictures,
    TextCard: _text,
    TableCard: _table,
    RangesCard: _ranges,
    PointsCard: _points,
    BarsCard: _bars,
}
