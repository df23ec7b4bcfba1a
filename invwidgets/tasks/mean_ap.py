"""COCO's mean average precision, from pycocotools."""

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np

from invwidgets.tasks.box_matching import COUNTED, Truth, iou, neighbors
from invwidgets.validation import Array

_MOST_BOXES = 100  # of one class in one image, as in COCO
_TOO_FAR = 0.49  # an IoU


def mean_ap(images: Iterable[tuple[Truth, Array, Array, Array]]) -> float:
    """Over the IoUs from 0.5 to 0.95; NaN without objects.

    Each image has its objects, and the boxes, keys and confidences of its detections, of which
    the most confident come first.
    """
    objects, detections, count = list[dict[str, Any]](), list[dict[str, Any]](), 0
    for truth, boxes, keys, confidences in images:
        # pycocotools holds each box against each object of its image. So an object that no box
        # could find goes to an image without boxes, where it is missed all the same.
        order = np.argsort(keys, kind="stable")
        ranks = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
        kept, own = np.sort(order[ranks < _MOST_BOXES]), truth.placed.boxes
        at, of = neighbors(boxes[kept], own)
        is_near = (keys[kept][at] == truth.keys[of]) & (iou(boxes[kept][at], own[of]) > _TOO_FAR)
        crowds, count = (truth.roles != COUNTED).astype(int), count + 2
        places = count - (np.isin(np.arange(len(own)), of[is_near]) | crowds)
        objects += _entries(places, own, truth.keys, "iscrowd", crowds)
        places = np.full(len(kept), count - 1)
        detections += _entries(places, boxes[kept], keys[kept], "score", confidences[kept])
    present = sorted({each["category_id"] for each in objects if not each["iscrowd"]})
    if not present:
        return np.nan
    sets = []
    for entries in (objects, detections):
        sets.append(index := _quiet("coco").COCO())
        index.dataset = {
            "images": [{"id": at} for at in range(1, count + 1)],
            "categories": [{"id": key} for key in present],
            "annotations": [each | {"id": at} for at, each in enumerate(entries, 1)],
        }
        index.createIndex()
    evaluation = _quiet("cocoeval").COCOeval(*sets, "bbox")
    settings = evaluation.params
    settings.areaRng, settings.maxDets = settings.areaRng[:1], settings.maxDets[-1:]
    evaluation.evaluate()
    evaluation.accumulate()
    precisions = evaluation.eval["precision"]
    return float(precisions[precisions >= 0].mean())


def _entries(images: Array, boxes: Array, keys: Array, name: str, values: Array) -> list[Any]:
    sized = np.hstack([boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).clip(0)]).tolist()
    return [
        {"image_id": image, "category_id": key, "bbox": box, "area": box[2] * box[3], name: value}
        for image, box, key, value in zip(
            images.tolist(), sized, keys.tolist(), values.tolist(), strict=True
        )
    ]


@cache
def _quiet(name: str) -> Any:
    """A private copy of a module that prints nothing. Redirecting would silence other threads."""
    spec = find_spec(f"pycocotools.{name}")
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    vars(module)["print"] = lambda *_: None
    spec.loader.exec_module(module)
    return module
