"""Where boxes end up when their image is warped. A box is its left, top, right and bottom."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invwidgets.transforms.geometric import moved_points
from invwidgets.transforms.settings import Warp
from invwidgets.validation import Array

_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]
_TINY = 1e-12


class Placed(NamedTuple):
    """The boxes of k objects in a view, each cut to that.

    A box does not say how its object fills it, so after a turn each side is known only to lie
    between two places. With an outline they are the same.
    """

    inner: Array  # (k, 4): that of an object that just touches the middle of each side
    outer: Array  # (k, 4): that of one that fills its box
    share: Array  # (k,): how much of it is in view

    @property
    def boxes(self) -> Array:
        """The likeliest ones, (k, 4)."""
        return (self.inner + self.outer) / 2

    def part(self, which: Array) -> "Placed":
        """Those of some of the objects."""
        return Placed(*(each[which] for each in self))


def area(boxes: Array) -> Array:
    """That of each of the `boxes` (…, 4)."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def placed(
    boxes: Array,
    size: tuple[int, int],
    warp: Warp | None,
    outlines: Sequence[Array | None] = (),
    start: Warp | None = None,
) -> Placed:
    """The `boxes` of an image of that (height, width), after a `warp`.

    Args:
        outlines: The points (p, 2) around each object, or None.
        start: The warp of the view in which the boxes were found.
    """
    if warp == start or not len(boxes) or not (_moves(warp) or _moves(start)):
        return Placed(boxes, boxes, np.ones(len(boxes)))
    corners = boxes[:, _CORNERS]
    shapes = [*(corners + np.roll(corners, 1, 1)) / 2, *corners]
    for at, outline in enumerate(outlines):
        if outline is not None:  # It is fitted to its box, which is what the reference goes by.
            shares = (outline - outline.min(0)) / np.ptp(outline, axis=0).clip(_TINY)
            fitted = boxes[at, :2] + shares * (boxes[at, 2:] - boxes[at, :2])
            shapes[at] = shapes[len(boxes) + at] = fitted
    lengths, points = np.array(list(map(len, shapes))), np.concatenate(shapes)
    points = _moved(_moved(points, start, size, back=True), warp, size)
    whole = np.split(_extents(points, points, lengths), 2)[1]
    inner, outer = np.split(_extents_in_view(points, lengths, size), 2)
    share = np.where(area(whole) > 0, area(outer) / area(whole).clip(_TINY), outer.any(1))
    return Placed(np.where(inner.any(1, keepdims=True), inner, outer), outer, share)


def inside_reference(boxes: Array, size: tuple[int, int], warp: Warp, start: Warp | None) -> Placed:
    """The parts of some `boxes` in a warped image that the view of the warp `start` shows too."""
    if not len(boxes):
        return Placed(boxes, boxes, np.ones(0))
    points = _moved(_moved(boxes[:, _CORNERS].reshape(-1, 2), warp, size, back=True), start, size)
    lengths = np.full(len(boxes), 4)
    *ends, is_seen = _edges_in_view(points, lengths, size)
    first, last = (_moved(_moved(each, start, size, back=True), warp, size) for each in ends)
    first[~is_seen] = last[~is_seen] = np.nan
    lowest, highest = np.fmin(first, last), np.fmax(first, last)
    cut = _extents(lowest, highest, lengths)
    for corner in np.array([0, 0, *size[::-1]], float)[_CORNERS]:
        place = _moved(_moved(corner, start, size, back=True), warp, size)
        holds = ((boxes[:, :2] <= place) & (place <= boxes[:, 2:])).all(1)
        cut[holds] = np.hstack([np.fmin(cut[holds, :2], place), np.fmax(cut[holds, 2:], place)])
    cut = np.nan_to_num(cut)
    return Placed(cut, cut, area(cut) / area(boxes).clip(_TINY))


def _moves(warp: Warp | None) -> bool:
    if warp is None:
        return False
    parts = zip(warp.operations, warp.values, strict=True)
    return warp.sampling.border == "crop" or any(v != each.kind.identity for each, v in parts)


def _moved(points: Array, warp: Warp | None, size: tuple[int, int], back: bool = False) -> Array:
    center = np.array(size[::-1]) / 2
    return points if warp is None else moved_points(points - center, warp, size, back) + center


def _extents(lowest: Array, highest: Array, lengths: Array) -> Array:
    """The box around each polygon, whose points follow one another. NaN is passed over."""
    starts = lengths.cumsum() - lengths
    return np.hstack([np.fmin.reduceat(lowest, starts), np.fmax.reduceat(highest, starts)])


def _following(points: Array, lengths: Array) -> Array:
    """The next of each point around its polygon."""
    ends, places = lengths.cumsum(), np.arange(1, len(points) + 1)
    places[ends - 1] = ends - lengths
    return points[places]


def _edges_in_view(
    points: Array, lengths: Array, size: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """Where each edge enters the view and leaves it, and whether it does."""
    way = _following(points, lengths) - points
    steps = np.where(way == 0, _TINY, way)
    near, far = (-1e-6 - points) / steps, (np.array(size[::-1]) + 1e-6 - points) / steps
    enters, leaves = np.minimum(near, far).max(1).clip(0), np.maximum(near, far).min(1).clip(max=1)
    first, last = (points + each.clip(0, 1)[:, None] * way for each in (enters, leaves))
    return first, last, enters <= leaves


def _extents_in_view(points: Array, lengths: Array, size: tuple[int, int]) -> Array:
    """The box around what is in view of each polygon; zeros if nothing is."""
    view = np.array([0, 0, *size[::-1]], float)
    if ((points >= 0) & (points <= view[2:])).all():
        return _extents(points, points, lengths)
    first, last, is_seen = _edges_in_view(points, lengths, size)
    first[~is_seen] = last[~is_seen] = np.nan
    found = _extents(np.fmin(first, last), np.fmax(first, last), lengths)
    (x, y), (next_x, next_y) = points.T, _following(points, lengths).T
    for corner in view[_CORNERS]:  # A polygon may hold a corner of the view.
        spans = (y > corner[1]) != (next_y > corner[1])
        crossing = x + (corner[1] - y) * (next_x - x) / np.where(spans, next_y - y, 1)
        crossings = np.add.reduceat(spans & (crossing > corner[0]), lengths.cumsum() - lengths)
        holds = crossings % 2 == 1
        found[holds] = np.hstack(
            [np.fmin(found[holds, :2], corner), np.fmax(found[holds, 2:], corner)]
        )
    return np.nan_to_num(found).clip(0, np.tile(view[2:], 2))
