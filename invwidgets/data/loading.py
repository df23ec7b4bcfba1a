"""Makes an ImageSet of whatever the user passes as `data`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import Image

from invwidgets.data import fashion
from invwidgets.data.arrays import LAYOUTS, as_image_array
from invwidgets.data.bands import check_value_range
from invwidgets.data.dataset import ImageSet, Opener
from invwidgets.data.decoding import SUFFIXES
from invwidgets.data.files import read_file
from invwidgets.data.folders import read_data_frame, read_path, read_unlabelled
from invwidgets.data.items import has_items, is_image, own_image, read_items
from invwidgets.data.labels import encode_labels
from invwidgets.data.masks import are_masks, paired_folders
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import as_array, one_of

# What may come with the images: one class for each; that or a mask; or anything, kept as it is.
Expected: TypeAlias = Literal["labels", "labels or masks", "anything"]

_FORMS = (
    "Pass (images, labels), images alone, a dataset, a loader, a data frame, or the path of a "
    "folder, ZIP file or CSV table."
)


def expected_for(task: str) -> Expected:
    """What may come with the images of an analysis whose model has that `task`."""
    return "labels or masks" if task == "segmentation" else "labels"


def load_images(
    data: Any,
    layout: str | None = None,
    value_range: Any = None,
    *,
    private: bool = False,
    expects: Expected = "labels",
) -> ImageSet:
    """Read `data` once. With `private`, later changes to its arrays do not reach the result."""
    if isinstance(data, ImageSet):
        return data
    _refuse_sweeps(data)
    value_range = check_value_range(value_range)
    if layout is not None and one_of("layout", layout, LAYOUTS) == "raw":
        if data is None or isinstance(data, str | os.PathLike):
            raise ValueError(
                'layout="raw" is for arrays, tensors and datasets of those, not for files.'
            )
        if value_range:
            raise ValueError('layout="raw" leaves inputs as they are. Leave out value_range=.')
    images = _load(data, layout, value_range is not None, private, expects)
    return replace(images, value_range=value_range)


def _refuse_sweeps(data: Any) -> None:
    """Name the slip of passing a sweep, or a suite of them, in the place of the images."""
    if isinstance(data, dict):
        data = list(data.values())
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, Sweep):
        raise TypeError(
            "The images come before the sweep. To leave them out, pass it as sweep=, or to an "
            "audit as sweeps=."
        )


def _load(
    data: Any, layout: str | None, range_is_given: bool, private: bool, expects: Expected
) -> ImageSet:
    if data is None:
        images, labels = fashion.read_sample()
        encoded = encode_labels(labels, len(images), fashion.CLASS_NAMES)
        return ImageSet(images[:, None], encoded, origin="built-in Fashion-MNIST")
    if isinstance(data, str | os.PathLike):
        return read_path(Path(data).expanduser())
    if isinstance(data, Mapping):
        raise TypeError(_refusal_of_mapping(data))
    if hasattr(data, "columns") and layout != "raw":
        columns = {str(name): list(data[name]) for name in data.columns}
        if not any(cells and is_image(cells[0]) for cells in columns.values()):
            return read_data_frame(columns)
        data = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if hasattr(data, "shape") and not isinstance(getattr(data, "features", None), Mapping):
        data = (data, None)
    if not _is_images_and_targets(data):
        if not has_items(data):
            raise TypeError(f"data cannot be a {type(data).__name__}. {_FORMS}")
        items = read_items(data, layout == "raw")
        found = replace(_image_set_of(items.images, layout, range_is_given), notes=items.notes)
        return _with_targets(found, items.targets, items.class_names, expects)
    given, targets = data
    if isinstance(given, str | os.PathLike):
        found, targets = _folder_with(Path(given).expanduser(), targets)
    elif hasattr(given, "shape") and not _holds_objects(given):
        array, mapped = as_image_array(given, layout, range_is_given), isinstance(given, np.memmap)
        array = array.copy() if private and not mapped else array
        found = ImageSet(array, None, mapped=mapped, raw=layout == "raw")
    else:
        found = _image_set_of([own_image(image) for image in given], layout, range_is_given)
    if callable(targets):
        targets = _targets_of_paths(targets, found.names, Path())
    return _with_targets(found, targets, None, expects)


def _refusal_of_mapping(data: Mapping[Any, Any]) -> str:
    keys = ", ".join(map(repr, data))
    first = next(iter(data), "test")
    example = next((key for key in ("test", "validation", "val") if key in data), first)
    return (
        f"data cannot be a {type(data).__name__}, with the keys {keys}. If those are splits, pass "
        f"one of them, such as data[{example!r}]. If they are arrays, pass (images, labels)."
    )


def _holds_objects(values: Any) -> bool:
    """Whether an array or a data frame's column holds text or objects, and not numbers."""
    return getattr(getattr(values, "dtype", None), "kind", "f") in "OUST" or (
        len(values.shape) == 1 and len(values) > 0 and isinstance(next(iter(values)), str)
    )


