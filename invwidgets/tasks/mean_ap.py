"""COCO's mean average precision, from pycocotools."""

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np

from invwidgets.tasks.box_matching import COUNTED, Truth
from invwidgets.validation import Array


def mean_ap(images: Iterable[tuple[Truth, Array, Array, Array]]) -> float:
    """Over the IoUs from 0.5 to 0.95; NaN without objects.

    Each image has its objects, and the boxes, keys and confidences of its detections.
    """
    objects, detections, count = list[dict[str, Any]](), list[dict[str, Any]](), 0
    for count, (truth, boxes, keys, confidences) in enumerate(images, 1):
        crowds = (truth.roles != COUNTED).astype(int)
        objects += _entries(count, truth.placed.boxes, truth.keys, "iscrowd", crowds)
        detections += _entries(count, boxes, keys, "score", confidences)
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


def _entries(image: int, boxes: Array, keys: Array, name: str, values: Array) -> list[Any]:
    sized = np.hstack([boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).clip(0)]).tolist()
    return [
        {"image_id": image, "category_id": key, "bbox": box, "area": box[2] * box[3], name: value}
        for box, key, value in zip(sized, keys.tolist(), values.tolist(), strict=True)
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
