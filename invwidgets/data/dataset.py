"""A set of images with their labels, whether they lie in memory or in files."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from invwidgets.data import decoding
from invwidgets.data.bands import Bands, Change, MisfitError, range_of, scaled, with_channels
from invwidgets.data.frame import Frame, RawFrame
from invwidgets.data.labels import Labels
from invwidgets.data.readings import SLIVER, Reading
from invwidgets.runtime.lru import LRUCache
from invwidgets.validation import Array

# Gives a file's content; or a picture or an array (bands, height, width), which is the user's and
# must not be changed.
Opener: TypeAlias = Callable[[], bytes | Image.Image | Array]

DEFAULT_SIDE = 224
_LARGEST_NATIVE_SIDE = 512
_INSPECTED_IMAGES = 40
# Raw inputs of fewer numbers, such as a table's rows, can be equal without being copies.
_FEWEST_NUMBERS_OF_A_COPY = 32


class BrokenImageError(ValueError):
    """An image cannot be read."""


class _Inspection(NamedTuple):
    """What a few images, evenly spread, suggest about all."""

    sizes: frozenset[tuple[int, int]]
    bands: int  # the most that any has, with transparency
    colors: int  # the same without a band that a file rightly calls transparency
    transparent: bool  # whether a second or fourth band looks like transparency
    deep: bool  # whether any has more than 8 bits
    faint: bool  # whether those use only a sliver of their range


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images, with their labels, file names and groups where those are known."""

    images: Array | Sequence[Opener]  # (n, channels, height, width), or one opener for each
    labels: Labels | None
    names: Sequence[str] | None = None  # of the files
    groups: Sequence[str] | None = None
    notes: tuple[str, ...] = ()
    origin: str = "given images"
    mapped: bool = False  # whether they lie in a mapped file, which is never copied and may change
    raw: bool = False  # whether `images` is an array of any shape and type, to be left as it is
    targets: Sequence[Any] | Array | None = None  # in place of labels: masks, or anything at all
    # The values of black and white. Without it, an array is uint8, uint16 or floats in [0, 1].
    value_range: tuple[float, float] | None = None
    _decoded: LRUCache[Array] = field(default_factory=lambda: LRUCache(sys.maxsize), repr=False)
    _readings: dict[tuple[Frame | RawFrame, int], Reading] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.images)

    def name(self, index: int) -> str:
        """The file name of the image at `index`, or else its number, for messages."""
        return self.names[index] if self.names else f"image {index}"

    def content_key(self, index: int) -> object:
        """Stands for what is stored of the image at `index`, whatever its name or frame."""
        try:
            content: Any = (
                self.images[index] if isinstance(self.images, np.ndarray) else self.images[index]()
            )
            if isinstance(content, bytes):
                return hashlib.sha256(content).hexdigest()
            if isinstance(content, Image.Image):
                image = decoding.open_image(content)
                content = (
                    image.values if isinstance(image, Bands) else decoding.as_shown(image, True)[0]
                )
        except (OSError, ValueError):  # Whatever takes it reports or skips it.
            return "unreadable"
        return np.shape(content), hashlib.sha256(np.ascontiguousarray(content).data).hexdigest()

    def needs_decoding(self, frame: Frame | RawFrame) -> bool:
        """Whether the images are not yet an array of the shape of `frame`."""
        return not isinstance(self.images, np.ndarray) or self.images.shape[1:] != frame.shape

    def read(self, indices: Array, frame: Frame | RawFrame) -> Array:
        """The images at `indices`, (len(indices), *frame.shape). Decoded ones are kept.

        They are uint8, uint16, or floats from 0 to 1; raw inputs are as they were given.
        """
        if isinstance(self.images, np.ndarray) and not self.needs_decoding(frame):
            taken = self.images[indices]
            return scaled(taken, *self.value_range) if self.value_range else taken
        assert isinstance(frame, Frame)
        images = []
        for index in indices.tolist():
            if (image := self._decoded.get((frame, index))) is None:
                image = self._decode(index, frame)
                self._decoded.put((frame, index), image, image.nbytes)
            images.append(image)
        if len({image.dtype for image in images}) > 1:
            images = [scaled(each, 0, 255) if each.dtype == np.uint8 else each for each in images]
        return np.stack(images)

    def readings(self, indices: Array, frame: Frame | RawFrame) -> list[Reading]:
        """What reading each of the images at `indices` finds out."""
        if not self.needs_decoding(frame):
            return [self._reading_of_row(index, frame) for index in indices.tolist()]
        assert isinstance(frame, Frame)
        found = []
        for index in indices.tolist():
            while (reading := self._readings.get((frame, index))) is None:
                self._decode(index, frame)
            found.append(reading)
        return found

    def part(self, indices: Array, origin: str) -> "ImageSet":
        """The labelled images at `indices`, under the names that they have here."""
        assert self.labels is not None
        taken, images = indices.tolist(), self.images
        return replace(
            self,
            images=images[indices]
            if isinstance(images, np.ndarray)
            else [images[i] for i in taken],
            labels=replace(self.labels, codes=self.labels.codes[indices]),
            names=list(map(self.name, taken)),
            groups=self.groups and [self.groups[index] for index in taken],
            origin=origin,
            mapped=self.mapped and not isinstance(images, np.ndarray),
            _decoded=LRUCache(sys.maxsize),
            _readings={},
        )

    def keeping_at_most(self, decoded_bytes: int) -> "ImageSet":
        """The same images, of which only the last few that were decoded are kept."""
        return replace(self, _decoded=LRUCache(decoded_bytes))

    def shown_size(self, index: int) -> tuple[int, int]:
        """The (height, width) of the image at `index` when it is upright."""
        return decoding.shown_size(self._open(index))

    def inspected_indices(self) -> list[int]:
        """The few images, evenly spread, whose sizes and colors `natural_frame` goes by."""
        return np.unique(np.linspace(0, len(self) - 1, _INSPECTED_IMAGES).astype(int)).tolist()

    def forget_decoded(self) -> None:
        """Have each image decoded anew when it is next read, since its file may have changed."""
        self._decoded.clear()
        self._readings.clear()
        vars(self).pop("_inspection", None)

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
        return self._inspection.sizes == {(height, width)}

    @property
    def largest_size(self) -> tuple[int, int]:
        """The (height, width) of the largest inspected image; zeros if none could be read."""
        return max(self._inspection.sizes, key=min, default=(0, 0))

    def natural_frame(self, size: tuple[int, int] | None, channels: int | None) -> Frame:
        """The frame for a model without its own preprocessing: the images' own, if sensible.

        `channels` is what the model's first layer takes. It decides between gray and color, and
        whether it gets a band of transparency. No other band is ever left out.
        """
        if isinstance(self.images, np.ndarray):
            height, width = size or self.images.shape[2:]
            return Frame(height, width, self.images.shape[1])
        sizes, bands, colors, *_ = self._inspection
        if size is None and len(sizes) == 1 and max(map(max, sizes)) <= _LARGEST_NATIVE_SIDE:
            (size,) = sizes
        if channels is None or not (channels == bands or {channels, colors} <= {1, 3}):
            channels = colors
        return Frame(*(size or (DEFAULT_SIDE, DEFAULT_SIDE)), channels)

    @cached_property
    def _inspection(self) -> _Inspection:
        sizes, counts, looks, levels = set(), [(1, 1, False)], [], []
        for index in self.inspected_indices():
            with suppress(Exception):  # A broken image is reported if the analysis takes it.
                image = self._open(index)
                sizes.add(decoding.shown_size(image))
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
            sizes=frozenset(sizes),
            bands=max(bands for bands, _, _ in counts),
            colors=max(colors - (marked and transparent) for _, colors, marked in counts),
            transparent=transparent,
            deep=bool(levels),
            faint=bool(levels) and max(levels) - min(levels) <= SLIVER,
        )

    def _open(self, index: int, frame: Frame | None = None) -> Image.Image | Bands:
        if isinstance(self.images, np.ndarray):
            return Bands(self.images[index])
        side = max(frame.height, frame.width) if frame else None
        return decoding.open_image(self.images[index](), side)

    def _decode(self, index: int, frame: Frame) -> Array:
        try:
            pixels, reading = self._fit(self._open(index, frame), frame, self.name(index))
        except MisfitError:
            raise
        except Exception as error:  # Each decoder has its own ways to fail.
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise BrokenImageError(f"{self.name(index)} ({cause})") from error
        self._readings[frame, index] = reading._replace(digest=pixel_digest(pixels))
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

    def _reading_of_row(self, index: int, frame: Frame | RawFrame) -> Reading:
        """The reading of an image that needs no decoding."""
        if self.mapped or (reading := self._readings.get((frame, index))) is None:
            row = np.asarray(self.images[index])
            if not self.raw:
                reading = self._measured(Bands(row), self.name(index))._replace(
                    digest=pixel_digest(row)
                )
            else:
                is_long = row.size >= _FEWEST_NUMBERS_OF_A_COPY
                reading = Reading(pixel_digest(row if is_long else np.array(index)))
            self._readings[frame, index] = reading
        return reading


def pixel_digest(pixels: Array) -> bytes:
    """A hash that is equal for copies."""
    return hashlib.sha256(np.ascontiguousarray(pixels).data, usedforsecurity=False).digest()[:16]
