"""Segmentation masks: telling them from labels, pairing their files with images, reading them."""

import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from invwidgets.data.dataset import BrokenImageError, DataError
from invwidgets.data.decoding import SUFFIXES, TIFF_STARTS, open_picture
from invwidgets.data.files import FileTree, image_files, read_file, tree_at
from invwidgets.data.images import ImageSet, Opener
from invwidgets.validation import Array, numeric
from invwidgets.wording import counted

# What a mask's file may have after the name of its image.
_WORDS = "masks?|segs?|segmentations?|labels?|labelids|gt|groundtruths?|annotations?|trimaps?"
_ENDINGS = re.compile(rf"[ _.-](?:{_WORDS})(?:[_-]\d+)?$|(?<![^/])(?:mask|seg|gt)[_-](?=[^/]+$)")
_MASK_FOLDER = re.compile(rf"(?<![a-z])(?:{_WORDS}|ground.truth|anns?)(?![a-z])")
_IMAGE_FOLDER = re.compile(r"(?<![a-z])(?:images?|imgs?|photos?|jpegimages|rgb|inputs?)(?![a-z])")


@dataclass(frozen=True)
class MaskFile:
    """A mask that is not yet read."""

    name: str
    read: Opener


def are_masks(targets: Any) -> bool:
    """Whether `targets` hold a picture for each image, and not a class."""
    if hasattr(targets, "shape") and getattr(targets, "dtype", None) != np.dtype(object):
        return len(targets.shape) >= 3
    first = next(iter(targets), None) if hasattr(targets, "__len__") else None
    if isinstance(first, str | os.PathLike):
        return str(first).lower().endswith(SUFFIXES) and os.path.isfile(first)
    return isinstance(first, MaskFile | Image.Image) or getattr(first, "ndim", 0) >= 2


def paired_folders(
    images: Path, masks: Path, skip_missing: bool
) -> tuple[ImageSet, list[MaskFile]]:
    """The images of one folder, and for each the file of the same name in the other.

    Their subfolders may differ, if the name alone belongs to one image.
    """
    are_one, origins = images.resolve() == masks.resolve(), (str(images), str(masks))
    return paired_trees(tree_at(images), tree_at(masks), origins, are_one, skip_missing)


def paired_trees(
    first: FileTree, second: FileTree, origins: tuple[str, str], are_one: bool, skip_missing: bool
) -> tuple[ImageSet, list[MaskFile]]:
    """As `paired_folders`, for the files of two trees, which may be one."""
    trees, (images, masks) = (first, second), origins
    photos = image_files(trees[0].list_files(), str(images))
    found = image_files(trees[1].list_files(), str(masks))
    beside = mask_files(photos)
    photos = [name for name in photos if name not in beside]
    if are_one:
        found = sorted(beside)
    by_path, by_name = defaultdict(list), defaultdict(list)
    for name in found:
        for key in dict.fromkeys([_stem(name), _ENDINGS.sub("", _stem(name))]):
            by_path[key].append(name)
            by_name[_base(key)].append(name)
    namesakes, paired = Counter(_base(_stem(name)) for name in photos), {}
    for name, stem in zip(photos, map(_stem, photos), strict=True):
        candidates = by_path[stem] or by_name[_base(stem)] * (namesakes[_base(stem)] == 1)
        if len(candidates) > 1:
            raise ValueError(_on_pairing(name, candidates, images, masks))
        if candidates:
            paired[name] = candidates[0]
    missing, notes = [name for name in photos if name not in paired], tuple[str, ...]()
    if not paired:
        raise ValueError(_on_pairing(missing[0], found, images, masks))
    if missing:
        notes = (
            f"{masks} has no mask for {counted(len(missing), 'image')}, such as {missing[0]}.",
        )
        if not skip_missing:
            raise ValueError(
                f"{notes[0]} To take only the {len(paired):,} others, pass skip_broken=True."
            )
    openers = [partial(trees[0].read, name) for name in paired]
    files = [MaskFile(name, partial(trees[1].read, name)) for name in paired.values()]
    return ImageSet(openers, None, list(paired), notes=notes, origin=str(images)), files


def _on_pairing(photo: str, candidates: list[str], images: str, masks: str) -> str:
    """A message on a `photo` without one mask of its name, with a function that may find it."""

    def likeness(name: str) -> tuple[int, bool]:
        letters = map(str.__eq__, _base(name), _base(photo))
        return sum(takewhile(bool, letters)), "label" in name.lower()

    mask = max(candidates, key=likeness)
    start = likeness(mask)[0]
    start = max(1, min(start, len(_base(photo).rpartition(".")[0]))) - 1
    ends = [_base(name)[start + _base(name)[start].isalnum() :] for name in (photo, mask)]
    return (
        f"No single mask in {masks} has the name of {photo}. If its mask is {mask}, pass "
        f"({str(images)!r}, lambda path: str(path).replace({str(images)!r}, {str(masks)!r})"
        f".replace({ends[0]!r}, {ends[1]!r})). That function gives each image's mask."
    )


def mask_files(names: list[str]) -> set[str]:
    """Those of the files that are masks: their name or folder says so, and their image is there."""
    stems = {name: _stem(name) for name in names}
    plain = set(stems.values())
    masks = {
        name
        for name, stem in stems.items()
        if (bare := _ENDINGS.sub("", stem)) != stem and bare in plain
    }
    by_folder = defaultdict(list)
    for name in names:
        by_folder[name.rpartition("/")[0]].append(name)
    siblings = defaultdict(list)
    for folder in by_folder:
        siblings[folder.rpartition("/")[0]].append(folder)
    for folders in siblings.values():
        marked = [each for each in folders if _says(_MASK_FOLDER, each.rpartition("/")[2])]
        photos = [
            name for each in folders if marked and each not in marked for name in by_folder[each]
        ]
        for folder in marked:
            if _mostly_named_as(by_folder[folder], photos):
                masks.update(by_folder[folder])
    return masks


