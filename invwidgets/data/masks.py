"""Segmentation masks: telling them from labels, pairing their files with images, reading them."""

import io
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from invwidgets.data.dataset import ImageSet, Opener
from invwidgets.data.decoding import SUFFIXES, open_picture
from invwidgets.data.files import read_file, read_files
from invwidgets.validation import Array, numeric

# What a mask's file may have after the name of its image.
_ENDINGS = re.compile(r"[_.-](mask|seg|segmentation|label|labels|gt|annotation)$", re.IGNORECASE)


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
    photos, found = read_files(images), read_files(masks)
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
        paired.append(MaskFile(candidates[0], found[candidates[0]]))
    return ImageSet(list(photos.values()), None, list(photos), origin=str(images)), paired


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
    return str(PurePosixPath(name).with_suffix("")).casefold()
