"""Segmentation masks: telling them from labels, pairing their files with images, reading them."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from invwidgets.data.decoding import SUFFIXES, open_picture
from invwidgets.data.files import image_files, read_file, tree_at
from invwidgets.data.images import ImageSet, Opener
from invwidgets.validation import Array, numeric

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


def paired_folders(images: Path, masks: Path) -> tuple[ImageSet, list[MaskFile]]:
    """The images of one folder, and for each the file of the same name in the other."""
    trees = tree_at(images), tree_at(masks)
    photos = image_files(trees[0].list_files(), str(images))
    found = image_files(trees[1].list_files(), str(masks))
    beside = mask_files(photos)
    photos = [name for name in photos if name not in beside]
    if images.resolve() == masks.resolve():
        found = sorted(beside)
    by_name = defaultdict(list)
    for name in found:
        stem = _stem(name)
        for key in dict.fromkeys([stem, _ENDINGS.sub("", stem)]):
            by_name[key].append(name)
            if "/" in key:
                by_name["*/" + key.rpartition("/")[2]].append(name)
    paired = []
    for name in photos:
        base = _stem(name).rpartition("/")[2]
        candidates = by_name.get(_stem(name)) or by_name.get(base) or by_name.get(f"*/{base}", [])
        if len(candidates) != 1:
            problem = f"several: {', '.join(candidates)}" if candidates else "none"
            raise ValueError(
                f"Each image needs one mask of its name in {masks}, with any extension. For {name} "
                f"there {'are' if candidates else 'is'} {problem}. Rename or remove it."
            )
        paired.append(MaskFile(candidates[0], partial(trees[1].read, candidates[0])))
    openers = [partial(trees[0].read, name) for name in photos]
    return ImageSet(openers, None, photos, origin=str(images)), paired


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


def read_mask(mask: Any, image_name: str) -> Array:
    """One mask in any form as whole numbers (height, width)."""
    name = mask.name if isinstance(mask, MaskFile) else f"the mask of {image_name}"
    if isinstance(mask, MaskFile | str | os.PathLike):
        try:
            content = mask.read() if isinstance(mask, MaskFile) else read_file(Path(mask))
            assert isinstance(content, bytes)
            mask = ImageOps.exif_transpose(open_picture(io.BytesIO(content)))
        except (OSError, ValueError) as error:
            raise ValueError(f"{name} cannot be read: {error}. Replace it.") from error
    if isinstance(mask, Image.Image):
        # A palette's indices are the classes, so the picture must not be converted.
        channels = np.atleast_3d(np.asarray(mask))[..., : 3 if len(mask.getbands()) > 2 else 1]
        if (channels != channels[..., :1]).any():
            raise ValueError(
                f"{name} is in color, and it is unknown which color is which class. Save masks as "
                "PNG files with a palette, or in gray with each pixel's class as its value."
            )
        mask = channels[..., 0]
    array = numeric("masks", mask)
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[0] if array.shape[0] == 1 else array[..., 0]
    if array.ndim != 2:
        raise ValueError(
            f"{name} has shape {array.shape}. Give one class for each pixel, (height, width); for "
            "a channel for each class, pass their argmax."
        )
    if array.dtype.kind == "f" and (array % 1 != 0).any():
        raise ValueError(
            f"{name} holds fractions, as after ToTensor or a smooth resize. Give class numbers."
        )
    return array.astype(np.int32)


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
