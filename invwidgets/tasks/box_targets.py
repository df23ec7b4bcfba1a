"""The objects of the scored images, and where they lie at each step."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from invwidgets.data.boxes import Objects, objects_of
from invwidgets.data.images import ImageSet
from invwidgets.modalities.photos import PhotoModality
from invwidgets.tasks.box_setup import Sighting
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.transforms.outlines import Placed, area, placed
from invwidgets.transforms.settings import Warp
from invwidgets.transforms.sweep import warp_at
from invwidgets.validation import Array

IN_VIEW = 0.5  # An object has left once less than this share of its box shows.


class BoxTargets:
    """Follows the annotations of some `items` through their frames and a sweep's warps."""

    def __init__(self, items: ScoredItems) -> None:
        assert isinstance(items.inputs, PhotoModality)
        self._items, self.inputs = items, items.inputs
        self._framed: dict[tuple[ImageSet, int], Objects] = {}

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the data's classes."""
        assert self.inputs.data.targets is not None
        return self.inputs.data.targets[0].categories.names

    def warp(self, at: SweepStep | None) -> Warp | None:
        """How pixels move at one step. With a common crop they do so at the reference too."""
        return warp_at(*self._items.sweep_and_value(at))

    def size(self, index: int, at: SweepStep | None) -> tuple[int, int]:
        """The (height, width) at which the image at `index` of the data is seen at one step."""
        source = self.inputs.source_at(*self._items.sweep_and_value(at))[0]
        return self.inputs.frame_size(index, source.data)

    def objects(self, index: int, at: SweepStep | None = None) -> Objects:
        """Those of one image before any warp, in its frame. A real condition has its own."""
        data = self._items.data_at(at)
        assert isinstance(data, ImageSet) and data.targets is not None
        if (data, index) not in self._framed:
            given = data.targets[index]
            given = given if isinstance(given, Objects) else objects_of([given])[0]
            sizes = self.inputs.photo_size(index, data), self.inputs.frame_size(index, data)
            self._framed[data, index] = given.in_frame(*sizes, data.name(index))
        return self._framed[data, index]

    def placed(self, index: int, at: SweepStep | None) -> Placed:
        """Where those objects lie at one step."""
        objects = self.objects(index, at)
        return placed(objects.boxes, self.size(index, at), self.warp(at), objects.outlines)

    def sighting(self, index: int, found: Array) -> Sighting:
        """One untransformed image, with the boxes that were `found` in it."""
        size, warp = self.size(index, None), self.warp(None)
        boxes, orientation = self.objects(index).boxes, self.inputs.data.orientation(index)
        return Sighting(boxes, found, size, orientation, lambda own: placed(own, size, warp).boxes)

    def areas(self, index: int, at: SweepStep | None) -> Array:
        """Those of one image's boxes before any warp, in the pixels of its photo."""
        data = self._items.data_at(at)
        assert isinstance(data, ImageSet) and data.targets is not None
        objects = data.targets[index]
        scale = np.prod(self.inputs.photo_size(index, data)) if objects.size == (1, 1) else 1
        return area(objects.boxes) * scale

    def as_dict(self, index: int, at: SweepStep | None, given: Any) -> dict[str, Any]:
        """For a user's score: the `given` target, with the objects in view where they now lie."""
        objects, place = self.objects(index, at), self.placed(index, at)
        stays = place.share >= IN_VIEW
        if isinstance(given, Objects):
            ids = objects.categories.ids or range(len(objects.categories.names))
            given = {
                "boxes": torch.zeros(0),
                "labels": torch.tensor([ids[code] for code in objects.codes], dtype=torch.int64),
                "names": [objects.categories.names[code] for code in objects.codes],
                "iscrowd": torch.from_numpy(objects.is_crowd | objects.is_difficult),
            }
        boxes = place.boxes[stays].astype(np.float32)
        found = {key: _rows(value, stays) for key, value in given.items()}
        is_tensor = isinstance(given["boxes"], torch.Tensor)
        return found | {
            "boxes": torch.from_numpy(boxes) if is_tensor else boxes,
            "size": objects.size,
        }


def with_codes_of(objects: Objects, names: tuple[str, ...]) -> Objects:
    """A real condition's `objects`, whose classes are numbered as those `names`; else −1."""
    if objects.categories.names == names:
        return objects
    code_of = {name: code for code, name in enumerate(names)}
    codes = [code_of.get(objects.categories.names[code], -1) for code in objects.codes]
    return replace(objects, codes=np.array(codes, np.int64))


def _rows(value: Any, stays: Array) -> Any:
    """Those that stay, if `value` has a row for each object."""
    if isinstance(value, list) and len(value) == len(stays):
        return [each for each, is_kept in zip(value, stays, strict=True) if is_kept]
    return value[stays] if getattr(value, "shape", ())[:1] == stays.shape else value
