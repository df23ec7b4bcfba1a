"""Brings a picture to the size and channels at which it is transformed."""

from dataclasses import dataclass, replace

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
    # What pictures are resized to, if that is less than the frame. The rest is then black.
    resized: tuple[int, int] | None = None
    # If set, each picture keeps its own size up to this side, and the frame's is a typical one's.
    longest: int | None = None

    def around(self, size: tuple[int, int]) -> "Frame":
        """The frame of a picture of that (height, width)."""
        if self.longest is None:
            return self
        height, width = (max(1, round(side * min(1, self.longest / max(size)))) for side in size)
        return replace(self, height=height, width=width, longest=None)

    def of_shape(self, aspect: float) -> "Frame":
        """A frame for whole pictures of about that width by height, with this one's short side."""
        side = min(self.height, self.width)
        height, width = int(side / min(1, aspect) + 1e-6), int(side * max(1, aspect) + 1e-6)
        return replace(self, height=height, width=width, stretch=True, crop=None, resized=None)

    def cropped_to(self, height: int, width: int) -> "Frame":
        """This frame with a central window. It grows if the window is larger than it."""
        if height <= self.height and width <= self.width:
            return replace(self, crop=(height, width))
        grown = replace(self, height=max(height, self.height), width=max(width, self.width))
        return replace(grown, crop=(height, width), resized=(self.height, self.width))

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
        return self._fit(picture.convert("L" if self.channels == 1 else "RGB"), self.resample, 0)

    def fit_bands(self, image: Array) -> Array:
        """Resize and cut an `image` of float32 (channels, height, width) from 0 to 1."""
        bands = [self._fit(Image.fromarray(band), self.resample, 0) for band in image]
        return np.concatenate(bands).clip(0, 1)

    def fit_mask(self, mask: Array, outside: int) -> Array:
        """Resize and cut a `mask` as `fit` does its picture, to int32 (height, width)."""
        picture = Image.fromarray(mask.astype(np.int32))
        return self._fit(picture, Image.Resampling.NEAREST, outside)[0]

    def _fit(self, picture: Image.Image, resample: int, outside: int) -> Array:
        height, width = least_height, least_width = self.resized or (self.height, self.width)
        if not self.stretch:
            width = max(width, least_height * picture.width // picture.height)
            height = max(height, least_width * picture.height // picture.width)
        if height * width > 100 * self.height * self.width:
            raise ValueError(f"it is a strip of {picture.width} × {picture.height} pixels")
        pixels = np.atleast_3d(np.asarray(picture.resize((width, height), resample)))
        if self.resized:
            missing = (max(0, self.height - height), max(0, self.width - width), 0)
            padding = [(count // 2, count - count // 2) for count in missing]
            pixels = np.pad(pixels, padding, constant_values=outside)
            height, width = pixels.shape[:2]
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
