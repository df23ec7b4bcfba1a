"""Reads arrays, datasets and loaders into one array of images."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from invwidgets.checks import Array, as_array, finite, numeric
from invwidgets.data import fashion
from invwidgets.data.labels import Labels, encode_labels

MAX_READ_BYTES = 4 * 2**30

_FORMS = "Pass (images, labels), a dataset or a loader of such pairs, or None for built-in images."


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Labelled images."""

    images: Array  # (n, channels, height, width): uint8, uint16, or floats in [0, 1]
    labels: Labels

    def __len__(self) -> int:
        return len(self.images)


def load_images(data: Any, *, private: bool = False) -> ImageSet:
    """Read `data` once. With `private`, later changes to its arrays do not reach the result."""
    if data is None:
        images, labels = fashion.read_sample()
        return ImageSet(images[:, None], encode_labels(labels, len(images), fashion.CLASS_NAMES))
    if isinstance(data, tuple | list) and len(data) == 2 and not _is_example(data[0]):
        images = _standard(data[0])
        if private and not isinstance(data[0], np.memmap):
            images = images.copy()
        return ImageSet(images, encode_labels(data[1], len(images)))
    if isinstance(data, str | os.PathLike):
        raise TypeError(f"data cannot be a path, and {os.fspath(data)!r} is one. {_FORMS}")
    if hasattr(data, "shape"):
        raise TypeError(f"data is a single array, without labels. {_FORMS}")
    if isinstance(data, Mapping) or not (isinstance(data, Iterable) or _is_indexed(data)):
        raise TypeError(f"data cannot be a {type(data).__name__}. {_FORMS}")
    images, labels = _read(data)
    names = getattr(getattr(data, "dataset", data), "classes", None)
    return ImageSet(_standard(images), encode_labels(labels, len(images), names))


def _is_example(item: Any) -> bool:
    """Whether `item` is one (images, labels) pair of a list, as against the list of images."""
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    return bool(np.ndim(item[0]) >= 2 > np.ndim(item[1]))


def _is_indexed(data: Any) -> bool:
    return hasattr(data, "__getitem__") and hasattr(data, "__len__")


def _read(source: Any) -> tuple[Array, Array]:
    import torch

    # A loader draws on the global generator even when it does not shuffle.
    with torch.random.fork_rng(devices=[]):
        batches = list(_batches(source))
    if not batches:
        raise ValueError(f"data yields no images. {_FORMS}")
    shapes = sorted({images.shape[1:] for images, _ in batches})
    if len(shapes) > 1:
        raise ValueError(
            f"The images differ in shape, such as {shapes[0]} and {shapes[-1]}. "
            "Resize them to one size."
        )
    images, labels = zip(*batches, strict=True)
    return np.concatenate(images), np.concatenate(labels)


def _batches(source: Any) -> Iterator[tuple[Array, Array]]:
    indexed = _is_indexed(source) and not isinstance(source, Iterable)
    size = 0
    for item in (source[index] for index in range(len(source))) if indexed else source:
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise TypeError(f"data yields a {type(item).__name__}, not a pair. {_FORMS}")
        # Copied, because a loader may fill the same buffer again.
        images, labels = numeric("images", item[0]).copy(), as_array("labels", item[1]).copy()
        if labels.ndim == 0:
            images, labels = images[None], labels[None]
        size += images.nbytes
        if max(size, images.nbytes * len(source) if indexed else 0) > MAX_READ_BYTES:
            raise ValueError(
                f"data holds more than {MAX_READ_BYTES / 2**30:g} GB of images, the most that is "
                "read into memory. Pass a part of it, such as a torch.utils.data.Subset."
            )
        yield images, labels


def _standard(images: Any) -> Array:
    """Channels first, with a known white."""
    array = finite("images", images)
    if array.size == 0:
        raise ValueError("There are no images. Give images of at least two classes.")
    if array.ndim == 3:
        array = array[:, None]
    elif array.ndim != 4:
        raise ValueError(
            f"The images have shape {array.shape}. Give (n, height, width), "
            "(n, channels, height, width) or (n, height, width, channels)."
        )
    elif array.shape[3] <= 4 and array.shape[3] < array.shape[1]:
        array = array.transpose(0, 3, 1, 2)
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
