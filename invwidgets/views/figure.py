"""The explorer's pictures in matplotlib."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from invwidgets.analysis.findings import Findings
from invwidgets.metrics.names import MERGES, Divergence, divergence_name
from invwidgets.similarity.names import MEASURES
from invwidgets.validation import Array
from invwidgets.views import scales, text
from invwidgets.views.inline import InlineFigure
from invwidgets.views.mpl import BLUE, ORANGE, new_figure, paint_cells, plain, signed_roots
from invwidgets.views.sparse_layers import default_cell, layer_picture


def draw(
    findings: Findings,
    divergence: Divergence,
    *,
    cell: tuple[int, int] | None = None,
    brief: bool = False,
) -> InlineFigure:
    """The whole figure, or with `brief` its first row: the matrix, the layers and CKA."""
    cell = cell or default_cell(findings)
    figure = new_figure((14, 4.2 if brief else 9.8), layout=None)
    figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.06)
    mosaic: Any = [["matrix", f"strip {index}", "cka"] for index in range(3)]
    if brief:
        axes = figure.subplot_mosaic(mosaic)
    else:
        top, text = figure.subfigures(2, squeeze=False, height_ratios=(5, 1))[:, 0]
        mosaic.append(["behavior", "associativity", "transfer"])
        axes = top.subplot_mosaic(mosaic, height_ratios=(1, 1, 1, 3.8))

    matrix, quantity = findings.matrix(divergence), f"{divergence_name(divergence)} divergence"
    scale = scales.divergence_scale(divergence, [matrix])
    _matrix(axes["matrix"], findings, matrix, scale, "Invariance matrix", quantity, cell)
    _layers([axes[f"strip {index}"] for index in range(3)], findings, cell)
    measure, scale = MEASURES[findings.measure], scales.similarity_scale(findings.measure)
    _matrix(
        axes["cka"], findings, findings.similarity(), scale, measure.title, measure.quantity, cell
    )
    if brief:
        return figure

    add_title(figure, findings)
    _behavior(axes["behavior"], findings)
    _associativity(axes["associativity"], findings)
    panel, transfer = axes["transfer"], findings.over_sweep(findings.transfer[-1])
    _matrix(panel, findings, transfer, scales.TRANSFER, "Transfer", "held-out accuracy", cell)
    panel.set(xlabel=f"tested at {panel.get_xlabel()}", ylabel=f"fitted at {panel.get_ylabel()}")
    reasons = findings.verdict.reasons if findings.verdict else ()
    for x, width, lines in ((0.02, 112, reasons), (0.57, 88, text.facts(findings))):
        items = (textwrap.fill(f"• {line}", width, subsequent_indent="   ") for line in lines)
        text.text(x, 0.92, plain("\n".join(items)), va="top", fontsize=9, linespacing=1.5)
    return figure


def add_title(figure: Figure, findings: Findings) -> None:
    """Say what was tested, and the verdict."""
    figure.suptitle(plain(text.headline(findings)), fontsize=14, fontweight="bold")


def _sweep_axis(findings: Findings) -> tuple[list[int], list[str], str]:
    info = findings.info
    ticks = scales.tick_indices(findings.steps)
    numbers = list(map(info.axis.number, ticks))
    return ticks, numbers, plain(info.axis.label)


def _matrix(
    axes: Axes,
    findings: Findings,
    values: Array,
    scale: scales.Scale,
    title: str,
    quantity: str,
    cell: tuple[int, int],
) -> None:
    paint_cells(axes, values, scale, quantity, cell)
    ticks, numbers, label = _sweep_axis(findings)
    axes.set(title=title, xlabel=label, ylabel=label)
    axes.set_xticks(ticks, numbers)
    axes.set_yticks(ticks, numbers)


def _layers(strips: list[Axes], findings: Findings, cell: tuple[int, int]) -> None:
    picture, scale = layer_picture(findings, cell), scales.WEIGHTS
    k, places = len(findings.lambdas), findings.info.value_labels
    titles = ("Sparse layers: combined augmentation", *(f"at {places[index]}" for index in cell))
    for axes, weights, title in zip(strips, picture.weights, titles, strict=True):
        extent = (0, picture.edges[-1], k - 0.5, -0.5)
        image = axes.imshow(
            weights,
            scale.colors,
            signed_roots(scale),
            aspect="auto",
            interpolation="nearest",
            extent=extent,
        )
        axes.set_title(plain(title), fontsize=10)
        axes.set_ylabel("λ", rotation=0, labelpad=-12, va="center")
        axes.tick_params(bottom=axes is strips[-1], labelbottom=axes is strips[-1])
        axes.set_yticks([0, k - 1], [f"{value:.2g}" for value in findings.lambdas[[0, -1]]])
    strips[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    strips[-1].set_xlabel(f"features by entry ({picture.used:,} of {findings.info.width:,} used)")
    ticks = scale.high * np.array([-1, -0.25, 0, 0.25, 1])
    strips[0].figure.colorbar(image, ax=strips, label="strongest weight", ticks=ticks, aspect=30)


def _behavior(axes: Axes, findings: Findings) -> None:
    behavior, steps = findings.behavior, np.arange(findings.steps)
    for name, rates, interval, color, style in (
        ("accuracy", behavior.accuracy, behavior.accuracy_interval, BLUE, "-"),
        ("flip rate", behavior.flip_rate, behavior.flip_interval, ORANGE, "--"),
    ):
        axes.plot(steps, rates, style, color=color, label=name)
        axes.fill_between(steps, *interval.T, color=color, alpha=0.2, linewidth=0)
    ticks, numbers, label = _sweep_axis(findings)
    axes.set_xticks(ticks, numbers)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(title="Behavior, with 95 % intervals", xlabel=label, ylabel="share of images")
    _finish_curves(axes)


def _associativity(axes: Axes, findings: Findings) -> None:
    merging, divergence = findings.associativity, "cosine"
    for merge, color, style in zip(MERGES, (ORANGE, BLUE), ("--", "-"), strict=True):
        label = f"merged by {merge}: {merging.score(divergence, merge):.2f}"
        axes.plot(
            findings.lambdas, merging.by_row(divergence, merge), style, color=color, label=label
        )
    axes.set(title="Associativity", xlabel="λ", ylabel=f"{divergence} divergence", xscale="log")
    axes.invert_xaxis()
    _finish_curves(axes)


def _finish_curves(axes: Axes) -> None:
    axes.set_ylim(0, 1.02)
    axes.margins(x=0)
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
