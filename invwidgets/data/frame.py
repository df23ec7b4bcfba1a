"""Brings a picture to the size and channels at which it is transformed."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from invwidgets.validation import Array, whole


@dataclass(frozen=True)
class Frame:
    """Resize, then cut out the middle: the first steps of a model's preprocessing.

    Rounding follows torchvision, or transformers with `floor`, so that pixels come out the same.
    """

    height: int
    width: int
    channels: int = 3
    stretch: bool = False  # fill the frame by distorting, and not by cutting
    resample: int = Image.Resampling.BICUBIC
    crop: tuple[int, int] | None = None  # the part that the model sees, cut after the transform
    floor: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of a fitted picture: (channels, height, width)."""
        return self.channels, self.height, self.width

    def window(self) -> tuple[slice, slice]:
        """The rows and columns that the model sees: those of `crop`, or else all."""
        height, width = self.crop or (self.height, self.width)
        top, left = self._margin(self.height, height), self._margin(self.width, width)
        return slice(top, top + height), slice(left, left + width)

    def fit(self, picture: Image.Image) -> Array:
        """Resize and cut an "L" or "RGB" `picture` to uint8 (channels, height, width)."""
        picture = picture.convert("L" if self.channels == 1 else "RGB")
        width, height = self.width, self.height
        if not self.stretch:
            width = max(width, self.height * picture.width // picture.height)
            height = max(height, self.width * picture.height // picture.width)
        if height * width > 100 * self.height * self.width:
            raise ValueError(f"it is a strip of {picture.width} × {picture.height} pixels")
        pixels = np.atleast_3d(np.asarray(picture.resize((width, height), self.resample)))
        # Placed so that the window falls where one central crop of the whole picture would.
        rows, columns = self.window()
        top = self._margin(height, rows.stop - rows.start) - rows.start
        left = self._margin(width, columns.stop - columns.start) - columns.start
        return pixels[top : top + self.height, left : left + self.width].transpose(2, 0, 1).copy()

    def _margin(self, whole_side: int, part: int) -> int:
        return (whole_side - part) // 2 if self.floor else round((whole_side - part) / 2)


def check_size(size: object) -> tuple[int, int] | None:
    """Check the argument `size=`, and return it as (height, width)."""
    if size is None:
        return None
    sides = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    height, width = (whole("size, or each of (height, width),", side, 1, 4096) for side in sides)
    return height, width
