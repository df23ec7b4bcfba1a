"""Transforms that move pixels. Images are float32, (n, channels, height, width), in [0, 1]."""

from dataclasses import replace
from functools import lru_cache, reduce
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.transforms.settings import OperationSettings, Warp
from invwidgets.validation import Array

# A common crop is found on this many values of a range, or on about that many squared of a grid.
_CROP_VALUES = 181


def move(images: Tensor, warp: Warp, inverse: bool = False) -> Tensor:
    """Apply a `warp` or its inverse to `images`, giving a new tensor of their shape."""
    n, channels, height, width = images.shape
    if not warp.resamples:
        signs = np.diag(_matrix(warp, height, width))
        return images.flip([axis for axis, sign in zip((3, 2), signs, strict=False) if sign < 0])
    # Images pass as the channels of one image, so positions are computed once.
    planes, sampling = images.reshape(1, -1, height, width), warp.sampling
    if sampling.fill:
        planes = planes - sampling.fill
    is_smooth = sampling.interpolation == "smooth"
    mode = "bilinear" if is_smooth else sampling.interpolation
    padding = "zeros" if sampling.border == "fill" else "reflection"
    moved = None
    for grid, weight in _lookups(warp, height, width, images.device, is_smooth, inverse):
        part = functional.grid_sample(planes, grid, mode, padding, False)
        if weight is not None:
            part *= weight
        moved = part if moved is None else moved.add_(part)
    assert moved is not None
    if sampling.fill:
        moved += sampling.fill
    return moved.view(n, channels, height, width).clamp_(0, 1)


def resampling_alone(images: Tensor, warp: Warp) -> Tensor:
    """`images` moved by a `warp` and back. Pixels that left the view on the way are restored."""
    # Near an edge, interpolation reaches into the border, so that is mirrored and has a margin.
    mirrored = (replace(each, border="reflect", fill=0) for each in warp.operations)
    warp = Warp(tuple(mirrored), warp.values)
    left_view = _comes_from_outside(images, warp, inverse=True, margin=2)
    return torch.where(left_view, images, move(move(images, warp), warp, inverse=True))


def border_alone(images: Tensor, warp: Warp) -> Tensor:
    """`images` where they are, with padding wherever the `warp` would leave some."""
    padded = _comes_from_outside(images, warp, inverse=False, margin=0)
    return torch.where(padded, move(move(images, warp, inverse=True), warp), images)


def move_labels(labels: Tensor, warp: Warp, outside: int, zoomed: bool = False) -> Tensor:
    """One map of `labels` (height, width), moved as `move` moves its image.

    Each class is sampled as a plane of its own, and the strongest wins. Where the image shows its
    border or a reflection, the map holds `outside`. `zoomed` says that it already shows only the
    common crop, as a prediction for the reference does.
    """
    if not warp.resamples:
        return move(labels[None, None], warp)[0, 0]
    sampling = warp.sampling
    mode = "bilinear" if sampling.interpolation == "smooth" else sampling.interpolation
    ((grid, _),) = _lookups(warp, *labels.shape, labels.device)
    if zoomed and sampling.border == "crop":
        grid = grid / _common_crop(warp.operations, *labels.shape)
    classes = labels.unique()
    planes = (labels == classes[:, None, None]).float()
    moved = classes[functional.grid_sample(planes[None], grid, mode, "border", False)[0].max(0)[1]]
    # Within half a pixel of the edge, smooth sampling already mixes in the border.
    sides = grid.new_tensor(labels.shape[::-1])
    reach = 1 if mode == "nearest" else 1 - 0.99 / sides
    return moved.masked_fill_((grid[0].abs() > reach).any(2), outside)


def moved_points(points: Array, warp: Warp, size: tuple[int, int], back: bool = False) -> Array:
    """Where a `warp` takes `points` (…, 2), which are x and y in pixels from the center.

    With `back`, it is where they have come from.
    """
    zoom = _common_crop(warp.operations, *size) if warp.sampling.border == "crop" else 1
    matrix = _matrix(warp, *size) @ np.diag([zoom, zoom, 1])
    matrix = matrix if back else np.linalg.inv(matrix)
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    return moved[..., :2] / moved[..., 2:]


