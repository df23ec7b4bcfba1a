"""Makes an ImageSet of whatever the user passes as `data`."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import Image

from invwidgets.data import fashion
from invwidgets.data.dataset import ImageSet, Opener, encode_labels
from invwidgets.data.decoding import SUFFIXES, from_array
from invwidgets.data.files import read_file, read_path
from invwidgets.data.masks import MaskFile, are_masks, paired_folders
from invwidgets.runtime.limits import check_fits
from invwidgets.validation import Array, as_array, finite, numeric, one_of

LAYOUTS = ("NCHW", "NHWC", "NHW", "raw")
# What may come with the images: one class for each; that or a mask; or anything, kept as it is.
Expected: TypeAlias = Literal["labels", "labels or masks", "anything"]

_CHANNELS = (1, 3, 4)
_FORMS = (
    "Pass (images, labels), images alone, a dataset, a loader, or the path of a folder, ZIP file "
    "or CSV table."
)
_IMAGE_KEYS, _LABEL_KEYS = (
    ("image", "img", "pixel_values"),
    ("label", "labels", "target", "mask", "annotation"),
)
# Pictures that a dataset has decoded are kept up to this many bytes; the rest are fetched again.
_KEPT_BYTES = 2**30


def load_images(
    data: Any, layout: str | None = None, *, private: bool = False, expects: Expected = "labels"
) -> ImageSet:
    """Read `data` once. With `private`, later changes to its arrays do not reach the result."""
    if isinstance(data, ImageSet):
        return data
    raw = layout is not None and one_of("layout", layout, LAYOUTS) == "raw"
    if raw and (data is None or isinstance(data, str | os.PathLike)):
        raise ValueError(
            'layout="raw" is for arrays, tensors and datasets of those, not for files.'
        )
    if data is None:
        images, labels = fashion.read_sample()
        encoded = encode_labels(labels, len(images), fashion.CLASS_NAMES)
        return ImageSet(images[:, None], encoded, origin="built-in Fashion-MNIST")
    if isinstance(data, str | os.PathLike):
        return read_path(Path(data).expanduser())
    is_table = hasattr(data, "columns") or hasattr(data, "features")
    if hasattr(data, "shape") and (not is_table or (raw and hasattr(data, "columns"))):
        data = (data, None)
    if _is_images_and_targets(data):
        given, targets = data
        if isinstance(given, str | os.PathLike):
            found, targets = _files_with_masks(given, targets)
        elif hasattr(given, "shape") and getattr(given, "dtype", None) != np.dtype(object):
            array, mapped = as_image_array(given, layout), isinstance(given, np.memmap)
            array = array.copy() if private and not mapped else array
            found = ImageSet(array, None, mapped=mapped, raw=raw)
        else:
            found = _image_set_of([_own_image(image) for image in given], layout)
        return _with_targets(found, targets, None, expects)
    if isinstance(data, Mapping) or hasattr(data, "columns") or not _has_items(data):
        raise TypeError(f"data cannot be a {type(data).__name__}. {_FORMS}")
    from invwidgets.runtime.randomness import PrivateGenerator

    # A loader draws random numbers even when it does not shuffle.
    with PrivateGenerator():
        items, item_targets = _read_items(data, raw)
    return _with_targets(_image_set_of(items, layout), item_targets, _class_names(data), expects)


def _files_with_masks(images: Any, masks: Any) -> tuple[ImageSet, list[MaskFile]]:
    if not isinstance(masks, str | os.PathLike):
        raise TypeError(
            "A folder brings its own labels, from its subfolders or a table. Pass it alone, or "
            "with the folder of its masks; or pass (a list of files, labels)."
        )
    return paired_folders(Path(images).expanduser(), Path(masks).expanduser())


def _with_targets(
    images: ImageSet, given: Any, class_names: Sequence[str] | None, expects: Expected
) -> ImageSet:
    """`images` with what was `given` for each, as labels or as targets."""
    if given is None:
        return images
    if expects != "anything" and not are_masks(given):
        return replace(images, labels=encode_labels(given, len(images), class_names))
    if expects == "labels":
        raise ValueError(
            "The labels are masks, and sparse layers need one class for each image. Test a "
            "segmenter with check(), or leave the masks out."
        )
    if len(given) != len(images):
        raise ValueError(
            f"The lengths differ: {len(images)} images but {len(given)} targets. Give one for each "
            "image."
        )
    is_array = hasattr(given, "shape") and getattr(given, "dtype", None) != np.dtype(object)
    return replace(images, targets=as_array("targets", given) if is_array else list(given))


def _is_images_and_targets(data: Any) -> bool:
    """Whether `data` is (images, targets), as against a list of two examples or two batches."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    first, second = data
    if isinstance(first, str | os.PathLike):
        return not str(first).lower().endswith(SUFFIXES)
    if not _has_items(first) or isinstance(second, Mapping | Image.Image):
        return False
    if not (isinstance(second, tuple | list) and 0 < len(second) <= 3 and _is_image(second[0])):
        return True
    # An example or a batch starts with pixels, and so does a list of masks. Two examples with a
    # mask each look like two images and two masks, but no check can be made on so few.
    return len(second) == 3 and all(map(_is_image, second))


