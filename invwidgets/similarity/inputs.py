"""Checks what users pass to a measure, without copying it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from invwidgets.runtime.placement import with_room_for
from invwidgets.similarity.hsic import Centered
from invwidgets.similarity.tiles import Matrix, spans
from invwidgets.validation import Array, numeric


def device_for(wanted: torch.device, *sides: Matrix) -> torch.device:
    """Where to compare some `sides`: on the `wanted` device, if their products fit there."""
    sizes = (3 * each.count * each.width + 6 * min(each.count, each.width) ** 2 for each in sides)
    return with_room_for(8 * sum(sizes), wanted)


def centered_pair(x: Any, y: Any, least: int) -> tuple[Centered, Centered]:
    """Check and center two sides with at least `least` rows, and refuse a constant one."""
    pair = as_pair(x, y, least)
    for name, features in zip("xy", pair, strict=True):
        if features.extent == 0:
            raise ValueError(
                f"{name} is constant, so its similarity is undefined. Give features that vary."
            )
    return pair


def as_pair(x: Any, y: Any, least: int) -> tuple[Centered, Centered]:
    """Check and center two sides with at least `least` rows; on a GPU if either side is."""
    left, right = as_rows("x", x), as_rows("y", y)
    if len(left) != len(right):
        raise ValueError(
            f"The lengths differ: x has {len(left)} rows and y has {len(right)}. "
            "Give one row for each image in both, in the same order."
        )
    if len(left) < least:
        raise ValueError(f"x and y have {len(left)} rows. Give at least {least} rows.")
    labelled = hasattr(x, "iloc") and hasattr(y, "iloc")
    if labelled and not x.index.equals(y.index) and set(x.index) == set(y.index):
        raise ValueError("x and y have the same rows in another order. Pass y.loc[x.index].")
    gpus = [each.device for each in (left, right) if isinstance(each, Tensor) and each.is_cuda]
    device = device_for(gpus[0], Matrix(left), Matrix(right)) if gpus else torch.device("cpu")
    return centered("x", left, device), centered("y", right, device)


def as_rows(name: str, value: Any) -> Array | Tensor:
    """The user's `value` as an array or tensor (n, …). A vector becomes one column."""
    array: Any
    if isinstance(value, Tensor):
        if value.is_complex():
            raise TypeError(f"The values of {name} must be real numbers, not {value.dtype}.")
        array = value.detach().to_dense()
    else:
        array = numeric(f"values of {name}", _from_frame(name, value))
    if array.ndim == 0 or 0 in array.shape:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}. Give a row for each image, and a column."
        )
    return array[:, None] if array.ndim == 1 else array


def centered(name: str, rows: Array | Tensor, device: torch.device) -> Centered:
    """Center `rows` (n, …) for reading in float64, and refuse values that are not finite."""
    matrix = Matrix(rows, dtype=torch.float64)
    features = Centered(matrix, device)
    if np.isfinite(features.extent):
        return features
    for span in spans(matrix.count, 2**21 // matrix.width):
        broken = (~matrix.read(device, span).isfinite()).any(1).nonzero()
        if len(broken):
            raise ValueError(
                f"The values of {name} contain NaN or infinity, first in row "
                f"{span.start + int(broken[0])}. Replace them, or remove that row from both sides."
            )
    raise ValueError(f"The values of {name} are too large to subtract. Scale them down.")


def _from_frame(name: str, value: Any) -> Any:
    if hasattr(value, "toarray"):
        return value.toarray()
    if not hasattr(value, "iloc"):
        return value
    kinds = value.dtypes.items() if value.ndim == 2 else [(value.name, value.dtype)]
    for column, kind in kinds:
        if kind.kind not in "biuf":
            raise TypeError(f"The column {column!r} of {name} holds {kind}, not numbers. Drop it.")
    array = np.asarray(value)
    return value.to_numpy(np.float64, na_value=np.nan) if array.dtype == object else array