def padded_share(warp: Warp, size: tuple[int, int], window: tuple[slice, slice]) -> float:
    """The share of the pixels in `window` that come from outside an image of (height, width)."""
    if warp.sampling.border == "crop":
        return 0
    # The centers of the window's pixels; of a large one, an even selection.
    y, x = (
        np.linspace(part.start, part.stop, 2 * min(part.stop - part.start, 256) + 1)[1::2]
        - side / 2
        for part, side in zip(window, size, strict=True)
    )
    u, v, depth = (row[0] * x + row[1] * y[:, None] + row[2] for row in _matrix(warp, *size))
    return float(np.mean((np.abs(u) > depth * size[1] / 2) | (np.abs(v) > depth * size[0] / 2)))


def _comes_from_outside(images: Tensor, warp: Warp, inverse: bool, margin: int) -> Tensor:
    """Whether each pixel's source lies outside the image, or within `margin` pixels of its edge."""
    height, width = images.shape[2:]
    ((grid, _),) = _lookups(warp, height, width, images.device, False, inverse)
    return (grid[0].abs() > 1 - 2 * margin / grid.new_tensor([width, height])).any(2)


def _matrix(warp: Warp, height: int, width: int) -> Array:
    """The map from output to source of all the operations of a `warp`, one after the other."""
    parts = zip(warp.operations, warp.values, strict=True)
    return reduce(np.matmul, (_to_source(*part, height, width) for part in parts))


def _to_source(operation: OperationSettings, value: float, height: int, width: int) -> Array:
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
    elif operation.name == "flip":
        matrix[along, along] = -1 if value else 1
    elif operation.name == "perspective":
        # The picture turns about the axis, as seen from as far away as its longer side is long.
        matrix[across, across] = 1 / np.cos(angle)
        matrix[2, across] = np.tan(angle) / max(height, width)
    else:
        raise NotImplementedError(f"The geometric transform {operation.name} has no matrix.")
    return matrix


@lru_cache(4)
def _lookups(
    warp: Warp,
    height: int,
    width: int,
    device: torch.device,
    smooth: bool = False,
    inverse: bool = False,
) -> list[tuple[Tensor, Tensor | None]]:
    """Grids for `grid_sample`, and the weights with which their samples add up."""
    zoom = _common_crop(warp.operations, height, width) if warp.sampling.border == "crop" else 1
    x, y = np.meshgrid(*(zoom * (np.arange(size) - (size - 1) / 2) for size in (width, height)))
    matrix = np.linalg.matrix_power(_matrix(warp, height, width), -1 if inverse else 1)
    u, v, depth = (row[0] * x + row[1] * y + row[2] for row in matrix)
    columns, rows = u / depth + (width - 1) / 2, v / depth + (height - 1) / 2

    def grid(column: Array, row: Array) -> Tensor:
        scaled = np.stack([(2 * column + 1) / width - 1, (2 * row + 1) / height - 1], -1)
        return torch.from_numpy(scaled).float()[None].to(device)

    if not smooth:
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
def _common_crop(operations: tuple[OperationSettings, ...], height: int, width: int) -> float:
    """The largest central share of the frame that shows no border anywhere in the ranges."""
    matrices = np.eye(3)[None]
    count = min(_CROP_VALUES, round(_CROP_VALUES ** (2 / len(operations))))
    for operation in operations:
        values = np.linspace(*operation.span, count).tolist() if operation.span else [1]
        values.append(operation.kind.identity or 0)
        own = [_to_source(operation, value, height, width) for value in values]
        matrices = (matrices[:, None] @ np.stack(own)).reshape(-1, 3, 3)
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
        names = " and ".join(operation.name for operation in operations)
        raise ValueError(
            f"No part of the image stays in view over this range of {names}. "
            'Narrow the range, or use border="fill" or "reflect".'
        )
    return inside
