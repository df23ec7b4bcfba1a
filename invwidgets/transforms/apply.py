"""Applies a sweep to stored images, and checks what comes back."""

import numpy as np
import torch

from invwidgets.checks import Array
from invwidgets.transforms.sweep import Sweep


def transformed(
    images: Array, sweep: Sweep, value: float | None, device: torch.device
) -> torch.Tensor:
    """Float32 images at `value`, or untransformed for None. `images` is never shared or changed."""
    batch = torch.from_numpy(np.array(images, dtype=np.float32, order="C")).to(device)
    if images.dtype.kind == "u":
        batch /= np.iinfo(images.dtype).max
    if value is None:
        return batch
    with torch.no_grad():
        result: object = sweep.fn(batch, value)
    if isinstance(result, np.ndarray):
        result = torch.from_numpy(result.copy())
    if not isinstance(result, torch.Tensor):
        raise TypeError(
            f"The transform {sweep.name!r} returned {type(result).__name__}. "
            "It must return the images, as a tensor."
        )
    if result.ndim != 4 or len(result) != len(batch):
        raise ValueError(
            f"The transform {sweep.name!r} turned shape {tuple(batch.shape)} into "
            f"{tuple(result.shape)}. It must return (n, channels, height, width), one image for "
            "each that it gets."
        )
    return result.to(device, torch.float32)
