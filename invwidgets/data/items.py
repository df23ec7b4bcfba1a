"""Reads datasets and loaders item by item: those of torch, of Hugging Face, and plain lists."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from invwidgets.data.arrays import CHANNELS
from invwidgets.data.columns import Columns, refuse_column
from invwidgets.data.decoding import is_ordinary
from invwidgets.data.files import read_file
from invwidgets.data.masks import are_masks
from invwidgets.runtime.limits import check_fits
from invwidgets.validation import Array, as_array, numeric

_IMAGE_KEYS = ("image", "img", "pixel_values")
_TARGET_KEYS = ("label", "labels", "target", "mask", "annotation")
# Taken only if there is none of the above.
_OTHER_LABEL_KEYS = ("class", "cls", "category", "y")
# Pictures that a dataset has decoded are kept up to this many bytes; the rest are fetched again.
_KEPT_BYTES = 2**30


class Items(NamedTuple):
    """The content of a dataset."""

    images: list[Any]  # each a picture, a path, an array, or an opener
    targets: list[Any] | None
    class_names: Sequence[str] | None  # indexed by label
    notes: tuple[str, ...]
    columns: dict[str, list[Any]]  # those that were asked for by name


class _Keys(NamedTuple):
    """Where an item has its image and its target: keys of a dict, or positions."""

    image: Any = 0
    target: Any = 1

    def split(self, item: Any) -> tuple[Any, Any]:
        """The image or images of an `item`, and the target or targets; None if there are none."""
        if isinstance(item, Mapping) and isinstance(self.target, tuple):
            return item[self.image], np.stack([item[key] for key in self.target], -1)
        if isinstance(item, Mapping):
            return item[self.image], item.get(self.target)
        if isinstance(item, tuple | list):
            return item[0], item[1] if len(item) > 1 else None
        return item, None


def has_items(data: Any) -> bool:
    """Whether `data` can be gone through, item by item."""
    return isinstance(data, Iterable) or _is_indexed(data)


def is_image(item: Any) -> bool:
    """Whether `item` is a picture, an array of pixels, or an undecoded image of Hugging Face."""
    return isinstance(item, Image.Image) or _is_undecoded(item) or getattr(item, "ndim", 0) >= 2


def own_image(image: Any) -> Any:
    """One image as a picture, a path, an opener, or a copied array: a loader reuses buffers."""
    if _is_undecoded(image):
        return partial(bytes, image["bytes"]) if image["bytes"] else image["path"]
    if isinstance(image, bytes):
        return partial(bytes, image)
    if isinstance(image, Image.Image | str | os.PathLike):
        return image
    return numeric("images", image).copy()


def read_items(source: Any, raw: bool, wanted: Columns) -> Items:
    """The images of a dataset or a loader, their targets, and the other `wanted` columns."""
    from invwidgets.runtime.randomness import PrivateGenerator

    source, notes, by = _undecoded(source), _notes_on_loader(source), wanted.by
    if files := _deep_files(source):
        return Items(files, list(source.targets), source.classes, (), {})
    # A loader draws random numbers even when it does not shuffle.
    with PrivateGenerator():
        stream: Iterator[Any] = (
            (source[index] for index in range(len(source))) if _is_indexed(source) else iter(source)
        )
        if (first := next(stream, None)) is None:
            return Items([], None, None, (), {})
        present, keys = list(first) if isinstance(first, Mapping) else [], _Keys()
        columns: dict[str, list[Any]] = {
            name: [] if name in present else refuse_column("by", name, present) for name in by
        }
        for name in (name for name in wanted.labels if name not in present):
            refuse_column("label_column", name, present)
        if isinstance(first, Mapping):
            first_of_rest = {
                k: v
                for k, v in first.items()
                if k not in by or k in (*_TARGET_KEYS, *wanted.labels)
            }
            keys = _keys_of(first_of_rest, _named_classes(source), raw, wanted.labels)
        image, target = keys.split(first)
        # A column of labels spares decoding the pictures that are never taken.
        is_picture = not raw and (isinstance(image, Image.Image) or _is_undecoded(image))
        is_plain = is_picture and isinstance(target, str | int | np.generic)
        is_plain = is_plain and (not by or hasattr(source, "column_names"))
        targets = _label_column(source, keys) if is_plain and _is_indexed(source) else None
        if targets:
            images = [partial(_fetch_picture, source, keys, at) for at in range(len(source))]
            columns = {name: list(source[name]) for name in by}
        else:
            images, targets = _read_all(source, chain([first], stream), keys, raw, columns)
    notes += [_note_on_keys(first_of_rest, keys)] if present else []
    for name, values in columns.items():
        if words := _named_classes(source).get(name):
            columns[name] = [None if code is None or code < 0 else words[code] for code in values]
    names = _named_classes(source).get(keys.target) or _own_classes(source)
    names = keys.target if isinstance(keys.target, tuple) else names
    if names and targets and np.ndim(targets[0]) == 0 and -1 in targets:
        if any(target != -1 for target in targets):
            raise ValueError(
                f"The label at index {targets.index(-1)} is −1, which marks an image without one. "
                "Filter those out."
            )
        targets, notes = None, [*notes, "All labels are −1, so the images are unlabelled."]
    return Items(images, targets, names, tuple(filter(None, notes)), columns)


def _is_undecoded(image: Any) -> bool:
    return isinstance(image, Mapping) and {"bytes", "path"} <= set(image)


def _undecoded(source: Any) -> Any:
    """A plain Hugging Face dataset with its images as files, of which Pillow may cut some."""
    is_hugging_face = hasattr(source, "cast_column")
    if not is_hugging_face or getattr(source, "format", {}).get("type", "") is not None:
        return source
    # Masks stay pictures, whose palettes hold their classes.
    for key, feature in list(source.features.items()):
        is_image = type(feature).__name__ == "Image" and key not in _TARGET_KEYS
        if is_image and feature.decode and not getattr(feature, "mode", None):
            source = source.cast_column(key, type(feature)(decode=False))
    return source


def _cut_by_loader(source: Any) -> bool:
    """Whether torchvision's own loader would cut bits or bands off an ImageFolder's first file."""
    loader, files = (_inner_attribute(source, name) for name in ("loader", "imgs"))
    if not files or not getattr(loader, "__module__", "").startswith("torchvision."):
        return False
    with suppress(Exception):  # The loader reports a broken file.
        return not is_ordinary(read_file(Path(files[0][0])))
    return False


def _deep_files(source: Any) -> list[str]:
    """The files of an ImageFolder without transforms, if its loader would cut them."""
    transforms = (getattr(source, name, None) for name in ("transform", "target_transform"))
    is_plain = hasattr(source, "imgs") and not any(transforms)
    return [path for path, _ in source.imgs] if is_plain and _cut_by_loader(source) else []


def _notes_on_loader(source: Any) -> list[str]:
    if not _cut_by_loader(source):
        return []
    return [
        "The files have more than 8 bits or three bands, and torchvision's loader has clipped them "
        "to that. Pass the folder itself to keep all."
    ]


def _is_indexed(data: Any) -> bool:
    # Every torch dataset has __getitem__, and there is none unless torch has been imported.
    datasets = sys.modules.get("torch.utils.data")
    streamed = datasets is not None and isinstance(data, datasets.IterableDataset)
    return hasattr(data, "__getitem__") and hasattr(data, "__len__") and not streamed


def _inner_attribute(source: Any, name: str) -> Any:
    """An attribute of `source`, or of the dataset inside a loader or a subset; or else None."""
    while source is not None and not hasattr(source, name):
        source = getattr(source, "dataset", None)
    return getattr(source, name, None)


def _own_classes(source: Any) -> Sequence[str] | None:
    """The class names of a torchvision dataset. ImageNet's are tuples of synonyms, with ids."""
    classes = _inner_attribute(source, "wnids") or _inner_attribute(source, "classes")
    return None if classes is None else [c[0] if isinstance(c, tuple) else c for c in classes]


