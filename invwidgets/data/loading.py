"""Makes a Dataset of whatever the user passes as `data`."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from invwidgets.data import fashion
from invwidgets.data.annotations import (
    is_annotation_file,
    is_voc_file,
    read_annotation_file,
    read_voc,
)
from invwidgets.data.arrays import LAYOUTS, as_image_array
from invwidgets.data.bands import check_value_range
from invwidgets.data.boxes import is_box_dict, objects_of
from invwidgets.data.columns import Columns, TargetKind, refuse_column
from invwidgets.data.dataset import Dataset
from invwidgets.data.decoding import SUFFIXES
from invwidgets.data.files import read_file, tree_at
from invwidgets.data.folders import read_data_frame, read_path, read_unlabelled
from invwidgets.data.images import ImageSet, Opener
from invwidgets.data.items import Items, has_items, is_image, own_image, read_items
from invwidgets.data.label_table import with_one_spelling
from invwidgets.data.labels import encode, encode_labels
from invwidgets.data.masks import are_masks, paired_folders
from invwidgets.data.raw import RawSet
from invwidgets.data.slicing import Slicing, column_names, requested, slicing_of
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import as_array, one_of

_ClassNames: TypeAlias = Sequence[str] | None

_FORMS = (
    "Pass (images, labels), images alone, a dataset, a loader, a data frame, or the path of a "
    "folder, ZIP file or CSV table."
)


def load_data(
    data: Any,
    layout: str | None = None,
    value_range: Any = None,
    *,
    groups: Any = None,
    by: Any = None,
    skip_broken: bool = False,
    classes: Collection[str] = (),
    label_column: Any = None,
    targets: TargetKind = "class",
    private: bool = False,
) -> Dataset:
    """Read `data` once. A Dataset has been read, and keeps its own settings.

    Args:
        classes: Names that are known to be classes, even if they differ only in letter case.
        targets: What the task takes for each item's target.
        private: Whether to copy the user's arrays, so that later changes do not reach the result.
    """
    found = data
    if not isinstance(found, Dataset):
        _refuse_sweeps(data)
        value_range = check_value_range(value_range)
        labels = (
            () if label_column is None else np.atleast_1d(np.array(label_column, object)).tolist()
        )
        wanted = Columns(column_names(by), tuple(labels), targets)
        if layout is not None and one_of("layout", layout, LAYOUTS) == "raw":
            found = _with_targets(*_raw_items(data, value_range, private, wanted), targets)
        else:
            images, given, names = _images(
                data, layout, value_range is not None, private, wanted, skip_broken
            )
            found = _with_targets(replace(images, value_range=value_range), given, names, targets)
        if labels and found.labels is None and found.targets is None:
            refuse_column("label_column", labels[0], ())
        if groups is not None:
            found = replace(found, groups=encode("groups", groups, len(found))[1].tolist())
        slicings = tuple(_slicing(found, *each) for each in requested(by).items())
        found = replace(found, skip_broken=skip_broken, slicings=slicings, columns={})
    if found.labels and found.labels.origin == "table":
        spelled = with_one_spelling(found.labels, classes)
        return found if spelled is found.labels else replace(found, labels=spelled)
    return found


def _slicing(data: Dataset, title: str, given: Any) -> Slicing:
    """The slices that one entry of `by` gives."""
    if isinstance(given, str):
        given = data.columns.get(given) or refuse_column("by", given, ())
    elif callable(given):
        given = _of_paths(given, data.names, Path(), "slice")
    elif data.is_reordered:
        raise ValueError(
            "The images are taken in the order of their paths, and the table has another, so it is "
            "unclear which value of by= is whose. Put them in a column of the table, and name that."
        )
    return slicing_of(title, given, len(data))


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


def _raw_items(
    data: Any, value_range: Any, private: bool, wanted: Columns
) -> tuple[RawSet, Any, _ClassNames]:
    """The items of `data` as they are, their targets, and the names of their classes."""
    if data is None or isinstance(data, str | os.PathLike):
        raise ValueError('layout="raw" is for arrays, lists and datasets, not for files.')
    if value_range:
        raise ValueError('layout="raw" leaves inputs as they are. Leave out value_range=.')
    if isinstance(data, Mapping):
        raise TypeError(_refusal_of_mapping(data))
    if (wanted.by or wanted.labels) and hasattr(data, "columns"):
        for option, names in (("by", wanted.by), ("label_column", wanted.labels)):
            for name in (name for name in names if name not in data):
                refuse_column(option, name, data.columns)
        rest = data.drop(columns=[*wanted.by, *wanted.labels])
        found, targets, classes = _raw_items(rest, None, private, Columns())
        found = replace(found, columns={name: list(data[name]) for name in wanted.by})
        return found, data[list(wanted.labels)] if wanted.labels else targets, classes
    if any(_holds_objects(data[name]) for name in getattr(data, "columns", ())):
        data = data.to_dict("records")
    if _is_array(data):
        data = (data, None)
    if isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], str):
        return RawSet.of(data[0], private), data[1], None
    items = _items_of(data, True, wanted)
    found = replace(RawSet.of(items.images, private), notes=items.notes, columns=items.columns)
    return found, items.targets, items.class_names


def _images(
    data: Any,
    layout: str | None,
    range_is_given: bool,
    private: bool,
    wanted: Columns,
    skip_broken: bool,
) -> tuple[ImageSet, Any, _ClassNames]:
    """The images of `data`, any targets that come apart from them, and their classes' names."""
    if data is None:
        images, labels = fashion.read_sample()
        found = ImageSet(images[:, None], origin="built-in Fashion-MNIST")
        return found, labels, fashion.CLASS_NAMES
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".parquet":
        import pandas as pd

        data = pd.read_parquet(Path(data).expanduser())
    if isinstance(data, str | os.PathLike):
        return read_path(Path(data).expanduser(), wanted, skip_broken), None, None
    if isinstance(data, Mapping):
        raise TypeError(_refusal_of_mapping(data))
    if hasattr(data, "columns"):
        columns = {str(name): list(data[name]) for name in data.columns}
        if not any(cells and is_image(cells[0]) for cells in columns.values()):
            return read_data_frame(columns, wanted), None, None
        data = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if _is_array(data):
        data = (data, None)
    if not _is_images_and_targets(data):
        items = _items_of(data, False, wanted)
        found = _image_set_of(items.images, layout, range_is_given)
        return (
            replace(found, notes=items.notes, columns=items.columns),
            items.targets,
            items.class_names,
        )
    given, targets = data
    if isinstance(given, str | os.PathLike):
        found, targets = _folder_with(Path(given).expanduser(), targets, skip_broken)
    elif hasattr(given, "shape") and not _holds_objects(given):
        array, mapped = as_image_array(given, layout, range_is_given), isinstance(given, np.memmap)
        found = ImageSet(array.copy() if private and not mapped else array, mapped=mapped)
    else:
        found = _image_set_of([own_image(image) for image in given], layout, range_is_given)
    if callable(targets):
        targets = _of_paths(targets, found.names, Path(), "label")
    return found, targets, None


