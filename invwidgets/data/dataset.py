"""A set of images with their labels, whether they lie in memory or in files."""

import io
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from invwidgets.data import decoding
from invwidgets.data.frame import Frame, RawFrame
from invwidgets.runtime.lru import LRUCache
from invwidgets.validation import Array, as_array, finite

# Gives a file's content, or a picture that is the user's and must not be changed.
Opener: TypeAlias = Callable[[], bytes | Image.Image]

DEFAULT_SIDE = 224
_LARGEST_NATIVE_SIDE = 512
_INSPECTED_IMAGES = 40


class BrokenImageError(ValueError):
    """An image cannot be read."""


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images, with their labels, file names and groups where those are known."""

    # (n, channels, height, width) of uint8, uint16 or floats in [0, 1]; or one opener for each.
    images: Array | Sequence[Opener]
    labels: "Labels | None"
    names: Sequence[str] | None = None  # of the files
    groups: Sequence[str] | None = None
    notes: tuple[str, ...] = ()
    origin: str = "given images"
    mapped: bool = False  # whether they lie in a mapped file, which is never copied and may change
    raw: bool = False  # whether `images` is an array of any shape and type, to be left as it is
    targets: Sequence[Any] | Array | None = None  # in place of labels: masks, or anything at all
    _decoded: LRUCache[Array] = field(default_factory=lambda: LRUCache(sys.maxsize), repr=False)

    def __len__(self) -> int:
        return len(self.images)

    def name(self, index: int) -> str:
        """The file name of the image at `index`, or else its number, for messages."""
        return self.names[index] if self.names else f"image {index}"

    def needs_decoding(self, frame: Frame | RawFrame) -> bool:
        """Whether the images are not yet an array of the shape of `frame`."""
        return not isinstance(self.images, np.ndarray) or self.images.shape[1:] != frame.shape

    def read(self, indices: Array, frame: Frame | RawFrame) -> Array:
        """The images at `indices`, (len(indices), *frame.shape). Decoded ones are kept."""
        if isinstance(self.images, np.ndarray) and not self.needs_decoding(frame):
            return self.images[indices]
        assert isinstance(frame, Frame)
        images = []
        for index in indices.tolist():
            if (image := self._decoded.get((frame, index))) is None:
                image = self._decode(index, frame)
                self._decoded.put((frame, index), image, image.nbytes)
            images.append(image)
        return np.stack(images)

    def keeping_at_most(self, decoded_bytes: int) -> "ImageSet":
        """The same images, of which only the last few that were decoded are kept."""
        return replace(self, _decoded=LRUCache(decoded_bytes))

    def shown_size(self, index: int) -> tuple[int, int]:
        """The (height, width) of the image at `index` when it is upright, from its header alone."""
        if isinstance(self.images, np.ndarray):
            return self.images.shape[2], self.images.shape[3]
        return _upright_size(self._open(index))

    def inspected_indices(self) -> list[int]:
        """The few images, evenly spread, whose sizes and colors `natural_frame` goes by."""
        return np.unique(np.linspace(0, len(self) - 1, _INSPECTED_IMAGES).astype(int)).tolist()

    def forget_decoded(self) -> None:
        """Have each image decoded anew when it is next read, since its file may have changed."""
        self._decoded.clear()

    def natural_frame(self, size: tuple[int, int] | None, channels: int | None) -> Frame:
        """The frame for a model without its own preprocessing: the images' own, if sensible."""
        if isinstance(self.images, np.ndarray):
            height, width = size or self.images.shape[2:]
            return Frame(height, width, self.images.shape[1])
        sizes, gray = set(), True
        for index in self.inspected_indices():
            with suppress(Exception):  # A broken image is reported if the analysis takes it.
                picture = self._open(index)
                sizes.add(_upright_size(picture))
                gray = gray and decoding.is_gray(picture)
        if size is None and len(sizes) == 1 and max(map(max, sizes)) <= _LARGEST_NATIVE_SIDE:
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


def _upright_size(picture: Image.Image) -> tuple[int, int]:
    turned = "exif" in picture.info and picture.getexif().get(Base.Orientation, 1) > 4
    return picture.size if turned else (picture.height, picture.width)


@dataclass(frozen=True, eq=False)
class Labels:
    """One class for each image."""

    codes: Array  # (n,) indices into `classes`
    classes: Array  # the distinct labels as given, sorted
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.codes)


def encode_labels(labels: Any, count: int, names: Sequence[Any] | None = None) -> Labels:
    """Number the classes of `count` labels. `names` is indexed by label."""
    classes, codes = encode("labels", labels, count)
    if classes.dtype.kind == "f":
        raise ValueError(
            f"Labels must be classes, but they include {classes[classes % 1 != 0][0]:g}. "
            "Use whole numbers or strings."
        )
    if names is None or not are_indices(classes, len(names)):
        return Labels(codes, classes, tuple(map(str, classes)))
    return Labels(codes, classes, tuple(str(names[label]) for label in classes))


def check_two_classes(labels: Labels) -> Labels:
    """Return `labels` if sparse layers can be fitted to them."""
    if len(labels.classes) < 2:
        raise ValueError(
            f"The labels hold only one class, {labels.classes.tolist()[0]!r}. Sparse layers tell "
            "classes apart, so give images of at least two classes."
        )
    return labels


def are_indices(classes: Array, length: int) -> bool:
    """Whether the sorted `classes` can index a list of `length`."""
    return classes.dtype.kind == "i" and bool(classes[0] >= 0 and classes[-1] < length)


def encode(what: str, values: Any, count: int) -> tuple[Array, Array]:
    """The sorted distinct values, and each of the `count` images' index among them."""
    array = as_array(what, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"The {what} must be one value for each image, but have shape {array.shape}. "
            "For one-hot rows, pass their argmax."
        )
    if len(array) != count:
        raise ValueError(
            f"The lengths differ: {count} images but {len(array)} {what}. Give one for each image."
        )
    if count == 0:
        raise ValueError("There are no images. Give images of at least two classes.")
    if array.dtype.kind == "O":
        for index, value in enumerate(array):
            if value is None or str(value) in ("nan", "<NA>"):
                raise ValueError(
                    f"The {what} have a missing value (None or NaN) at index {index}. "
                    "Fill it in, or remove that image."
                )
        array = np.array(array.tolist())
    if array.dtype.kind == "u" or (array.dtype.kind == "f" and not (finite(what, array) % 1).any()):
        array = array.astype(np.int64)
    distinct, codes = np.unique(array, return_inverse=True)
    return distinct, codes.astype(np.int64)