def _named_classes(source: Any) -> dict[str, Sequence[str]]:
    """The class names of each column that a Hugging Face dataset declares to hold classes."""
    features = _inner_attribute(source, "features")
    if not isinstance(features, Mapping):
        return {}
    inner: dict[str, Any] = {
        key: getattr(each, "feature", each) for key, each in features.items()
    }  # of a list
    return {key: each.names for key, each in inner.items() if getattr(each, "names", None)}


def _keys_of(
    item: Mapping[Any, Any], named_classes: Mapping[str, Any], raw: bool, labels: tuple[Any, ...]
) -> _Keys:
    targets = [key for key in _TARGET_KEYS if key in item][:1]
    targets = targets or [key for key in (*named_classes, *_OTHER_LABEL_KEYS) if key in item]
    targets = list(labels or dict.fromkeys(targets))
    images = [key for key in _IMAGE_KEYS if key in item][:1]
    images = images or [key for key in item if key not in targets and is_image(item[key])]
    if raw and not images:
        images = [key for key in item if key not in targets]
    if len(images) != 1 and raw:
        raise ValueError(f"data yields the keys {list(item)}. Pass (a list of items, targets).")
    if len(images) != 1:
        raise ValueError(f"data yields the keys {list(item)}. Name one 'image', one 'label'.")
    if len(labels) > 1:
        return _Keys(images[0], labels)
    if len(targets) > 1:
        raise ValueError(
            f"The labels could be {' or '.join(map(repr, targets))}. Name one in label_column=."
        )
    return _Keys(images[0], targets[0] if targets else None)