def folders_of_images_and_masks(names: Iterable[str]) -> tuple[str, str] | None:
    """Of the top folders of these files, one that holds images and one that holds their masks.

    A folder's name is not enough, since "mask" is also a class of faces.
    """
    by_top = defaultdict(list)
    for name in names:
        if "/" in name:
            by_top[name.partition("/")[0]].append(name)
    marked = [top for top in by_top if _says(_MASK_FOLDER, top)]
    for masks in marked:
        for images in (top for top in by_top if top not in marked):
            if _says(_IMAGE_FOLDER, images) or _mostly_named_as(by_top[masks], by_top[images]):
                return images, masks
    return None


def are_masks_of(masks: str, images: str, files: Mapping[str, list[str]]) -> bool:
    """Whether the folder `masks` says that it holds those, and has the names of `images`."""

    def is_marked(folder: str) -> bool:
        return any(
            _says(_MASK_FOLDER, part) or part.endswith("annot") for part in folder.split("/")
        )

    return (
        is_marked(masks) and not is_marked(images) and _mostly_named_as(files[masks], files[images])
    )


def read_mask(mask: Any, image_name: str, in_color: bool = False, in_layers: bool = False) -> Array:
    """One mask in any form as whole numbers (height, width).

    Args:
        in_color: Whether it may be in color. Each pixel is then its `packed_color`.
        in_layers: Whether it has a layer for each class. It is then (classes, height, width).
    """
    name = mask.name if isinstance(mask, MaskFile) else f"the mask of {image_name}"
    try:
        array = numeric("masks", open_mask(mask, image_name, in_color))
    except BrokenImageError as error:
        raise BrokenImageError(f"{error}. Replace it, or pass skip_broken=True.") from error
    if array.dtype.kind == "f" and (array % 1 != 0).any():
        raise DataError(
            f"{name} holds fractions, as after ToTensor or a smooth resize. Give class numbers, or "
            "for one object threshold it, as in mask > 0.5."
        )
    array = array.astype(np.int32)
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[0] if array.shape[0] == 1 else array[..., 0]
    if in_layers:
        array = np.atleast_3d(array)
        return array.transpose(2, 0, 1) if array.shape[2] < array.shape[0] else array
    if array.ndim == 3 and array.shape[2] == 3 and in_color:
        return packed_color(array)
    if array.ndim == 3 and array.shape[2] == 3 and (array == array[..., :1]).all():
        return array[..., 0]
    if array.ndim == 3 and array.shape[2] == 3 and array.max() > 1:
        raise DataError(
            f"{name} is in color, and it is unknown which color is which class. Give each class's "
            "(red, green, blue) in a list, as the mask_values of iw.tasks.Segmentation."
        )
    if array.ndim != 2:
        raise DataError(
            f"{name} has shape {array.shape}. If it has a layer for each class, and those may "
            "overlap, pass task=iw.tasks.Segmentation(overlapping=True). Otherwise give one class "
            "for each pixel, (height, width), such as their argmax."
        )
    return array


def open_mask(mask: Any, image_name: str, in_color: bool = False) -> Any:
    """The values in a mask's file or picture. Any other `mask` stays as it is."""
    try:
        opened = mask
        if isinstance(mask, MaskFile | str | os.PathLike):
            opened = _opened(mask.read() if isinstance(mask, MaskFile) else read_file(Path(mask)))
        return _as_stored(opened, in_color) if isinstance(opened, Image.Image) else opened
    except Exception as error:  # Each decoder has its own ways to fail.
        name = mask.name if isinstance(mask, MaskFile) else str(mask)
        name = name if isinstance(mask, MaskFile | str | os.PathLike) else f"of {image_name}"
        raise BrokenImageError(f"The mask {name} cannot be read ({error})") from error


def packed_color(colors: Array) -> Array:
    """One number for each of the `colors` (…, 3)."""
    return colors @ np.array([2**16, 2**8, 1], np.int32)


def _opened(content: Any) -> Image.Image | Array:
    """A mask's file. Pillow would invert a TIFF of booleans, and reads none of 64 bits."""
    if not content.startswith(TIFF_STARTS):
        return ImageOps.exif_transpose(open_picture(io.BytesIO(content)))
    from invwidgets.data.tiff import stored_values

    return stored_values(content)


def _as_stored(picture: Image.Image, in_color: bool) -> Array:
    """The values of a mask's `picture`. A palette's indices are classes, unless `in_color`."""
    values = np.asarray(picture.convert("RGB") if in_color else picture)
    if values.ndim == 2 or values.shape[2] == 3:
        return values
    colors, alpha = values[..., :-1], values[..., -1]
    is_one_color = (colors == colors[0, 0]).all() and alpha.min() < 255
    return alpha if is_one_color else colors * (alpha[..., None] > 0)


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _stem(name: str) -> str:
    return name.rpartition(".")[0].casefold()


def _says(words: re.Pattern[str], folder: str) -> bool:
    """Whether the name of a `folder` has one of the `words`, also in camel case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder)
    return any(words.search(each.lower()) for each in (folder, spaced))


def _mostly_named_as(masks: list[str], photos: list[str]) -> bool:
    """Whether nearly each of the files `masks` has the name of one of `photos`."""
    names = {_stem(name).rpartition("/")[2] for name in photos}
    stems = [_stem(name).rpartition("/")[2] for name in masks]
    matches = sum(stem in names or _ENDINGS.sub("", stem) in names for stem in stems)
    return matches > 0.9 * len(stems)