def _is_image(item: Any) -> bool:
    return isinstance(item, Image.Image) or getattr(item, "ndim", 0) >= 2


def _has_items(data: Any) -> bool:
    return isinstance(data, Iterable) or _is_indexed(data)


def _is_indexed(data: Any) -> bool:
    # Every torch dataset has __getitem__, and there is none unless torch has been imported.
    datasets = sys.modules.get("torch.utils.data")
    streamed = datasets is not None and isinstance(data, datasets.IterableDataset)
    return hasattr(data, "__getitem__") and hasattr(data, "__len__") and not streamed


def _class_names(source: Any) -> Sequence[str] | None:
    while source is not None and not hasattr(source, "classes"):
        source = getattr(source, "dataset", None)
    return getattr(source, "classes", None)


def _own_image(image: Any) -> Any:
    """One image as a picture, a path, or an array of our own: a loader may refill its buffer."""
    if isinstance(image, Image.Image | str | os.PathLike):
        return image
    return numeric("images", image).copy()


def _image_and_label(item: Any) -> tuple[Any, Any]:
    """The image or images of an item, and the label or labels; None if there are none."""
    if isinstance(item, Mapping):
        image, label = (
            next((item[key] for key in keys if key in item), None)
            for keys in (_IMAGE_KEYS, _LABEL_KEYS)
        )
        if image is None:
            raise ValueError(f"data yields the keys {list(item)}. Name one 'image', one 'label'.")
        return image, label
    if isinstance(item, tuple | list):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _read_items(source: Any, raw: bool) -> tuple[list[Any], list[Any] | None]:
    """The images of a dataset or a loader, one by one, and their targets if it has any."""
    indexed = _is_indexed(source)
    images: list[Any] = []
    targets: list[Any] = []
    size = 0
    for position, item in enumerate(_items(source) if indexed else source):
        image, target = _image_and_label(item)
        image, target = _own_image(image), _own_target(target)
        if isinstance(image, Image.Image):
            if position == 0 and indexed and _is_label(target) and (known := _targets(source)):
                return [partial(_fetch_picture, source, at) for at in range(len(source))], known
            size += 3 * image.width * image.height
            if indexed and size > _KEPT_BYTES:
                image = partial(_fetch_picture, source, position)
        elif isinstance(image, np.ndarray):
            size += image.nbytes
            expected = max(size, image.nbytes * len(source) if indexed else 0)
            cure = "Pass the folder itself, or a part such as a torch.utils.data.Subset."
            check_fits("Reading data", 2 * expected, cure)
        batched = isinstance(image, np.ndarray) and _is_batch(image, target, source, raw)
        images += list(image) if batched else [image]
        if target is not None:
            targets += list(target) if batched else [target]
    return images, targets or None


