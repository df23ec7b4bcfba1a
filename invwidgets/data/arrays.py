"""Images as arrays: which axis is which, and whether their range of values is known."""

from typing import Any

import numpy as np

from invwidgets.data.bands import TOLERANCE
from invwidgets.validation import Array, finite

LAYOUTS = ("NCHW", "NHWC", "NHW", "raw")
CHANNELS = (1, 3, 4)


def as_image_array(images: Any, layout: str | None, range_is_given: bool) -> Array:
    """`images` as (n, channels, height, width). The result may share memory with them.

    Unless `range_is_given`, they must come out as uint8, uint16, or floats in [0, 1].
    """
    array = finite("images", images)
    if array.size == 0 or array.ndim == 0:
        raise ValueError("There are no images. Give images of at least two classes.")
    layout = layout or _guess_layout(array.shape)
    if len(layout) != array.ndim:
        raise ValueError(f"layout={layout!r} does not fit images of shape {array.shape}.")
    if layout != "NCHW":
        array = array[:, None] if layout == "NHW" else array.transpose(0, 3, 1, 2)
    if range_is_given or (array.dtype.kind == "u" and array.dtype.itemsize <= 2):
        return array
    low, high = float(array.min()), float(array.max())
    if low >= -TOLERANCE and high <= 1 + TOLERANCE:
        return array if array.dtype.kind == "f" else array.astype(np.float32)
    if array.dtype.kind != "f" and low >= 0 and high <= 255:
        return array.astype(np.uint8)
    cure = (
        "They look normalized, which would make brightness and borders wrong. Pass them as they "
        "were, and normalize with preprocess=lambda x: (x - mean) / std. If they are "
        "measurements, pass value_range=(black, white)."
        if low < 0 and array.dtype.kind == "f"
        else "Give their black and white level as value_range=, such as (0, 255) or (0, 4095)."
    )
    raise ValueError(f"The images must lie in [0, 1], but run from {low:.3g} to {high:.3g}. {cure}")


def _guess_layout(shape: tuple[int, ...]) -> str:
    if len(shape) == 3:
        layouts = ["NHW"] if shape[2] not in CHANNELS else []
    elif len(shape) == 4:
        layouts = [name for name in LAYOUTS[:2] if shape[name.index("C")] in CHANNELS]
        if not layouts:  # Many channels: the two equal sides are the image's.
            square = {"NCHW": shape[2] == shape[3], "NHWC": shape[1] == shape[2]}
            layouts = [name for name in square if square[name]]
    else:
        raise ValueError(
            f"The images have shape {shape}. Give (n, height, width), "
            "(n, channels, height, width) or (n, height, width, channels). If they are no "
            'images, pass layout="raw".'
        )
    if len(layouts) != 1:
        choices = 'layout="NHW"' if len(shape) == 3 else 'layout="NCHW" or layout="NHWC"'
        raise ValueError(
            f"The layout of images of shape {shape} is ambiguous. The first axis must count the "
            f"images; say what the others are with {choices}."
        )
    return layouts[0]
