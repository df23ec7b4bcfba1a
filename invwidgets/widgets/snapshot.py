"""Turns findings into what the browser draws. frontend/src/snapshot.ts is the other side."""

import base64
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.checks import Array
from invwidgets.measures.names import DIVERGENCES, MERGES, Divergence, divergence_name
from invwidgets.plots import scales, summary
from invwidgets.plots.layers import MAX_COLUMNS, LayerPicture, default_cell, layer_picture
from invwidgets.sparse.path import features_used
from invwidgets.transforms.sweep import Sweep
from invwidgets.widgets.examples import examples

_EXAMPLES = 9
_STRIP_CELLS = 20 * MAX_COLUMNS


@dataclass(frozen=True)
class Viewpoint:
    """The choices that take no new work."""

    divergence: Divergence
    row: int
    label: int | None
    cell: tuple[int, int] | None
    window: tuple[float, float]
    fixed_scale: bool


@dataclass(frozen=True)
class Shown:
    """One model in the views."""

    findings: Findings
    summary: str
    pinned: bool


def snapshot(models: list[Shown], view: Viewpoint, images: Array, sweep: Sweep) -> dict[str, Any]:
    """Everything that the views show for `models`, which share `sweep`."""
    first = models[0].findings
    cell, subject = view.cell or default_cell(first), first.subject
    columns = min(MAX_COLUMNS, max(1, _STRIP_CELLS // len(first.lambdas)))
    found = [model.findings for model in models]
    pictures = [layer_picture(each, cell, view.label, view.window, columns) for each in found]
    arrays = {
        "matrix": [each.matrix(view.divergence) for each in found],
        "cka": [each.over_sweep(each.cka_debiased) for each in found],
        "transfer": [each.over_sweep(each.transfer[view.row]) for each in found],
        "weights": [picture.weights for picture in pictures],
    }
    fixed = {
        "matrix": scales.divergence_scale(view.divergence, arrays["matrix"]),
        "cka": scales.CKA,
        "transfer": scales.TRANSFER,
        "weights": scales.WEIGHTS,
    }
    named = view.divergence if isinstance(view.divergence, str) else None
    return {
        "axis": {
            "label": subject.axis_label,
            "unit": subject.unit,
            "places": subject.places,
            "ticks": scales.tick_indices(first.steps),
            "reference": subject.reference if subject.reference < first.steps else None,
        },
        "cell": list(cell),
        "row": view.row,
        "window": list(view.window),
        "classes": list(subject.class_names),
        "label": view.label,
        "divergence": divergence_name(view.divergence),
        "meaning": DIVERGENCES[named] if named else "your own function of two paths' weights",
        "scales": {
            key: asdict(scale if view.fixed_scale else scale.fitted(arrays[key]))
            for key, scale in fixed.items()
        },
        "models": [
            {
                **_about(model),
                **{key: pack(values[index]) for key, values in arrays.items()},
                "variability": _number(model.findings.sampling_variability(view.divergence)),
                "layers": _layers(model.findings, pictures[index]),
                "associativity": _associativity(model.findings),
                "examples": examples(
                    model.findings, images, sweep, cell, view.label, _EXAMPLES // len(models)
                ),
            }
            for index, model in enumerate(models)
        ],
    }


def pack(array: Array, dtype: str = "float32") -> dict[str, Any]:
    """An array as text, which survives in a saved notebook where binary buffers may not."""
    data = array.astype(np.dtype(dtype).newbyteorder("<")).tobytes()
    return {"dtype": dtype, "shape": list(array.shape), "data": base64.b64encode(data).decode()}


def _about(model: Shown) -> dict[str, Any]:
    findings, behavior = model.findings, model.findings.behavior
    return {
        "name": findings.subject.model,
        "summary": model.summary,
        "pinned": model.pinned,
        "done": findings.done.tolist(),
        "ckaDone": findings.cka_done[: findings.steps].tolist(),
        "verdict": asdict(findings.verdict) if findings.verdict else None,
        "facts": summary.facts(findings) if findings.verdict else [],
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
        "width": findings.subject.width,
    }


def _associativity(findings: Findings) -> dict[str, Any]:
    merging = findings.associativity
    return {
        "scores": [_number(merging.score("cosine", merge)) for merge in MERGES],
        "curves": [pack(merging.by_row("cosine", merge)[:, None]) for merge in MERGES],
    }


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    return value if np.isfinite(value) else None
