"""The cards of a check: the loss along the sweep, and the worst examples."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from invwidgets.checks.task import Task
from invwidgets.metrics.tolerance import Limits
from invwidgets.transforms.sweep import axis_of
from invwidgets.validation import Array
from invwidgets.views.cards import Card, CurvesCard, Picture, PictureGroup, PicturesCard, Steps
from invwidgets.views.packing import data_url

_EXAMPLES, _CAPTION_LETTERS = 6, 18


def loss_card(limits: Limits, drop: Array, interval: Array) -> Card:
    """Each value's `drop` (τ,) in points with its `interval` (τ, 2), against the limit."""
    points, limit = 100 * np.column_stack([drop, interval]), 100 * limits.max_drop
    # The lower ends of early looks lie far below zero, where nothing is decided.
    highest = max(np.nanmax(points, initial=0), 2 * limit, 1)
    lowest = min(np.nanmin(points[:, 0], initial=0), -highest / 10)
    ticks = np.asarray(MaxNLocator(5).tick_values(0, highest))
    return CurvesCard(
        name="loss",
        title="Score lost against the untransformed images",
        help="Each value's loss, with the interval that decides it. A model is within if all "
        "intervals end below the limit, and outside if one begins above it. Values that were not "
        "needed are left blank.",
        curves=[points, np.full((len(drop), 1), limit)],
        names=["loss, with its interval", f"your limit, {limit:g}"],
        steps=Steps.of(limits.axis),
        label="points lost",
        range=(float(lowest), float(ticks[-1])),
        percent=False,
        span=1.15,
    )


def worst_examples(reference: Array, scores: Array, distances: Array) -> list[tuple[int, int]]:
    """The rows of the images that lose the most, each with the mildest step at which it does.

    Args:
        reference: (n,), the untransformed scores.
        scores: (τ, n).
        distances: (τ,), how far each value is from the identity.
    """
    losses = np.nan_to_num(reference - scores).clip(0)
    most = losses.max(0)
    mildness = np.where(losses == most, distances[:, None], np.inf)
    rows = np.lexsort((mildness.min(0), -losses.sum(0), -most))[:_EXAMPLES]
    return [(int(row), int(mildness[:, row].argmin())) for row in rows if most[row] > 0]


def examples_card(
    task: Task, examples: list[tuple[int, int]], reference: Array, scores: Array
) -> Card:
    """The `examples`, as rows and steps, in the way that suits the `task`."""
    value_labels = axis_of(task.images.sweep).value_labels
    columns = [task.example(row, at, (reference[row], scores[at, row])) for row, at in examples]
    groups = [
        PictureGroup(
            title=title,
            pictures=[
                Picture(
                    url=data_url(_squared(shown.pixels)),
                    description=f"{task.images.name(row)}, {title}",
                    caption=_shortened(shown.caption),
                    marked=shown.wrong,
                )
                for (row, _), shown in zip(examples, pictures, strict=True)
            ],
        )
        for title, *pictures in zip(task.example_rows, *columns, strict=True)
    ]
    return PicturesCard(
        name="worst",
        title="The images that lose the most",
        help="Each column is one image, at the mildest tested value at which it loses that much.",
        groups=groups,
        columns=[value_labels[step] for _, step in examples],
        span=1.75,
    )


def _squared(pixels: Array) -> Array:
    """`pixels` (channels, height, width) on a white square, so that no cell distorts them."""
    missing = [max(pixels.shape[1:]) - side for side in pixels.shape[1:]]
    padding = [(0, 0), *((count // 2, count - count // 2) for count in missing)]
    return np.pad(pixels, padding, constant_values=255)


def _shortened(caption: str) -> str:
    if len(caption) <= _CAPTION_LETTERS:
        return caption
    half = _CAPTION_LETTERS // 2
    return f"{caption[: half - 1]}…{caption[-half:]}"