def _folder_with(folder: Path, companion: Any) -> tuple[ImageSet, list[Any]]:
    """The images of a `folder` and their targets, from a folder of masks or a function."""
    if callable(companion):
        images = read_unlabelled(folder)
        return images, _targets_of_paths(companion, images.names, folder)
    if not isinstance(companion, str | os.PathLike):
        raise TypeError(
            "A folder brings its own labels, from its subfolders or a table. Pass it alone, or "
            "with a function from a path to its label, or with the folder of its masks; or pass "
            "(a list of files, labels)."
        )
    return paired_folders(folder, Path(companion).expanduser())


def _targets_of_paths(
    function: Callable[[Path], Any], names: Sequence[str] | None, folder: Path
) -> list[Any]:
    if names is None:
        raise TypeError("A function gives labels by path, and these images are no files.")
    targets = []
    for name in names:
        try:
            targets.append(function(folder / name))
        except Exception as error:
            raise ValueError(
                f"The function for the labels fails on {name}: {error!r}. It gets a pathlib.Path."
            ) from error
        if targets[-1] is None:
            raise ValueError(f"The function gives no label for {name}. Return one for each file.")
    return targets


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
    is_array = hasattr(given, "shape") and not _holds_objects(given)
    return replace(images, targets=as_array("targets", given) if is_array else list(given))


def _is_images_and_targets(data: Any) -> bool:
    """Whether `data` is (images, targets), as against a list of two examples or two batches."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    first, second = data
    if isinstance(first, str | os.PathLike):
        return not str(first).lower().endswith(SUFFIXES)
    if not has_items(first) or isinstance(second, Mapping | Image.Image):
        return False
    if not (isinstance(second, tuple | list) and 0 < len(second) <= 3 and is_image(second[0])):
        return True
    # An example or a batch starts with pixels, and so does a list of masks. Two examples with a
    # mask each look like two images and two masks, but no check can be made on so few.
    return len(second) == 3 and all(map(is_image, second))


def _image_set_of(images: list[Any], layout: str | None, range_is_given: bool) -> ImageSet:
    """An ImageSet of single images: one array if they are arrays alike, or else an opener each."""
    if not images:
        raise ValueError(f"There are no images. {_FORMS}")
    arrays = all(isinstance(image, np.ndarray) for image in images)
    if arrays and len({(image.shape, image.dtype) for image in images}) == 1:
        array = as_image_array(np.stack(images), layout, range_is_given)
        return ImageSet(array, None, raw=layout == "raw")
    if layout == "raw":
        raise ValueError(
            'layout="raw" needs arrays or tensors of one shape and type, to form batches. '
            "Pad or cut them to one length."
        )
    names = [
        os.fspath(image) if isinstance(image, str | os.PathLike) else getattr(image, "filename", "")
        for image in images
    ]
    openers = [_opener(image, layout, range_is_given) for image in images]
    return ImageSet(openers, None, [str(name) for name in names] if all(names) else None)


def _opener(image: Any, layout: str | None, range_is_given: bool) -> Opener:
    if isinstance(image, str | os.PathLike):
        return partial(read_file, Path(image).expanduser())
    if isinstance(image, np.ndarray):
        return partial(np.asarray, as_image_array(image[None], layout, range_is_given)[0])
    return image if callable(image) else lambda: image
