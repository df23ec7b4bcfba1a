"""Transforms that move pixels. Images are float32, (n, channels, height, width), in [0, 1]."""

from dataclasses import replace
from functools import lru_cache
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.transforms.builtin import Operation
from invwidgets.validation import Array


def move(images: Tensor, operation: Operation, value: float) -> Tensor:
    """Apply a geometric `operation` at `value` to `images`, giving a new tensor of their shape."""
    n, channels, height, width = images.shape
    exact = operation.interpolation != "smooth" and operation.border != "crop"
    if exact and value == operation.kind.identity:
        return images.clone()
    # Images pass as the channels of one image, so positions are computed once.
    planes = images.reshape(1, -1, height, width)
    if operation.fill:
        planes = planes - operation.fill
    mode = "bilinear" if operation.interpolation == "smooth" else operation.interpolation
    padding = "zeros" if operation.border == "fill" else "reflection"
    moved = None
    for grid, weight in _lookups(operation, value, height, width, images.device):
        part = functional.grid_sample(planes, grid, mode, padding, False)
        if weight is not None:
            part *= weight
        moved = part if moved is None else moved.add_(part)
    assert moved is not None
    if operation.fill:
        moved += operation.fill
    return moved.view(n, channels, height, width).clamp_(0, 1)


def move_labels(
    labels: Tensor, operation: Operation, value: float, outside: int, zoomed: bool = False
) -> Tensor:
    """One map of `labels` (height, width), moved as `move` moves its image.

    Each class is sampled as a plane of its own, and the strongest wins. Where the image shows its
    border or a reflection, the map holds `outside`. `zoomed` says that it already shows only the
    common crop, as a prediction for the reference does.
    """
    mode = "bilinear" if operation.interpolation == "smooth" else operation.interpolation
    sharp = replace(operation, interpolation=mode)
    ((grid, _),) = _lookups(sharp, value, *labels.shape, labels.device)
    if zoomed and operation.border == "crop":
        grid = grid / _common_crop(operation, *labels.shape)
    classes = labels.unique()
    planes = (labels == classes[:, None, None]).float()
    moved = classes[functional.grid_sample(planes[None], grid, mode, "border", False)[0].max(0)[1]]
    # Within half a pixel of the edge, smooth sampling already mixes in the border.
    sides = grid.new_tensor(labels.shape[::-1])
    reach = 1 if mode == "nearest" else 1 - 0.99 / sides
    return moved.masked_fill_((grid[0].abs() > reach).any(2), outside)


def padded_share(
    operation: Operation, value: float, size: tuple[int, int], window: tuple[slice, slice]
) -> float:
    """The share of the pixels in `window` that come from outside an image of (height, width)."""
    if operation.border == "crop":
        return 0
    # The centers of the window's pixels; of a large one, an even selection.
    y, x = (
        np.linspace(part.start, part.stop, 2 * min(part.stop - part.start, 256) + 1)[1::2]
        - side / 2
        for part, side in zip(window, size, strict=True)
    )
    u, v, depth = (
        row[0] * x + row[1] * y[:, None] + row[2] for row in _to_source(operation, value, *size)
    )
    return float(np.mean((np.abs(u) > depth * size[1] / 2) | (np.abs(v) > depth * size[0] / 2)))


def _to_source(operation: Operation, value: float, height: int, width: int) -> Array:
    """The 3 × 3 map from output to source, in pixels from the center: x to the right, y down."""
    matrix, angle = np.eye(3), np.radians(value)
    along, across = (0, 1) if operation.axis == "x" else (1, 0)
    if operation.name == "rotation":
        matrix[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    elif operation.name == "scaling":
        matrix[:2, :2] /= value
    elif operation.name == "translation":
        matrix[along, 2] = -value / 100 * (width, height)[along]
    elif operation.name == "shear":
        matrix[along, across] = np.tan(angle)
    elif operation.name == "perspective":
        # The picture turns about the axis, as seen from as far away as its longer side is long.
        matrix[across, across] = 1 / np.cos(angle)
        matrix[2, across] = np.tan(angle) / max(height, width)
    else:
        raise NotImplementedError(f"The geometric transform {operation.name} has no matrix.")
    return matrix


@lru_cache(4)
def _lookups(
    operation: Operation, value: float, height: int, width: int, device: torch.device
) -> list[tuple[Tensor, Tensor | None]]:
    """Grids for `grid_sample`, and the weights with which their samples add up."""
    zoom = _common_crop(operation, height, width) if operation.border == "crop" else 1
    x, y = np.meshgrid(*(zoom * (np.arange(size) - (size - 1) / 2) for size in (width, height)))
    matrix = _to_source(operation, value, height, width)
    u, v, depth = (row[0] * x + row[1] * y + row[2] for row in matrix)
    columns, rows = u / depth + (width - 1) / 2, v / depth + (height - 1) / 2

    def grid(column: Array, row: Array) -> Tensor:
        scaled = np.stack([(2 * column + 1) / width - 1, (2 * row + 1) / height - 1], -1)
        return torch.from_numpy(scaled).float()[None].to(device)

    if operation.interpolation != "smooth":
        return [(grid(columns, rows), None)]
    return [
        (grid(column, row), torch.from_numpy(across * down).float().to(device))
        for (column, across), (row, down) in product(_spline_taps(columns), _spline_taps(rows))
    ]


def _spline_taps(position: Array) -> list[tuple[Array, Array]]:
    """A quadratic B-spline as two linear lookups. It blurs equally wherever `position` falls."""
    middle = np.round(position)
    before, after = (0.5 - (position - middle)) ** 2 / 2, (0.5 + (position - middle)) ** 2 / 2
    half = (1 - before - after) / 2
    return [
        (middle - before / (before + half), before + half),
        (middle + after / (after + half), after + half),
    ]


@lru_cache(16)
def _common_crop(operation: Operation, height: int, width: int) -> float:
    """The largest central share of the frame that shows no border anywhere in the range."""
    assert operation.span is not None and operation.kind.identity is not None
    values = [*np.linspace(*operation.span, 181), operation.kind.identity]
    matrices = np.stack([_to_source(operation, value, height, width) for value in values])
    reach = np.array([[width - 1], [height - 1]]) / 2
    corners = reach * [[-1, -1, 1, 1], [-1, 1, -1, 1]]
    inside, outside = 0.0, 1.0
    for _ in range(30):
        share = (inside + outside) / 2
        source = matrices @ np.vstack([share * corners, np.ones(4)])
        if (np.abs(source[:, :2] / source[:, 2:]) <= reach).all():
            inside = share
        else:
            outside = share
    if inside < 0.05:
        raise ValueError(
            f"No part of the image stays in view over this range of {operation.name}. "
            'Narrow the range, or use border="fill" or "reflect".'
        )
    return inside
