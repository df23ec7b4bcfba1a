"""Thumbnails of inputs that are no images, such as waveforms and table rows."""

import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.transforms.photometric import as_bytes
from invwidgets.validation import Array

# With up to this many rows, an input is drawn as curves. With more, it is drawn as a map.
_MOST_CURVES = 4


def sketches(inputs: Tensor, originals: Tensor, side: int) -> Array:
    """Pictures of `inputs`, uint8 (n, 1, side, side), with the last axis running across.

    Each is drawn on the scale of its untransformed original, so that a change of size shows.
    """
    rows = inputs.detach().cpu().float().nan_to_num(0, 0, 0)
    rows = rows.reshape(len(rows), 1, -1, rows.shape[-1] if rows.ndim > 1 else 1)
    known = originals.float().nan_to_num(0, 0, 0).reshape(len(rows), 1, 1, -1)
    low, high = known.amin(3, keepdim=True), known.amax(3, keepdim=True)
    shares = (0.15 + 0.7 * (rows - low) / (high - low).clamp(min=1e-30)).clamp(0, 1)
    if shares.shape[2] > _MOST_CURVES:
        return as_bytes(functional.adaptive_avg_pool2d(shares, side))
    if shares.shape[3] < 4 * side:  # So that neighboring columns meet.
        shares = functional.interpolate(shares, (shares.shape[2], 4 * side + 1), mode="bilinear")
    size = (shares.shape[2], side)
    top, bottom = (sign * functional.adaptive_max_pool2d(sign * shares, size) for sign in (1, -1))
    heights = torch.linspace(1, 0, side)[:, None, None]
    inked = (heights <= top + 0.75 / side) & (heights >= bottom - 0.75 / side)
    return as_bytes(1 - 0.85 * inked.any(2)[:, None].float())
