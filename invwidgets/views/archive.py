"""All that a page needs to answer any choice by itself. See frontend/src/page/archive.ts."""

from dataclasses import asdict
from typing import Any

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.metrics.names import DIVERGENCES, MAX_DROPS
from invwidgets.views import scales
from invwidgets.views.analysis import (
    CLASS_ROWS,
    EXAMPLES,
    FRAGILE_ROWS,
    ModelView,
    ViewOptions,
    check_of,
    snapshot,
)
from invwidgets.views.assets import VIEWS, palettes
from invwidgets.views.packing import data_url, json_number, pack
from invwidgets.views.pictures import StoredPictures, stored_preview
from invwidgets.views.sparse_layers import MAX_COLUMNS, feature_order, strongest

# Single classes' layers are included until they have this many weights together.
_MOST_WEIGHTS = 12_000_000


def archive(findings: Findings, max_drop: float) -> dict[str, Any]:
    """A snapshot of the default choices, and the parts that other choices replace."""
    said, thumbnails, (order, mildest) = (
        findings.predictions,
        findings.thumbnails,
        findings.by_fragility,
    )
    view = ViewOptions("response", len(findings.lambdas) - 1, None, None, (0, 1), True, max_drop)
    shown = ModelView(findings, f"Features: {findings.info.layer}", False, StoredPictures(findings))
    return {
        "views": VIEWS,
        "palettes": palettes(),
        "limits": {
            "examples": EXAMPLES,
            "classes": CLASS_ROWS,
            "fragile": FRAGILE_ROWS,
            "columns": MAX_COLUMNS,
        },
        "start": snapshot([shown], view),
        "preview": stored_preview(findings),
        "checks": [check_of(findings, each) for each in sorted({*MAX_DROPS, max_drop})],
        "divergences": [
            {
                "name": name,
                "meaning": meaning,
                "scale": asdict(scales.divergence_scale(name, ())),
                "matrix": pack(findings.matrix(name)),
                "variability": json_number(findings.variability[name]),
            }
            for name, meaning in DIVERGENCES.items()
        ],
        "transfer": [pack(findings.over_sweep(row)) for row in findings.transfer],
        "layers": _layers(findings),
        "predictions": {
            "images": said.images.tolist(),
            "files": said.files,
            "names": said.names,
            "comparable": said.comparable,
            "truth": said.truth.tolist(),
            "reference": said.reference.tolist(),
            "chosen": pack(said.predicted, "int32"),
            "order": order.tolist(),
            "mildest": mildest.tolist(),
        },
        "gallery": {
            position: [data_url(picture) for picture in thumbnails.pictures[:, place]]
            for place, position in enumerate(thumbnails.positions.tolist())
        }
        if thumbnails
        else {},
    }


def _layers(findings: Findings) -> list[dict[str, Any]]:
    """For all classes, then for each: the combined path and every value's, a column a feature."""
    classes, rows = len(findings.info.class_names), len(findings.lambdas)
    paths = (findings.associativity.combined, *findings.paths[: findings.steps])
    layers: list[dict[str, Any]] = []
    total = 0
    for labels in [range(classes), *(range(label, label + 1) for label in range(classes))]:
        order, used = feature_order(findings, labels)
        members = order[: max(used, 1), None]
        total += len(paths) * rows * len(members)
        if layers and total > _MOST_WEIGHTS:
            break
        strips = [strongest(path, rows, labels, members) for path in paths]
        weights, _, owners = map(np.stack, zip(*strips, strict=True))
        layers.append(
            {
                "used": used,
                "features": members[:, 0].tolist(),
                "weights": pack(weights),
                "classes": None if layers else pack(owners, "uint16"),
            }
        )
    return layers
