"""From complete findings to their verdict, and how they differ from what that was tested on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.metrics.behavior import HEAD_TOLERANCE
from invwidgets.metrics.calibration import shipped
from invwidgets.metrics.verdict import Evidence, Verdict, judge
from invwidgets.scores.slice_report import leading_slice
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.wording import points

if TYPE_CHECKING:
    from invwidgets.analysis.findings import AnalysisInfo, Findings

# The widest range of each transform over which the verdict was validated.
VALIDATED_RANGES: dict[str, tuple[float, float]] = {
    "rotation": (-15, 15),
    "scaling": (0.7, 1.3),
    "translation": (-12.5, 12.5),
    "shear": (-15, 15),
    "brightness": (0.25, 1.75),
    "contrast": (0.4, 1.6),
    "gamma": (0.5, 2),
    "hue": (-45, 45),
    "blur": (0, 0.8),
    "noise": (0, 0.05),
}
_NO_VERDICT = "A verdict needs a class for each image. The check judges the model by its own task."
_VALIDATED_WIDTHS, _REFERENCE_WIDTHS = (32, 1280), (32, 128)
_GRAY_FRAME, _COLOR_FRAME = [1, 28, 28], [3, 32, 32]
_FEWEST_IMAGES, _CLASSES = 2000, 10
_USUAL = {"l1_ratio": 0.1, "lambdas": 20, "scale": "global", "gain": "auto", "holdout": 0.25}


def verdict_of(findings: Findings) -> Verdict:
    """The verdict on complete `findings`, by the calibration that ships with the package."""
    has_head = findings.classifies and not findings.has_stand_in
    if not findings.classifies and (findings.rows_noun != "images" or not findings.has_real_rows):
        return Verdict("inconclusive", (_NO_VERDICT,), None, shipped().method)
    evidence = evidence_of(findings)
    verdict = judge(evidence, findings.behavior if has_head else None)
    if verdict.label == "invariant" and (contradiction := _contradiction(findings)):
        reasons = contradiction, *judge(evidence, None).reasons[1:]
        return replace(verdict, label="inconclusive", reasons=reasons)
    return verdict


def _contradiction(findings: Findings) -> str:
    """A sentence if the measured score loses more than "invariant" allows; otherwise empty."""
    if findings.evidence is None:
        return ""
    allowed = HEAD_TOLERANCE * findings.table.reference_score
    step, lost = findings.worst_step, findings.losses.max()
    finding = f"{points(lost)} points of {findings.task.score_name} are lost"
    if lost <= allowed:
        evidence = findings.evidence_at(allowed, 0.95)
        if (row := leading_slice(evidence)) is None:
            return ""
        finding, step = f"{row.title} loses {points(row.drop)} points", row.step
    return (
        "The probes find steady features, but the measurement contradicts them: "
        f"{finding} at {findings.info.value_labels[step]}."
    )


def evidence_of(findings: Findings) -> Evidence:
    """The part of complete `findings` that the verdict may see."""
    assert findings.probes is not None
    info, steps, predictions = findings.info, findings.steps, findings.predictions
    row = (info.reference, slice(steps))
    accuracies = np.vstack([findings.probes, findings.transfer[-1, info.reference]])
    return Evidence(
        transform=info.operation.name if info.operation else "",
        value_labels=info.value_labels,
        response=findings.divergences["response"][row],
        cka=findings.cka_debiased[row],
        accuracies=accuracies[:, :steps],
        reference_accuracies=accuracies[:, info.reference],
        associativity=findings.associativity.score("cosine", "magnitude"),
        held_out=int(findings.held_out.sum()),
        converged=findings.converged,
        layers_beat_chance=findings.layers_beat_chance,
        head_at_chance=bool(predictions and predictions.head != "sparse" and predictions.at_chance),
        no_op=findings.no_op.sum() == steps - (info.reference < steps),
        departures=tuple(_unvalidated(findings)),
        is_ranked=is_like_the_reference(findings),
    )


def is_of_a_small_network(findings: Findings) -> bool:
    """Whether the features and the images are like the 600 reference CNNs', under any sweep."""
    info = findings.info
    is_fashion = findings.settings.get("frame") == _GRAY_FRAME and len(info.class_names) == _CLASSES
    return findings.classifies and is_fashion and not any(_other_width(info, _REFERENCE_WIDTHS))


def is_like_the_reference(findings: Findings) -> bool:
    """Whether this analysis can be ranked among those of the 600 reference CNNs."""
    info = findings.info
    ranges = {name: (mid - reach, mid + reach) for name, (mid, reach) in TESTED_RANGES.items()}
    others = chain(_other_sweep(info, ranges, ""), _other_options(findings))
    return is_of_a_small_network(findings) and not any(others)


def _unvalidated(findings: Findings) -> Iterator[str]:
    """How this analysis differs from those on which the verdict was validated."""
    info, settings = findings.info, findings.settings
    if not findings.classifies:
        yield "another task than classification"
    yield from _other_sweep(info, VALIDATED_RANGES, "ten that it was tested under")
    if (operation := info.operation) and operation.name in VALIDATED_RANGES:
        low, identity = VALIDATED_RANGES[operation.name][0], info.identity or 0
        if low < identity and not info.values.min() < identity < info.values.max():
            yield "a range on one side only"
        if (operation.border, operation.fill, operation.interpolation) != ("fill", 0, "bilinear"):
            yield "another border or interpolation"
    if len(findings.indices) < _FEWEST_IMAGES:
        yield f"fewer than {_FEWEST_IMAGES:,} images"
    if (
        settings.get("frame") not in (_GRAY_FRAME, _COLOR_FRAME)
        or len(info.class_names) != _CLASSES
    ):
        yield "other images than gray 28 × 28 or color 32 × 32 ones of ten classes"
    elif not settings.get("labelled", True):
        yield "no labels"
    yield from _other_width(info, _VALIDATED_WIDTHS)
    yield from _other_options(findings)


def _other_sweep(
    info: AnalysisInfo, ranges: Mapping[str, tuple[float, float]], listed: str
) -> Iterator[str]:
    if info.operation is None or info.operation.name not in ranges:
        yield f"another transform than the built-in {listed}"
        return
    low, high = ranges[info.operation.name]
    if info.values.min() < low - 1e-9 or info.values.max() > high + 1e-9:
        yield f"a range beyond {low:g} to {high:g}".replace("-", "−")


def _other_width(info: AnalysisInfo, widths: tuple[int, int]) -> Iterator[str]:
    if not widths[0] <= info.width <= widths[1]:
        yield f"{info.width:,} features, not {widths[0]} to {widths[1]:,}"


def _other_options(findings: Findings) -> Iterator[str]:
    settings = findings.settings
    if settings.get("layer") is not None:
        yield "a layer of your choice"
    if changed := [name for name, usual in _USUAL.items() if settings.get(name) != usual]:
        yield f"another {' and '.join(changed)}"
