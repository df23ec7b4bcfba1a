"""Images in memory or in files, behind one interface."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from invwidgets.checks import Array
from invwidgets.data import decoding
from invwidgets.data.frame import Frame
from invwidgets.data.labels import Labels

# Gives a file's content, or a picture that is the user's and must not be changed.
Opener: TypeAlias = Callable[[], bytes | Image.Image]

DEFAULT_SIDE = 224
_LARGEST_KEPT, _GLANCE = 512, 40


class BrokenImageError(ValueError):
    """An image cannot be read."""


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images, and what is known about them."""

    # (n, channels, height, width) of uint8, uint16 or floats in [0, 1]; or one opener for each.
    images: Array | Sequence[Opener]
    labels: Labels | None
    names: Sequence[str] | None = None  # of the files
    groups: Sequence[str] | None = None
    notes: tuple[str, ...] = ()
    origin: str = "given images"
    _decoded: dict[Frame, dict[int, Array]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.images)

    def name(self, index: int) -> str:
        """What to call one image."""
        return self.names[index] if self.names else f"image {index}"

    def needs_decoding(self, frame: Frame) -> bool:
        """Whether the images are not yet an array of that shape."""
        return not isinstance(self.images, np.ndarray) or self.images.shape[1:] != frame.shape

    def read(self, indices: Array, frame: Frame) -> Array:
        """The images at `indices`, (len(indices), *frame.shape). Each is decoded only once."""
        if isinstance(self.images, np.ndarray) and not self.needs_decoding(frame):
            return self.images[indices]
        kept = self._decoded.setdefault(frame, {})
        for index in indices.tolist():
            if index not in kept:
                kept[index] = self._decode(index, frame)
        return np.stack([kept[index] for index in indices.tolist()])

    def natural_frame(self, size: tuple[int, int] | None, channels: int | None) -> Frame:
        """The frame for a model without a recipe: the images' own, if that is sensible."""
        if isinstance(self.images, np.ndarray):
            height, width = size or self.images.shape[2:]
            return Frame(height, width, self.images.shape[1])
        sizes, gray = set(), True
        for index in np.unique(np.linspace(0, len(self) - 1, _GLANCE).astype(int)).tolist():
            with suppress(Exception):  # A broken image is reported if the analysis takes it.
                picture = self._open(index)
                turned = "exif" in picture.info and picture.getexif().get(Base.Orientation, 1) > 4
                sizes.add(picture.size if turned else picture.size[::-1])
                gray = gray and decoding.is_gray(picture)
        if size is None and len(sizes) == 1 and max(map(max, sizes)) <= _LARGEST_KEPT:
            size = sizes.pop()
        return Frame(*(size or (DEFAULT_SIDE, DEFAULT_SIDE)), channels or (1 if gray else 3))

    def _open(self, index: int, frame: Frame | None = None) -> Image.Image:
        if isinstance(self.images, np.ndarray):
            return decoding.from_array(self.images[index])
        content = self.images[index]()
        if isinstance(content, Image.Image):
            return content
        picture = decoding.open_picture(io.BytesIO(content))
        if frame:
            decoding.reduce_decoding(picture, max(frame.height, frame.width))
        return picture

    def _decode(self, index: int, frame: Frame) -> Array:
        try:
            return frame.fit(decoding.as_shown(self._open(index, frame)))
        except Exception as error:  # Each decoder has its own ways to fail.
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise BrokenImageError(f"{self.name(index)} ({cause})") from error
