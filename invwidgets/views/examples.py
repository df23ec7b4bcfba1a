"""The images and classes behind a cell. frontend/src/page/examples.ts does the same offline."""

from typing import Any

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.views.packing import json_number
from invwidgets.views.pictures import Pictures


def examples(
    findings: Findings, pictures: Pictures, cell: tuple[int, int], label: int | None, count: int
) -> dict[str, Any] | None:
    """Up to `count` images at both values of `cell`; None while those are not computed."""
    if not findings.done[list(cell)].all():
        return None
    said = findings.predictions
    chosen = said.predicted[list(cell)]
    pool = np.flatnonzero(said.truth == (said.truth if label is None else label))
    flipped, kept = chosen[0] != chosen[1], pool[pictures.has(pool)]
    items = [
        {
            "index": int(said.images[image]),
            "file": said.files[image],
            "truth": said.names[said.truth[image]],
            "flipped": bool(flipped[image]),
            "predicted": [said.names[code] for code in chosen[:, image]],
            "wrong": ((chosen[:, image] != said.truth[image]) & said.comparable).tolist(),
            "pictures": [pictures.url(image, step) for step in cell],
        }
        for image in kept[np.argsort(~flipped[kept], kind="stable")][:count].tolist()
    ]
    return {"flips": int(flipped[pool].sum()), "total": len(pool), "items": items}


def classes(
    findings: Findings, cell: tuple[int, int], label: int | None, count: int
) -> list[dict[str, Any]] | None:
    """The `count` classes that flip the most between the values of `cell`, `label` among them."""
    if not findings.done[list(cell)].all():
        return None
    said, names = findings.predictions, findings.info.class_names
    chosen, sizes = said.predicted[list(cell)], np.bincount(said.truth, minlength=len(names))
    flips = said.by_class(chosen[0] != chosen[1], len(names))
    accuracy = [said.accuracy_by_class(row, len(names)) for row in chosen]
    shown = [code for code in np.argsort(-flips, kind="stable").tolist() if sizes[code]][:count]
    if label is not None and label not in shown and sizes[label]:
        shown[-1] = label
    return [
        {
            "name": names[code],
            "images": int(sizes[code]),
            "accuracy": [json_number(side[code]) for side in accuracy],
            "flips": float(flips[code]),
        }
        for code in shown
    ]


def fragile(
    findings: Findings, pictures: Pictures, label: int | None, count: int
) -> dict[str, Any]:
    """The `count` images that flip at the most values."""
    said, (order, mildest) = findings.predictions, findings.by_fragility
    pool = order if label is None else order[said.truth[order] == label]
    flipping = pool[mildest[pool] >= 0]
    items = [
        {
            "file": said.files[image],
            "flips": int(said.flipped[:, image].sum()),
            "step": int(mildest[image]),
            "before": said.names[said.reference[image]],
            "after": said.names[said.predicted[mildest[image], image]],
            "picture": pictures.url(image, int(mildest[image])),
        }
        for image in flipping[:count].tolist()
    ]
    return {"flipping": len(flipping), "total": len(pool), "items": items}
