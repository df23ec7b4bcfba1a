"""Applies a sweep to stored images, and checks what comes back."""

import numpy as np
import torch

from invwidgets.checks import Array
from invwidgets.transforms.sweep import Sweep


def as_pixels(images: Array) -> torch.Tensor:
    """Stored images, which must be our own copy, as uint8 or as float32 from 0 to 1."""
    if images.dtype == np.uint8:
        return torch.from_numpy(np.ascontiguousarray(images))
    pixels = torch.from_numpy(np.ascontiguousarray(images, np.float32))
    return pixels.div_(np.iinfo(images.dtype).max) if images.dtype.kind == "u" else pixels


def transformed(
    pixels: torch.Tensor, sweep: Sweep, value: float | None, device: torch.device
) -> torch.Tensor:
    """Float32 images at `value`, or untransformed for None. `pixels` is never shared or changed."""
    batch = pixels.to(device, torch.float32, copy=True, memory_format=torch.contiguous_format)
    if pixels.dtype == torch.uint8:
        batch /= 255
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
