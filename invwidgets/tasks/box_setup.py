"""Tells when a detector's boxes fit the annotations far better in another reading of those."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from invwidgets.data.boxes import from_centers
from invwidgets.tasks.box_matching import iou, neighbors
from invwidgets.validation import Array

_FEWEST_HITS, _TIMES, _IOU = 5, 2, 0.5


class Sighting(NamedTuple):
    """One untransformed image. Boxes are corners in its pixels."""

    objects: Array  # (k, 4)
    found: Array  # (m, 4), the confident detections
    size: tuple[int, int]
    orientation: int  # of its Exif tag, which has been applied to the pixels
    cropped: Callable[[Array], Array]  # where objects lie in what the model was shown


def _sides(each: Sighting) -> Array:
    return each.objects[:, 2:] - each.objects[:, :2]


def _turned_upright(each: Sighting) -> Array:
    shares = each.objects.reshape(-1, 2, 2) / each.size[::-1]
    shares = shares[..., ::-1] if each.orientation > 4 else shares
    is_flipped = [each.orientation in (2, 3, 6, 7), each.orientation in (3, 4, 7, 8)]
    return (np.sort(np.where(is_flipped, 1 - shares, shares), 1) * each.size[::-1]).reshape(-1, 4)


_TURNED = (
    "the boxes of photos with an Exif orientation are for the stored pixels. They must be for the "
    "upright photos: turn the boxes, or remove the tags"
)
_READINGS: dict[str, Callable[[Sighting], Array]] = {
    "the annotations hold the right and bottom edges where a width and a height belong. Convert "
    "them": lambda each: np.hstack([each.objects[:, :2], _sides(each)]),
    "the annotations hold each box's center where its top left corner belongs. Convert them": (
        lambda each: from_centers(np.hstack([each.objects[:, :2], _sides(each)]))
    ),
    "the annotations hold each box's top left corner where its center belongs. Convert them": (
        lambda each: each.objects + np.tile(_sides(each), 2) / 2
    ),
    "the model or the annotations give y before x. Boxes must be left, top, right and bottom": (
        lambda each: each.objects[:, [1, 0, 3, 2]]
    ),
    _TURNED: _turned_upright,
}


def check_reading(sightings: Sequence[Sighting]) -> None:
    """Raise if the model finds over twice as many objects once their boxes are read otherwise."""
    suspects = []
    for cause, read in _READINGS.items():
        some = [each for each in sightings if cause != _TURNED or each.orientation != 1]
        given = sum(_hits(each, each.objects) for each in some)
        other = sum(_hits(each, read(each)) for each in some)
        if other >= _FEWEST_HITS and other > _TIMES * given:
            suspects.append((other - given, given, other, len(some), cause))
    for _, given, other, images, cause in sorted(suspects, reverse=True)[:1]:
        raise ValueError(
            f"In {images:,} images, the model finds {given:,} objects, and would find {other:,} if "
            f"{cause}."
        )


def _hits(each: Sighting, objects: Array) -> int:
    objects = each.cropped(objects[(objects[:, 2:] > objects[:, :2]).all(1)])
    at, of = neighbors(objects, each.found)
    return len(np.unique(at[iou(objects[at], each.found[of]) >= _IOU]))