def _note_on_keys(item: Mapping[Any, Any], keys: _Keys) -> str:
    ignored = ", ".join(repr(key) for key in item if key not in np.hstack(keys, dtype=object))
    if not ignored:
        return "" if keys.target in (*_TARGET_KEYS, None) else f"The labels are {keys.target!r}."
    if keys.target is None:
        return f"The data's {ignored} is ignored. If it holds the labels, name it in label_column=."
    return f"The labels are the data's {keys.target!r}. Ignored: {ignored}."


def _label_column(source: Any, keys: _Keys) -> list[Any] | None:
    """All labels of a torchvision or Hugging Face dataset, unless a transform could change them."""
    if hasattr(source, "column_names") and hasattr(source, "format"):
        return list(source[keys.target]) if source.format["type"] is None else None
    targets = getattr(source, "targets", None)
    if targets is None or len(targets) != len(source) or getattr(source, "target_transform", None):
        return None
    return as_array("labels", targets).tolist()


def _read_all(
    source: Any, items: Iterable[Any], keys: _Keys, raw: bool, columns: dict[str, list[Any]]
) -> tuple[list[Any], list[Any] | None]:
    """The images and the targets. The items' other values are added to the `columns`."""
    indexed = _is_indexed(source)
    images: list[Any] = []
    targets: list[Any] = []
    size = 0
    for position, item in enumerate(items):
        image, target = keys.split(item)
        image, target = _own(image) if raw else own_image(image), _own(target)
        if isinstance(image, Image.Image | partial) and not raw:
            size += len(image()) if isinstance(image, partial) else 3 * image.width * image.height
            if indexed and size > _KEPT_BYTES:
                image = partial(_fetch_picture, source, keys, position)
        elif isinstance(image, np.ndarray):
            size += image.nbytes
            expected = max(size, image.nbytes * len(source) if indexed else 0)
            cure = "Pass the folder itself, or a part such as a torch.utils.data.Subset."
            check_fits("Reading data", 2 * expected, cure)
        batched = isinstance(image, np.ndarray) and _is_batch(image, target, source)
        if raw:
            batched = getattr(source, "batch_size", None) is not None
        images += list(image) if batched else [image]
        targets += list(target) if batched and target is not None else [target]
        for name, values in columns.items():
            values += list(_own(item[name])) if batched else [_own(item.get(name))]
    return images, None if all(target is None for target in targets) else targets


def _own(value: Any) -> Any:
    """A tensor or an array as an array of our own, and anything else as it is."""
    return as_array("data", value).copy()[()] if hasattr(value, "shape") else value


def _is_batch(image: Array, target: Any, source: Any) -> bool:
    """Whether an item's `image` is several. With three axes it may be one, or gray ones."""
    if image.ndim != 3:
        return image.ndim > 3
    has_batches = getattr(source, "batch_size", None) is not None
    if target is None:
        return has_batches
    several = isinstance(target, np.ndarray | list | tuple) and np.size(target) > 0
    if not several or (_is_indexed(source) and are_masks([target])):
        return False
    if has_batches or np.size(target) == 1:
        return hasattr(source, "batch_size")
    has_channels = image.shape[0] in CHANNELS or image.shape[2] in CHANNELS
    is_one_hot = np.ndim(target) == 1 and np.isin(target, (0, 1)).all() and np.sum(target) == 1
    return len(target) == len(image) and not (has_channels and is_one_hot and _is_indexed(source))


def _fetch_picture(source: Any, keys: _Keys, index: int) -> Image.Image | bytes:
    """The picture at `index` of a dataset, or the content of its file."""
    from invwidgets.runtime.randomness import PrivateGenerator

    with PrivateGenerator():
        image = keys.split(source[index])[0]
    return (image["bytes"] or read_file(Path(image["path"]))) if _is_undecoded(image) else image
