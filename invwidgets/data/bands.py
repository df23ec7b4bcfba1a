"""Images of any depth and any number of bands: their range of values, and their fourth band."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from invwidgets.data.dataset import DataError
from invwidgets.validation import Array, pair, real

MAX_PIXELS = 170_000_000
# Floats may pass 0 and 1 by this much, as they do after a resize.
TOLERANCE = 1e-3

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# A band that has this share of its pixels fully clear or fully opaque looks like transparency.
_CLEAR_OR_OPAQUE = 0.75


class MisfitError(DataError):
    """An image is sound, but cannot reach the model as it is. Such an image is never skipped."""


class Change(Enum):
    """Something that reading did to an image, and the sentence that tells the user of it."""

    BLENDED = (
        "{} are partly transparent, and are shown over white. If their alpha band holds data, save "
        "them as TIFF files, or pass them as arrays."
    )
    FOURTH_BAND_LEFT_OUT = (
        "{} have a fourth band that is not transparency. It is left out, and the first three are "
        "taken for red, green and blue."
    )
    PAGES_AS_BANDS = "{} have several pages, which are read as bands."
    FIRST_PLANE_ONLY = (
        "{} hold several pages or frames, of which only the first is read. Save the others as "
        "files of their own to test them."
    )
    MADE_GRAY = "{} are in color, and are made gray."
    CUT_BY_PILLOW = (
        "{} were opened by Pillow, which has dropped bands or bits of their files. Pass the files' "
        "paths to keep those."
    )


@dataclass(frozen=True, eq=False)
class Bands:
    """One image, with its values as they are stored."""

    values: Array  # (bands, height, width)
    white: int | None = None  # the highest value, if a file states fewer bits than its type has
    inverted: bool = False  # whether the lowest value is white
    marks_alpha: bool = False  # whether a file calls its last band transparency
    changes: frozenset[Change] = frozenset()

    @property
    def known_range(self) -> tuple[float, float] | None:
        """The values of black and white that follow from the type; None if there are none."""
        kind, size = self.values.dtype.kind, self.values.dtype.itemsize
        if kind == "u" and (size <= 2 or self.white):
            return 0, self.white or 256**size - 1
        return (0, 1) if kind in "bf" else None

    def looks_transparent(self) -> bool:
        """Whether a second or fourth band is mostly clear or opaque, as no measured band is."""
        if len(self.values) not in (2, 4) or self.known_range is None:
            return False
        opaque = np.mean(self.values[-1] == self.known_range[1])
        return bool(opaque > 0 and opaque + np.mean(self.values[-1] == 0) >= _CLEAR_OR_OPAQUE)


def check_value_range(value_range: object) -> tuple[float, float] | None:
    """Check the argument `value_range=`."""
    if value_range is None:
        return None
    low, high = (real("Each end of value_range", end) for end in pair("value_range", value_range))
    if low >= high:
        raise ValueError(
            f"value_range is (black, white), and black must be lower, but it is ({low:g}, "
            f"{high:g}). For 12-bit data, pass (0, 4095)."
        )
    return low, high


def range_of(
    bands: Bands, given: tuple[float, float] | None, low: float, high: float, name: str
) -> tuple[float, float]:
    """The values of black and white for the image `name`, whose own run from `low` to `high`."""
    if not np.isfinite([low, high]).all():
        raise ValueError("it holds NaN or infinity")
    known = bands.known_range
    if given is None and (known is None or low < -TOLERANCE or high > known[1] + TOLERANCE):
        raise MisfitError(
            f"{name} holds {bands.values.dtype.name} values from {low:.6g} to {high:.6g}, and "
            "their black and white level are unknown. Pass value_range=(black, white), as it was "
            "for the model's training. Only unsigned integers and floats in [0, 1] need none."
        )
    return given or known or (0, 1)


def scaled(values: Array, black: float, white: float) -> Array:
    """`values` as new float32, with `black` at 0 and `white` at 1. What lies beyond is clipped."""
    result = np.subtract(values, black, dtype=np.result_type(values.dtype, np.float32))
    result /= white - black
    return result.clip(0, 1, out=result).astype(np.float32, copy=False)


def with_channels(
    image: Array, channels: int, transparent: bool, name: str
) -> tuple[Array, set[Change]]:
    """An `image` (bands, height, width) from 0 to 1 with that many `channels`, and what it took.

    `transparent` says whether a second or fourth band that is too many is transparency.
    """
    bands, changes = len(image), set()
    if bands in (2, 4) and channels in (1, 3):
        if transparent:
            changes |= {Change.BLENDED} if image[-1].min() < 1 else set()
            image = image[:-1] * image[-1] + (1 - image[-1])
        elif bands == 4:
            image, changes = image[:3], {Change.FOURTH_BAND_LEFT_OUT}
    if (len(image), channels) == (1, 3):
        return image.repeat(3, 0), changes
    if (len(image), channels) == (3, 1):
        return np.tensordot(_LUMA, image, 1)[None], changes | {Change.MADE_GRAY}
    if len(image) != channels:
        raise MisfitError(
            f"{name} has {bands} band{'s' if bands > 1 else ''}, and the model's recipe or the "
            f"other images have {channels}. Give all images the same bands. To choose among them, "
            "pass a preprocess= that takes x[:, [2, 1, 0]], say, and normalizes it."
        )
    return image, changes


def upright(values: Array, orientation: int) -> Array:
    """`values` (bands, height, width) turned as an Exif or TIFF `orientation`, 1 to 8, says."""
    if 5 <= orientation <= 8:
        values = values.swapaxes(1, 2)
    rows, columns = (-1 if orientation in each else 1 for each in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return values[:, ::rows, ::columns]


def check_pixels(width: int, height: int) -> None:
    """Refuse an image past the limit."""
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"it has {width * height / 1e6:.0f} megapixels, and the limit is {MAX_PIXELS // 10**6}"
        )
