"""A set of images with their labels, whether they lie in memory or in files."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from PIL import Image

from invwidgets.data import decoding
from invwidgets.data.bands import Bands, Change, MisfitError, range_of, scaled, with_channels
from invwidgets.data.dataset import BrokenImageError, ChangedItemError, Dataset
from invwidgets.data.files import is_file_reader
from invwidgets.data.frame import Frame
from invwidgets.data.readings import SLIVER, Reading
from invwidgets.runtime.ahead import Ahead
from invwidgets.runtime.hashing import bytes_digest
from invwidgets.runtime.lru import LRUCache
from invwidgets.transforms.builtin import SWEEPS, camera
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array

# Gives a file's content; or a picture or an array (bands, height, width), which is the user's and
# must not be changed.
Opener: TypeAlias = Callable[[], bytes | Image.Image | Array]

DEFAULT_SIDE = 224
_LARGEST_NATIVE_SIDE = 512
_INSPECTED_IMAGES = 40
_USUAL_STRIDE = 32  # Many segmenters take only sides that are its multiples.


class _Inspection(NamedTuple):
    """What a few images, evenly spread, suggest about all."""

    sizes: Counter[tuple[int, int]]
    bands: int  # the most that any has, with transparency
    colors: int  # the same without a band that a file rightly calls transparency
    transparent: bool  # whether a second or fourth band looks like transparency
    deep: bool  # whether any has more than 8 bits
    faint: bool  # whether those use only a sliver of their range


@dataclass(frozen=True, eq=False)
class ImageSet(Dataset):
    """Images, which are decoded only when they are needed."""

    noun = "image"

    items: Array | Sequence[Opener]  # (n, channels, height, width), or one opener for each
    # The values of black and white. Without it, an array is uint8, uint16 or floats in [0, 1].
    value_range: tuple[float, float] | None = None
    _decoded: LRUCache[Array] = field(default_factory=lambda: LRUCache(sys.maxsize), repr=False)
    _readings: dict[tuple[Frame, int], Reading] = field(default_factory=dict, repr=False)
    _ahead: Ahead[Array] = field(default_factory=Ahead, init=False, repr=False)

    def unread(self, kept_bytes: int | None = None) -> Self:
        return replace(self, _decoded=LRUCache(kept_bytes or sys.maxsize), _readings={})

    def item_size(self, size: tuple[int, int] | None) -> int:
        frame = self.natural_frame(size, None)
        return frame.height * frame.width

    def built_in_sweeps(self) -> list[Sweep]:
        return [make() for make in SWEEPS.values()]

    def default_suite(self) -> list[Sweep]:
        return camera()

    def content_key(self, index: int) -> object:
        try:
            content: Any = (
                self.items[index] if isinstance(self.items, np.ndarray) else self.items[index]()
            )
            if isinstance(content, bytes):
                return bytes_digest(content)
            if isinstance(content, Image.Image):
                image = decoding.open_image(content)
                content = (
                    image.values if isinstance(image, Bands) else decoding.as_shown(image, True)[0]
                )
        except (OSError, ValueError):  # Whatever takes it reports or skips it.
            return "unreadable"
        return np.shape(content), bytes_digest(np.ascontiguousarray(content).data)

    def needs_decoding(self, frame: Frame) -> bool:
        """Whether the images are not yet an array of the shape of `frame`."""
        return not isinstance(self.items, np.ndarray) or self.items.shape[1:] != frame.shape

    def read(self, indices: Array, frame: Frame) -> Array:
        """The images at `indices`, (len(indices), *frame.shape). Decoded ones are kept.

        They are uint8, uint16, or floats from 0 to 1.
        """
        if isinstance(self.items, np.ndarray) and not self.needs_decoding(frame):
            taken = self.items[indices]
            return scaled(taken, *self.value_range) if self.value_range else taken
        images = []
        for index in indices.tolist():
            if (image := self._decoded.get((frame, index))) is None:
                image = self._ahead.take((frame, index), partial(self._decode, index, frame))
                self._decoded.put((frame, index), image, image.nbytes)
            images.append(image)
        if len({image.dtype for image in images}) > 1:
            images = [scaled(each, 0, 255) if each.dtype == np.uint8 else each for each in images]
        return np.stack(images)

    def read_ahead(self, indices: Array, frame: Frame) -> None:
        """Have threads decode those of the images at `indices` that are files. `read` takes them.

        Other images come from the user's own code, which may not bear another thread.
        """
        for index in indices.tolist():
            if is_file_reader(self.items[index]) and self._decoded.get((frame, index)) is None:
                self._ahead.start((frame, index), partial(self._decode, index, frame))

    def readings(self, indices: Array, frame: Frame) -> list[Reading]:
        """What reading each of the images at `indices` finds out."""
        if not self.needs_decoding(frame):
            return [self._reading_of_row(index, frame) for index in indices.tolist()]
        found = []
        for index in indices.tolist():
            while (reading := self._readings.get((frame, index))) is None:
                self._decode(index, frame)
            found.append(reading)
        return found

    def shown_size(self, index: int) -> tuple[int, int]:
        """The (height, width) of the image at `index` when it is upright."""
        return decoding.shown_size(self._open(index))

    def orientation(self, index: int) -> int:
        """The Exif orientation of the picture at `index`, or else 1."""
        image = self._open(index)
        return decoding.orientation(image) if isinstance(image, Image.Image) else 1

    def inspected_indices(self) -> list[int]:
        """The few images, evenly spread, whose sizes and colors `natural_frame` goes by."""
        return np.unique(np.linspace(0, len(self) - 1, _INSPECTED_IMAGES).astype(int)).tolist()

    @property
    def is_deep(self) -> bool:
        """Whether the images have more than 8 bits, or a range of their own."""
        return self.value_range is not None or self._inspection.deep

    @property
    def is_faint(self) -> bool:
        """Whether the images have more than 8 bits, and use only a sliver of their range."""
        return self._inspection.faint

    def all_have_size(self, height: int, width: int) -> bool:
        """Whether the inspected images need no resizing to be of that size."""
        return self._inspection.sizes.keys() == {(height, width)}

    @property
    def largest_size(self) -> tuple[int, int]:
        """The (height, width) of the largest inspected image; zeros if none could be read."""
        return max(self._inspection.sizes, key=min, default=(0, 0))

    @property
    def aspect(self) -> float:
        """The width by the height of a typical image."""
        aspects = sorted(width / height for height, width in self._inspection.sizes.elements())
        return aspects[len(aspects) // 2] if aspects else 1

    def natural_frame(
        self, size: tuple[int, int] | None, channels: int | None, whole: bool = False
    ) -> Frame:
        """The frame for a model without its own preprocessing: the images' own, if sensible.

        `channels` is what the model's first layer takes. It decides between gray and color, and
        whether it gets a band of transparency. No other band is ever left out. With `whole`,
        no side of a photo is cut off.
        """
        if isinstance(self.items, np.ndarray):
            height, width = size or self.items.shape[2:]
            bands = 3 if (self.items.shape[1], channels) == (1, 3) else self.items.shape[1]
            return Frame(height, width, bands, stretch=whole)
        sizes, bands, colors, *_ = self._inspection
        if size is None and len(sizes) == 1 and max(map(max, sizes)) <= _LARGEST_NATIVE_SIDE:
            (size,) = sizes
        if channels is None or not (channels == bands or {channels, colors} <= {1, 3}):
            channels = colors
        frame = Frame(*(size or (DEFAULT_SIDE, DEFAULT_SIDE)), channels, stretch=whole)
        if size or not whole:
            return frame
        sides = frame.of_shape(self.aspect).shape[1:]
        height, width = (round(side / _USUAL_STRIDE) * _USUAL_STRIDE for side in sides)
        return replace(frame, height=height, width=width)

    @cached_property
    def _inspection(self) -> _Inspection:
        sizes, counts, looks, levels = Counter[tuple[int, int]](), [(1, 1, False)], [], []
        for index in self.inspected_indices():
            with suppress(Exception):  # A broken image is reported if the analysis takes it.
                image = self._open(index)
                sizes[decoding.shown_size(image)] += 1
                if isinstance(image, Image.Image):
                    colors = 1 if decoding.is_gray(image) else 3
                    counts.append((colors + image.has_transparency_data, colors, False))
                    continue
                bands = len(image.values)
                counts.append((bands, bands, image.marks_alpha and bands in (2, 4)))
                looks += [image.looks_transparent()] if bands in (2, 4) else []
                if image.values.dtype != np.uint8 and (
                    ends := self.value_range or image.known_range
                ):
                    extremes = np.array([image.values.min(), image.values.max()], float)
                    levels += ((extremes - ends[0]) / (ends[1] - ends[0])).tolist()
        transparent = bool(looks) and bool(np.mean(looks) > 0.5)
        return _Inspection(
            sizes=sizes,
            bands=max(bands for bands, _, _ in counts),
            colors=max(colors - (marked and transparent) for _, colors, marked in counts),
            transparent=transparent,
            deep=bool(levels),
            faint=bool(levels) and max(levels) - min(levels) <= SLIVER,
        )

    def _open(self, index: int, frame: Frame | None = None) -> Image.Image | Bands:
        if isinstance(self.items, np.ndarray):
            return Bands(self.items[index])
        side = (frame.longest or max(frame.height, frame.width)) if frame else None
        return decoding.open_image(self.items[index](), side)

    def _decode(self, index: int, frame: Frame) -> Array:
        try:
            image = self._open(index, frame)
            own = frame.around(decoding.shown_size(image)) if frame.longest else frame
            pixels, reading = self._fit(image, own, self.name(index))
        except MisfitError:
            raise
        except Exception as error:  # Each decoder has its own ways to fail.
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise BrokenImageError(f"{self.name(index)} ({cause})") from error
        reading = reading._replace(digest=pixel_digest(pixels))
        if self._readings.setdefault((frame, index), reading).digest != reading.digest:
            raise ChangedItemError(self.name(index))
        return pixels

    def _fit(self, image: Image.Image | Bands, frame: Frame, name: str) -> tuple[Array, Reading]:
        """An `image` in its `frame`: uint8 if it is an ordinary picture, and otherwise float32."""
        is_ordinary = frame.channels in (1, 3) and self.value_range is None
        if isinstance(image, Bands) and is_ordinary and decoding.is_picture(image):
            changes, image = image.changes, decoding.from_array(image.values)
        elif isinstance(image, Image.Image):
            image, changes = decoding.as_shown(image, keep_alpha=frame.channels in (2, 4))
        if isinstance(image, Image.Image):
            if is_ordinary:
                # Resized by Pillow in 8 bits, as the libraries' recipes do it.
                pixels = frame.fit(image)
                if frame.channels == 1 and image.mode == "RGB" and decoding.has_color(image):
                    changes |= {Change.MADE_GRAY}
                extremes = float(pixels.min()), float(pixels.max())
                return pixels, Reading(b"", "uint8", extremes, (0, 255), 0, changes)
            image = Bands(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), changes=changes)
        bands = len(image.values)
        has_spare_band = bands in (2, 4) and frame.channels in (1, 3)
        reading = self._measured(
            replace(image, values=image.values[: bands - has_spare_band]), name
        )
        values = scaled(image.values, *reading.range)
        values, more = with_channels(
            1 - values if image.inverted else values,
            frame.channels,
            has_spare_band and self._inspection.transparent,
            name,
        )
        return frame.fit_bands(values), reading._replace(changes=image.changes | more)

    def _measured(self, image: Bands, name: str) -> Reading:
        """The part of a reading that follows from the stored values."""
        values = image.values
        low, high = float(values.min()), float(values.max())
        black, white = range_of(image, self.value_range, low, high, name)
        clipped = 0.0
        if self.value_range and (low < black or high > white):
            clipped = float(np.mean((values < black) | (values > white)))
        return Reading(b"", values.dtype.name, (low, high), (black, white), clipped)

    def _reading_of_row(self, index: int, frame: Frame) -> Reading:
        """The reading of an image that needs no decoding."""
        if self.mapped or (reading := self._readings.get((frame, index))) is None:
            row = np.asarray(self.items[index])
            reading = self._measured(Bands(row), self.name(index))
            reading = reading._replace(digest=pixel_digest(row))
            self._readings[frame, index] = reading
        return reading


def pixel_digest(pixels: Array) -> bytes:
    """A hash that is equal for copies."""
    return bytes.fromhex(bytes_digest(np.ascontiguousarray(pixels).data))[:16]