def _is_array(data: Any) -> bool:
    """A Hugging Face dataset has a shape too."""
    return hasattr(data, "shape") and not isinstance(getattr(data, "features", None), Mapping)


def _items_of(data: Any, raw: bool, wanted: Columns) -> Items:
    if not has_items(data):
        raise TypeError(f"data cannot be a {type(data).__name__}. {_FORMS}")
    return read_items(data, raw, wanted)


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


def _folder_with(
    folder: Path, companion: Any, skip_broken: bool
) -> tuple[ImageSet, list[Any] | None]:
    """The images of a `folder` and their targets, from masks, annotations or a function."""
    if callable(companion):
        images = read_unlabelled(folder)
        return images, _of_paths(companion, images.names, folder, "label")
    if not isinstance(companion, str | os.PathLike):
        raise TypeError(
            "A folder brings its own labels, from its subfolders or a table. Pass it alone, or "
            "with a function from a path to its label, or with its masks or annotations; or pass "
            "(a list of files, labels)."
        )
    companion = Path(companion).expanduser()
    if is_annotation_file(companion):
        return read_annotation_file(companion, folder), None
    files = (tree := tree_at(companion)).list_files()
    masks = [name for name in files if name.lower().endswith(SUFFIXES)]
    if any(map(is_voc_file, files)) and (not masks or folder.resolve() == companion.resolve()):
        return read_voc(tree_at(folder), tree, str(folder), skip_broken), None
    if not masks and any(name.endswith(".txt") for name in files):
        raise ValueError(
            f"{companion} holds text files. If they are YOLO's labels, pass the path of their "
            "data.yaml, which names their classes."
        )
    return paired_folders(folder, companion, skip_broken)


def _of_paths(
    function: Callable[[Path], Any], names: Sequence[str] | None, folder: Path, what: str
) -> list[Any]:
    if names is None:
        raise TypeError(f"A function gives {what}s by path, and these images are no files.")
    targets = []
    for name in names:
        try:
            targets.append(function(folder / name))
        except Exception as error:
            raise ValueError(
                f"The function for the {what}s fails on {name}: {error!r}. It gets a pathlib.Path."
            ) from error
        if targets[-1] is None:
            raise ValueError(f"The function gives no {what} for {name}. Return one for each file.")
    return targets


def _with_targets(data: Dataset, given: Any, names: _ClassNames, kind: TargetKind) -> Dataset:
    """`data` with what was `given` for each item: labels, masks, or targets of that `kind`."""
    if given is None:
        return data
    first = next(iter(given), None) if isinstance(given, list | tuple) else None
    are_boxes = is_box_dict(first) if kind == "class" else kind == "boxes"
    if kind == "class" and not (are_boxes or are_masks(given)):
        return replace(data, labels=encode_labels(given, len(data), names))
    if len(given) != len(data):
        raise ValueError(
            f"The lengths differ: {len(data)} images but {len(given)} targets. Give one for each "
            "image."
        )
    if are_boxes:
        return replace(data, targets=objects_of(given, names))
    is_array = hasattr(given, "shape") and not _holds_objects(given)
    targets = as_array("targets", given) if is_array else list(getattr(given, "values", given))
    first = targets[0]
    if (
        isinstance(first, int | np.integer | np.bool_ | str)
        and kind == "any"
        and not are_masks(given)
    ):
        with suppress(TypeError, ValueError):  # Targets that are classes serve as labels too.
            data = replace(data, labels=encode_labels(given, len(data), names))
    names = list(map(str, given.columns)) if hasattr(given, "columns") else names
    return replace(data, targets=targets, target_names=names)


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
        return ImageSet(array)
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
