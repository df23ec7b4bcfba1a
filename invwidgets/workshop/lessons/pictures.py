"""The still pictures of the workshop's notebooks."""

from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure

from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array
from invwidgets.views.mpl import BLUE, ORANGE, draw, new_figure
from invwidgets.workshop.zoo.cards import matrix_card
from invwidgets.workshop.zoo.catalog import zoo_records

_SHOWN_TILES = 10


def scatter_plots(sets: dict[str, Array]) -> Figure:
    """Each set of points with its least-squares line."""
    figure = new_figure((11, 2.8))
    panels = figure.subplots(1, len(sets), sharex=True, sharey=True)
    for axes, (name, (x, y)) in zip(panels, sets.items(), strict=True):
        slope, intercept = np.polyfit(x, y, 1)
        axes.axline((x.mean(), intercept + slope * x.mean()), slope=slope, color=ORANGE)
        axes.scatter(x, y, color=BLUE)
        axes.set(title=name, xlabel="x")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("y")
    return figure


def matrices(names: list[str]) -> Figure:
    """The invariance matrices of some of the zoo's models."""
    summaries = {record.name: record.summary for record in zoo_records()}
    cards = [
        replace(matrix_card(summary, "response"), title=name)
        for name in names
        if (summary := summaries[name])
    ]
    figure = draw(cards)
    figure.set_size_inches(4 * len(cards), 3.4)
    return figure


def color_pictures(tiles: Array, sweeps: list[Sweep]) -> Figure:
    """The color sample's two photos, and a few of its `tiles` at each sweep's first value."""
    from sklearn.datasets import load_sample_images

    batch = torch.from_numpy(tiles[:_SHOWN_TILES]).permute(0, 3, 1, 2) / 255
    rows = {"untransformed": batch}
    for sweep in sweeps:
        axis = axis_of(sweep)
        rows[f"{axis.name} {axis.value_labels[0]}"] = sweep.fn(batch, axis.values[0].item())
    figure = new_figure((11, 3.4))
    grid = figure.add_gridspec(1, 2, width_ratios=[1, 3.4])
    left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    for axes, photo in zip(left.subplots(2), load_sample_images().images, strict=True):
        axes.imshow(photo)
        axes.set_axis_off()
    for axes, (title, shown) in zip(right.subplots(len(rows)), rows.items(), strict=True):
        spaced = torch.nn.functional.pad(shown.clamp(0, 1), (1, 1), value=1)
        axes.imshow(torch.cat(list(spaced.permute(0, 2, 3, 1)), dim=1))
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(title, rotation=0, ha="right", va="center")
    return figure
