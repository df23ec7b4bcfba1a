"""Picks the images that lose the most, and has the task picture them."""

import numpy as np

from invwidgets.checks.findings import Example, Thumbnail
from invwidgets.checks.images import SweepStep
from invwidgets.checks.scores import SweepScores
from invwidgets.checks.task import Task
from invwidgets.transforms.axis import Axis
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array
from invwidgets.views.packing import data_url

_EXAMPLES = 6


def worst_examples(
    task: Task, sweep: Sweep, scores: SweepScores, center: float
) -> tuple[Example, ...]:
    """The images that lose the most, each at the step nearest to `center` at which it does."""
    axis, losses = axis_of(sweep), np.nan_to_num(scores.compared - scores.swept).clip(0)
    most = losses.max(0)
    mildness = np.where(losses == most, _distances(axis, center)[:, None], np.inf)
    rows = np.lexsort((mildness.min(0), -losses.sum(0), -most))[:_EXAMPLES]
    examples = []
    for row in rows[most[rows] > 0].tolist():
        step = int(mildness[:, row].argmin())
        at = SweepStep(sweep, step) if axis.changing[step] else None
        shown = task.example(row, at, (scores.reference[row], scores.swept[step, row]))
        pictures = tuple(
            Thumbnail(title, data_url(_squared(each.pixels)), each.caption, each.wrong)
            for title, each in zip(task.example_rows, shown, strict=True)
        )
        examples.append(Example(task.images.name(row), step, pictures))
    return tuple(examples)


def _distances(axis: Axis, center: float) -> Array:
    """How far each value is from the `center`; in a grid, from each factor's identity."""
    if not axis.factors:
        return np.abs(axis.values - center)
    shares = [
        np.abs(each.values - (each.identity or 0))
        / np.ptp(each.values)
        * (each.identity is not None)
        for each in axis.factors
    ]
    return np.sum(np.meshgrid(*shares, indexing="ij"), 0).ravel()


def _squared(pixels: Array) -> Array:
    """`pixels` (channels, height, width) on a white square, so that no cell distorts them."""
    missing = [max(pixels.shape[1:]) - side for side in pixels.shape[1:]]
    padding = [(0, 0), *((count // 2, count - count // 2) for count in missing)]
    return np.pad(pixels, padding, constant_values=255)