def _own_target(target: Any) -> Any:
    """A tensor or an array as an array of our own, and any other target as it is."""
    return as_array("labels", target).copy()[()] if hasattr(target, "shape") else target


def _is_label(target: Any) -> bool:
    return isinstance(target, str | int | np.generic)


def _is_batch(image: Array, target: Any, source: Any, raw: bool) -> bool:
    if image.ndim != 3 and not raw:
        return image.ndim > 3
    has_batches = getattr(source, "batch_size", None) is not None
    if target is None or raw:
        return has_batches
    several = isinstance(target, np.ndarray | list | tuple) and np.size(target) > 0
    if not several or (_is_indexed(source) and are_masks([target])):
        return False
    return np.size(target) > 1 or hasattr(source, "batch_size")


def _items(source: Any) -> Iterator[Any]:
    return (source[index] for index in range(len(source)))


def _targets(source: Any) -> list[Any] | None:
    """The labels of a torchvision-style dataset, which need no image to be decoded."""
    targets = getattr(source, "targets", None)
    if targets is None or len(targets) != len(source) or getattr(source, "target_transform", None):
        return None
    return as_array("labels", targets).tolist()


def _fetch_picture(source: Any, index: int) -> Image.Image:
    """The picture at `index` of a dataset."""
    from invwidgets.runtime.randomness import PrivateGenerator

    with PrivateGenerator():
        return _image_and_label(source[index])[0]


def _image_set_of(images: list[Any], layout: str | None) -> ImageSet:
    """An ImageSet of single images: one array if they are arrays alike, or else an opener each."""
    if not images:
        raise ValueError(f"There are no images. {_FORMS}")
    arrays = all(isinstance(image, np.ndarray) for image in images)
    if arrays and len({(image.shape, image.dtype) for image in images}) == 1:
        return ImageSet(as_image_array(np.stack(images), layout), None, raw=layout == "raw")
    if layout == "raw":
        raise ValueError(
            'layout="raw" needs arrays or tensors of one shape and type, to form batches. '
            "Pad or cut them to one length."
        )
    names = [
        os.fspath(image) if isinstance(image, str | os.PathLike) else getattr(image, "filename", "")
        for image in images
    ]
    openers = [_opener(image, layout) for image in images]
    return ImageSet(openers, None, [str(name) for name in names] if all(names) else None)


def _opener(image: Any, layout: str | None) -> Opener:
    if isinstance(image, str | os.PathLike):
        return partial(read_file, Path(image))
    if isinstance(image, np.ndarray):
        return partial(from_array, as_image_array(image[None], layout)[0])
    return image if callable(image) else lambda: image


def as_image_array(images: Any, layout: str | None) -> Array:
    """`images` as (n, channels, height, width) of uint8, uint16, or floats in [0, 1].

    With the layout "raw" they stay as they are. The result may share memory with them.
    """
    array = numeric("inputs", images) if layout == "raw" else finite("images", images)
    if array.size == 0 or array.ndim == 0:
        raise ValueError("There are no images. Give images of at least two classes.")
    if layout == "raw":
        return array
    layout = layout or _guess_layout(array.shape)
    if len(layout) != array.ndim:
        raise ValueError(f"layout={layout!r} does not fit images of shape {array.shape}.")
    if layout != "NCHW":
        array = array[:, None] if layout == "NHW" else array.transpose(0, 3, 1, 2)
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


def _guess_layout(shape: tuple[int, ...]) -> str:
    if len(shape) == 3:
        layouts = ["NHW"] if shape[2] not in _CHANNELS else []
    elif len(shape) == 4:
        layouts = [name for name in LAYOUTS[:2] if shape[name.index("C")] in _CHANNELS]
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
