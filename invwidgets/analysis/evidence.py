"""From complete findings to their verdict."""

from collections.abc import Iterator

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.metrics.calibration import OTHER
from invwidgets.metrics.verdict import Evidence, Verdict, judge
from invwidgets.transforms.builtin import TESTED_RANGES

_FEWEST_IMAGES, _FEWEST_STEPS, _FEATURES = 2000, 11, (32, 128)
_USUAL = {"l1_ratio": 0.1, "lambdas": 20, "scale": "global", "gain": "auto", "holdout": 0.25}


def verdict_of(findings: Findings) -> Verdict:
    """The verdict on complete `findings`, by the calibration that ships with the package."""
    has_head = findings.predictions.head != "sparse"
    return judge(evidence_of(findings), findings.behavior if has_head else None)


def evidence_of(findings: Findings) -> Evidence:
    """The part of complete `findings` that the verdict may see."""
    assert findings.probes is not None
    info, steps, predictions = findings.info, findings.steps, findings.predictions
    row = (info.reference, slice(steps))
    accuracies = np.vstack([findings.probes, findings.transfer[-1, info.reference]])
    return Evidence(
        transform=info.operation.name if info.operation else OTHER,
        value_labels=info.value_labels,
        response=findings.divergences["response"][row],
        cka=findings.cka_debiased[row],
        accuracies=accuracies[:, :steps],
        reference_accuracies=accuracies[:, info.reference],
        associativity=findings.associativity.score("cosine", "magnitude"),
        held_out=int(findings.held_out.sum()),
        converged=findings.converged,
        layers_beat_chance=findings.layers_beat_chance,
        head_at_chance=predictions.head != "sparse" and predictions.at_chance,
        no_op=findings.no_op.sum() == steps - (info.reference < steps),
        departures=tuple(_departures(findings)),
    )


def _departures(findings: Findings) -> Iterator[str]:
    """How this analysis differs from those on which the verdict was validated."""
    info, settings = findings.info, findings.settings
    operation = info.operation
    if operation is None or operation.name not in TESTED_RANGES:
        yield "another transform than the built-in rotation, brightness and scaling"
    else:
        middle, reach = TESTED_RANGES[operation.name]
        if np.abs(info.values - middle).max() > reach * (1 + 1e-9):
            yield f"a range beyond {middle - reach:g} to {middle + reach:g}".replace("-", "−")
        elif not np.isclose(info.values.min() + info.values.max(), 2 * middle):
            yield "a lopsided range"
        if (operation.border, operation.fill, operation.interpolation) != ("fill", 0, "bilinear"):
            yield "another border or interpolation"
    if findings.steps < _FEWEST_STEPS:
        yield f"fewer than {_FEWEST_STEPS} steps"
    if len(findings.indices) < _FEWEST_IMAGES:
        yield f"fewer than {_FEWEST_IMAGES:,} images"
    if settings.get("frame") != [1, 28, 28] or len(info.class_names) != 10:
        yield "other images than gray 28 × 28 ones of ten classes"
    elif not settings.get("labelled", True):
        yield "no labels"
    if not _FEATURES[0] <= info.width <= _FEATURES[1]:
        widths = "{:,} features, not {} to {}".format(info.width, *_FEATURES)
        if info.width > _FEATURES[1]:
            widths += " (on pretrained backbones it missed losses of up to 13%)"
        yield widths
    if settings.get("layer") is not None:
        yield "a layer of your choice"
    if changed := [name for name, usual in _USUAL.items() if settings.get(name) != usual]:
        yield f"another {' and '.join(changed)}"
