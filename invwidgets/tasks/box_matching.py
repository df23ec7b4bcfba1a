"""Pairs one image's detections with its objects, and names what went wrong with the rest."""

from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from invwidgets.transforms.outlines import Placed, area
from invwidgets.validation import Array

CAUSES = ("missed objects", "false alarms", "wrong classes", "drifting boxes")
# What became of an object or a detection. The first four are the `CAUSES`.
MISSED, FALSE_ALARM, WRONG_CLASS, DRIFTED, HIT, IGNORED = range(6)
# How an object counts: in full; not at all; as a region of its class; or as one that has left.
COUNTED, DIFFICULT, CROWD, GONE = range(4)
UNANNOTATED = -1  # the class of a detection that the data does not ask about

_LEAST_IOU = 0.1  # of a box that has only drifted
_TINY = 1e-12


class Truth(NamedTuple):
    """The k objects of one image, as they lie in one view."""

    placed: Placed
    keys: Array  # (k,): a detection must have the same
    roles: Array  # (k,)


class Matching(NamedTuple):
    """What became of k objects and m detections."""

    objects: Array  # (k,)
    detections: Array  # (m,)
    owners: Array  # (m,): the object that each was taken for, or −1

    def part(self, objects: Array, detections: Array) -> "Matching":
        """The same, in which only those `objects` and `detections` count."""
        return Matching(
            np.where(objects, self.objects, IGNORED),
            np.where(detections, self.detections, IGNORED),
            self.owners,
        )

    @property
    def errors(self) -> Array:
        """The part of 1 less the F1 that each of the `CAUSES` has, (4,)."""
        counts = np.bincount(np.concatenate([self.objects, self.detections]), minlength=IGNORED)
        return counts[:HIT] / max(1, counts[:IGNORED].sum())

    @property
    def f1(self) -> float:
        """It is 1 for an image with neither objects nor detections."""
        counts = np.bincount(np.concatenate([self.objects, self.detections]), minlength=IGNORED)
        return float(counts[HIT] / total) if (total := counts[:IGNORED].sum()) else 1.0


def iou(first: Array, second: Array) -> Array:
    """The intersection over union of boxes (…, 4)."""
    shared = _shared_area(first, second)
    return shared / (area(first) + area(second) - shared).clip(_TINY)


def match(boxes: Array, keys: Array, truth: Truth, least_iou: float) -> Matching:
    """Match the `boxes` (m, 4), of which the most confident come first, as COCO does.

    Each takes the free object of its class that it overlaps the most. So the first ones are matched
    in the same way, whatever the threshold.
    """
    inner, outer, _ = truth.placed
    at, of = neighbors(boxes, outer)
    own, roles, is_same = boxes[at], truth.roles[of], keys[at] == truth.keys[of]
    nearest = own.clip(np.minimum(inner, outer)[of], np.maximum(inner, outer)[of])
    overlaps = iou(own, nearest)
    is_close, is_counted = overlaps >= least_iou, roles == COUNTED
    # An object that leaves the view may show as a sliver, which a pixel more or less doubles.
    regions = outer[of] + (roles == GONE)[:, None] * np.array([-1, -1, 1, 1])
    is_inside = _shared_area(own, regions) >= least_iou * area(own).clip(_TINY)
    excuses = (is_same & is_inside & (roles >= CROWD)) | (
        is_close & ((is_same & (roles == DIFFICULT)) | (roles == GONE))
    )
    order = np.lexsort((-overlaps, at))
    objects = np.where(truth.roles == COUNTED, MISSED, IGNORED).tolist()
    detections, owners = [FALSE_ALARM] * len(boxes), [-1] * len(boxes)

    def pair(allowed: Array, outcome: int) -> None:
        taken = order[allowed[order]]
        for detection, target in zip(at[taken].tolist(), of[taken].tolist(), strict=True):
            if detections[detection] == FALSE_ALARM and outcome == IGNORED:
                detections[detection] = IGNORED
            elif detections[detection] == FALSE_ALARM and objects[target] == MISSED:
                detections[detection], objects[target], owners[detection] = outcome, outcome, target

    pair(is_counted & is_same & is_close, HIT)
    pair(excuses, IGNORED)
    pair(is_counted & is_close, WRONG_CLASS)
    pair(is_counted & is_same & (overlaps >= min(_LEAST_IOU, least_iou / 2)), DRIFTED)
    return Matching(
        np.array(objects, np.int64),
        np.where(keys == UNANNOTATED, IGNORED, np.array(detections, np.int64)),
        np.array(owners, np.int64),
    )


def _shared_area(first: Array, second: Array) -> Array:
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    return sides.clip(0).prod(-1)


def neighbors(first: Array, second: Array) -> tuple[Array, Array]:
    """The pairs of boxes that may touch, found in a time that grows only as their number does.

    Of two that touch, the smaller one's center is within the larger one's longer side of its own.
    """
    if not (len(first) and len(second)):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    centers = [(each[:, :2] + each[:, 2:]) / 2 for each in (first, second)]
    pairs = []
    for side, boxes in enumerate((first, second)):
        reach = (boxes[:, 2:] - boxes[:, :2]).max(1).clip(0) + 1
        near = cKDTree(centers[1 - side]).query_ball_point(centers[side], reach, np.inf)
        own = np.arange(len(boxes)).repeat(list(map(len, near)))
        others = np.fromiter(chain.from_iterable(near), np.int64, len(own))
        pairs.append(others * len(second) + own if side else own * len(second) + others)
    return np.divmod(np.union1d(*pairs), len(second))
