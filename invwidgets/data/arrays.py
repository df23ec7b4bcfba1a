"""Arrays of images in any layout and type, as channels first with a known white."""

from typing import Any

import numpy as np

from invwidgets.checks import Array, finite, one_of

LAYOUTS = ("NCHW", "NHWC", "NHW")
_CHANNELS = (1, 3, 4)


def standard(images: Any, layout: str | None) -> Array:
    """(n, channels, height, width) of uint8, uint16, or floats in [0, 1]. It may share memory."""
    array = finite("images", images)
    if array.size == 0:
        raise ValueError("There are no images. Give images of at least two classes.")
    layout = _guess(array.shape) if layout is None else one_of("layout", layout, LAYOUTS)
    if len(layout) != array.ndim:
        raise ValueError(f"layout={layout!r} does not fit images of shape {array.shape}.")
    if layout != "NCHW":
        array = array[:, None] if layout == "NHW" else array.transpose(0, 3, 1, 2)
    if array.dtype in (np.uint8, np.uint16):
        return array
    low, high = float(array.min()), float(array.max())
    if low >= -1e-3 and high <= 1 + 1e-3:
        return array if array.dtype.kind == "f" else array.astype(np.float32)
    if array.dtype.kind != "f" and low >= 0 and high <= 255:
        return array.astype(np.uint8)
    cure = (
        "They look normalized, which would make brightness and borders wrong. Pass them as they "
        "were, and normalize with preprocess=lambda x: (x - mean) / std."
        if low < 0
        else "Divide them by their white level, such as 255, or pass them as uint8."
    )
    raise ValueError(f"The images must lie in [0, 1], but run from {low:.3g} to {high:.3g}. {cure}")


def _guess(shape: tuple[int, ...]) -> str:
    if len(shape) == 3:
        options = ["NHW"] if shape[2] not in _CHANNELS else []
    elif len(shape) == 4:
        options = [name for name in LAYOUTS[:2] if shape[name.index("C")] in _CHANNELS]
        if not options:  # Many channels: the two equal sides are the image's.
            square = {"NCHW": shape[2] == shape[3], "NHWC": shape[1] == shape[2]}
            options = [name for name in square if square[name]]
    else:
        raise ValueError(
            f"The images have shape {shape}. Give (n, height, width), "
            "(n, channels, height, width) or (n, height, width, channels)."
        )
    if len(options) != 1:
        choices = 'layout="NHW"' if len(shape) == 3 else 'layout="NCHW" or layout="NHWC"'
        raise ValueError(
            f"The layout of images of shape {shape} is ambiguous. The first axis must count the "
            f"images; say what the others are with {choices}."
        )
    return options[0]
