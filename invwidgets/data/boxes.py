"""The objects that an image is annotated with, and how torchvision's dicts become those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from invwidgets.data.dataset import DataError, Dataset
from invwidgets.validation import Array, as_array

_CORNERS = (
    "Boxes must be corners in pixels: left, top, right and bottom. Convert them, as with "
    "torchvision.ops.box_convert."
)
_RELATIVE_UP_TO = 1.2


@dataclass(frozen=True)
class Categories:
    """The classes of one data set's objects."""

    names: tuple[str, ...]
    ids: tuple[int, ...] | None  # the numbers that the data gives them, if it gives any
    are_named: bool = True  # if not, the names are those numbers


@dataclass(frozen=True, eq=False, kw_only=True)
class Objects:
    """The k objects of one image."""

    boxes: Array  # (k, 4): left, top, right and bottom
    codes: Array  # (k,): indices into the `categories`
    is_crowd: Array  # (k,): whether it is a region with many objects
    is_difficult: Array  # (k,)
    outlines: tuple[Array | None, ...]  # the points (p, 2) around each, where the data has them
    categories: Categories
    # The (height, width) that the boxes are measured in: (1, 1) for shares, and None for the
    # image's own pixels.
    size: tuple[float, float] | None = None

    @classmethod
    def of(
        cls,
        boxes: Any,
        codes: Any,
        categories: Categories,
        *,
        size: tuple[float, float] | None = None,
        crowd: Any = False,
        difficult: Any = False,
        outlines: Sequence[Array | None] | None = None,
    ) -> "Objects":
        """From lists or arrays. Corners in the wrong order are refused."""
        boxes = np.array(boxes, np.float64).reshape(-1, 4)
        if len(codes) != len(boxes):
            raise ValueError(f"it has {len(boxes)} boxes and {len(codes)} labels")
        for box in boxes[~((boxes[:, 2:] >= boxes[:, :2]).all(1) & np.isfinite(boxes).all(1))][:1]:
            raise ValueError(f"the box with the corners {box.round(2).tolist()} has no inside")
        return cls(
            boxes=boxes,
            codes=np.array(codes, np.int64),
            is_crowd=np.broadcast_to(crowd, len(boxes)).astype(bool),
            is_difficult=np.broadcast_to(difficult, len(boxes)).astype(bool),
            outlines=tuple(outlines or [None] * len(boxes)),
            categories=categories,
            size=size,
        )

    @property
    def content(self) -> list[Any]:
        """All that it says, in a form whose hash lasts."""
        names = [self.categories.names[code] for code in self.codes]
        return [self.boxes, names, self.is_crowd, self.is_difficult, self.outlines, self.size]

    def in_frame(self, photo: tuple[int, int], frame: tuple[int, int], name: str) -> "Objects":
        """The same in the pixels of a `frame`, which the upright `photo` of that size fills."""
        height, width = self.size or photo
        if self.size not in (None, (1, 1)) and (
            abs(height * photo[1] / photo[0] - width) > 1 + width / height + 0.01 * width
        ):
            raise DataError(
                f"{name} is {photo[0]} × {photo[1]} pixels when upright, and its boxes are for "
                f"{height:g} × {width:g}. Give annotations of the images' shape and orientation."
            )
        if self.size != (1, 1) and len(self.boxes) and are_shares(self.boxes, photo):
            cure = "Its format has them in pixels. Convert them." if self.size else _CORNERS
            raise DataError(f"The boxes of {name} lie from 0 to 1. {cure}")
        if self.size is None and (self.boxes[:, :2] > [width, height]).any():
            raise DataError(
                f"A box lies outside {name}, which is {height} × {width} pixels. If the images "
                "were resized or cropped, give the originals."
            )
        scale = np.array([frame[1] / width, frame[0] / height])
        outlines = tuple(None if each is None else each * scale for each in self.outlines)
        return replace(self, boxes=self.boxes * np.tile(scale, 2), outlines=outlines, size=frame)


def are_shares(boxes: Array, size: tuple[int, int]) -> bool:
    """Whether `boxes` all lie inside the first pixel of an image, and so cannot be in pixels."""
    return bool(min(size) > 8 and boxes.max() <= _RELATIVE_UP_TO and (boxes % 1).any())


def has_objects(data: Dataset) -> bool:
    """Whether the targets of `data` are `Objects`."""
    return data.targets is not None and isinstance(data.targets[0], Objects)


def is_box_dict(target: Any) -> bool:
    """Whether `target` is one image's dict, as torchvision's detectors take it."""
    return isinstance(target, Mapping) and "boxes" in target and "labels" in target


def objects_of(targets: Sequence[Any], class_names: Sequence[str] | None = None) -> list[Objects]:
    """Those of torchvision's dicts. `class_names` are indexed by label."""
    for at in (at for at, each in enumerate(targets) if not is_box_dict(each)):
        raise DataError(
            f"The target of image {at} is no dict with 'boxes' and 'labels', so the format of its "
            f"boxes is not declared. {_CORNERS} For COCO, pass (folder, 'annotations.json')."
        )
    labels = [as_array("labels", each["labels"]).ravel().tolist() for each in targets]
    present = sorted({label for each in labels for label in each})
    categories = Categories(tuple(map(str, present)), None)
    if not any(isinstance(each, str) for each in present):
        ids = tuple(map(int, present))
        is_named = bool(class_names) and max(ids, default=0) < len(class_names or ())
        names = tuple(class_names[at] if class_names and is_named else str(at) for at in ids)
        categories = Categories(names, ids, is_named)
    code_of, found = {label: code for code, label in enumerate(present)}, []
    for at, (target, own) in enumerate(zip(targets, labels, strict=True)):
        crowd, difficult = (as_array(key, target.get(key, 0)) for key in ("iscrowd", "difficult"))
        try:
            boxes, codes = _corners(target["boxes"]), [code_of[label] for label in own]
            found.append(Objects.of(boxes, codes, categories, crowd=crowd, difficult=difficult))
        except ValueError as error:
            raise DataError(f"In the target of image {at}, {error}. {_CORNERS}") from error
    return found


def from_centers(boxes: Array) -> Array:
    """The corners of `boxes` (k, 4) that are given by their center, width and height."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def _corners(given: Any) -> Array:
    """torchvision's `BoundingBoxes` declare their format, and anything else is corners."""
    declared = getattr(getattr(given, "format", None), "name", "XYXY")
    boxes = as_array("boxes", given).astype(np.float64)
    if boxes.size and (boxes.shape[-1] != 4 or declared not in ("XYXY", "XYWH", "CXCYWH")):
        raise ValueError(f"the boxes have shape {boxes.shape}, and not (objects, 4)")
    boxes = boxes.reshape(-1, 4)
    if declared == "XYWH":
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    return from_centers(boxes) if declared == "CXCYWH" else boxes
