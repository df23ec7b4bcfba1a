"""Turns findings into what the browser draws. frontend/src/snapshot.ts is the other side."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.metrics.names import DIVERGENCES, MERGES, Divergence, divergence_name
from invwidgets.notes import kind_of
from invwidgets.similarity.names import MEASURES
from invwidgets.sparse.path import features_used
from invwidgets.validation import Array
from invwidgets.views import scales, text
from invwidgets.views.examples import classes, examples, fragile
from invwidgets.views.packing import json_number, pack
from invwidgets.views.pictures import Pictures
from invwidgets.views.sparse_layers import MAX_COLUMNS, LayerPicture, default_cell, layer_picture

EXAMPLES, CLASS_ROWS, FRAGILE_ROWS = 9, 12, 6
_STRIP_CELLS = 20 * MAX_COLUMNS


@dataclass(frozen=True)
class ViewOptions:
    """The choices that take no new work."""

    divergence: Divergence
    row: int
    class_name: str | None
    cell: tuple[int, int] | None
    window: tuple[float, float]
    fixed_scale: bool
    max_drop: float


@dataclass(frozen=True)
class ModelView:
    """One model in the views."""

    findings: Findings
    summary: str
    pinned: bool
    pictures: Pictures

    def label(self, view: ViewOptions) -> int | None:
        """The chosen class. With stand-in labels, each model has classes of its own."""
        names = self.findings.info.class_names
        return names.index(view.class_name) if view.class_name in names else None


def snapshot(models: list[ModelView], view: ViewOptions) -> dict[str, Any]:
    """Everything that the views show for `models`, which share one sweep."""
    first = models[0].findings
    cell, info = view.cell or default_cell(first), first.info
    columns = min(MAX_COLUMNS, max(1, _STRIP_CELLS // len(first.lambdas)))
    found = [model.findings for model in models]
    pictures = [
        layer_picture(m.findings, cell, m.label(view), view.window, columns) for m in models
    ]
    arrays = {
        "matrix": [each.matrix(view.divergence) for each in found],
        "cka": [each.similarity() for each in found],
        "transfer": [each.over_sweep(each.transfer[view.row]) for each in found],
        "weights": [picture.weights for picture in pictures],
    }
    for index, each in enumerate(found):
        if _waiting(each):  # Or a scale that is fitted to the values would follow hidden ones.
            for key, blank in (("matrix", np.nan), ("transfer", np.nan), ("weights", 0)):
                arrays[key][index] = np.full_like(arrays[key][index], blank)
    fixed = {
        "matrix": scales.divergence_scale(view.divergence, arrays["matrix"]),
        "cka": scales.similarity_scale(first.measure),
        "transfer": scales.TRANSFER,
        "weights": scales.WEIGHTS,
    }
    named = view.divergence if isinstance(view.divergence, str) else None
    return {
        "axis": {
            "label": info.axis.label,
            "unit": info.unit,
            "places": info.value_labels,
            "ticks": scales.tick_indices(first.steps),
            "reference": info.reference if info.reference < first.steps else None,
        },
        "cell": list(cell),
        "row": view.row,
        "window": list(view.window),
        "className": view.class_name,
        "divergence": divergence_name(view.divergence),
        "meaning": DIVERGENCES[named] if named else "your own function of two paths' weights",
        "measure": MEASURES[first.measure]._asdict(),
        "scales": {
            key: asdict(scale if view.fixed_scale else scale.fitted(arrays[key]))
            for key, scale in fixed.items()
        },
        "models": [
            {
                **_about(model),
                **{key: pack(values[index]) for key, values in arrays.items()},
                "variability": json_number(model.findings.sampling_variability(view.divergence)),
                "layers": _layers(model.findings, pictures[index]),
                "associativity": _associativity(model.findings),
                "check": check_of(model.findings, view.max_drop),
                "classNames": list(model.findings.info.class_names),
                "layerClass": None if model.label(view) is None else view.class_name,
                "examples": examples(
                    model.findings, model.pictures, cell, model.label(view), EXAMPLES // len(models)
                ),
                "classes": classes(model.findings, cell, model.label(view), CLASS_ROWS),
                "fragile": fragile(model.findings, model.pictures, model.label(view), FRAGILE_ROWS),
            }
            for index, model in enumerate(models)
        ],
    }


def check_of(findings: Findings, max_drop: float) -> dict[str, Any] | None:
    """The tolerance check, once the sweep is complete."""
    if findings.verdict is None:
        return None
    check = findings.check(max_drop, 0.95)
    return {"label": check.label, "reason": check.reason, "maxDrop": max_drop}


def _waiting(findings: Findings) -> str | None:
    """Why a draft's sparse layers are not shown."""
    if findings.draft is None or len(findings.indices) >= findings.draft[1]:
        return None
    so_far, needed = len(findings.indices), min(findings.draft)
    return f"Sparse layers mean little on {so_far:,} images. They come at {needed:,}."


def _about(model: ModelView) -> dict[str, Any]:
    findings, behavior = model.findings, model.findings.behavior
    return {
        "name": findings.info.model,
        "summary": model.summary,
        "pinned": model.pinned,
        "draft": findings.draft and [len(findings.indices), findings.draft[0]],
        "waiting": _waiting(findings),
        "ckaError": 0 if findings.other_similarity else findings.cka_error,
        "tooFew": any(kind_of(note) == "too_few_samples" for note in findings.notes),
        "done": findings.done.tolist(),
        "ckaDone": (
            findings.done if findings.other_similarity else findings.cka_done[: findings.steps]
        ).tolist(),
        "verdict": asdict(findings.verdict) if findings.verdict else None,
        "facts": text.facts(findings) if findings.verdict else [],
        "behavior": {
            "source": behavior.source,
            "count": behavior.count,
            "accuracy": _rates(behavior.accuracy, behavior.accuracy_interval),
            "flips": _rates(behavior.flip_rate, behavior.flip_interval),
        },
    }


def _rates(rates: Array, intervals: Array) -> dict[str, Any]:
    # In full, so that a rate such as 38.95 % rounds as it does in the verdict's text.
    return pack(np.column_stack([rates, intervals]), "float64")


def _layers(findings: Findings, picture: LayerPicture) -> dict[str, Any]:
    return {
        "lambdas": findings.lambdas.tolist(),
        "perClass": features_used(findings.associativity.combined).tolist(),
        "features": pack(picture.features, "uint16"),
        "classes": pack(picture.classes, "uint16"),
        "edges": picture.edges.tolist(),
        "used": picture.used,
        "width": findings.info.width,
    }


def _associativity(findings: Findings) -> dict[str, Any]:
    merging = findings.associativity
    return {
        "scores": [json_number(merging.score("cosine", merge)) for merge in MERGES],
        "curves": [pack(merging.by_row("cosine", merge)[:, None]) for merge in MERGES],
    }
