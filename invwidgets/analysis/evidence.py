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
    """By the calibration that ships with the package."""
    headed = findings.predictions.head != "sparse"
    return judge(evidence_of(findings), findings.behavior if headed else None)


def evidence_of(findings: Findings) -> Evidence:
    """All that the verdict may see."""
    assert findings.probes is not None
    info, steps, said = findings.info, findings.steps, findings.predictions
    row = (info.reference, slice(steps))
    accuracies = np.vstack([findings.probes, findings.transfer[-1, info.reference]])
    kind = (findings.settings.get("transform_options") or {}).get("name", OTHER)
    return Evidence(
        transform=kind,
        value_labels=info.value_labels,
        response=findings.divergences["response"][row],
        cka=findings.cka_debiased[row],
        accuracies=accuracies[:, :steps],
        reference_accuracies=accuracies[:, info.reference],
        associativity=findings.associativity.score("cosine", "magnitude"),
        held_out=int(findings.held_out.sum()),
        converged=findings.converged,
        layers_beat_chance=findings.layers_beat_chance,
        head_at_chance=said.head != "sparse" and said.at_chance,
        no_op=findings.no_op.sum() == steps - (info.reference < steps),
        departures=tuple(_departures(findings, kind)),
    )


def _departures(findings: Findings, kind: str) -> Iterator[str]:
    """How this analysis differs from those on which the verdict reached its target."""
    info, settings = findings.info, findings.settings
    options = settings.get("transform_options") or {}
    if kind not in TESTED_RANGES:
        yield "another transform than the built-in rotation, brightness and scaling"
    else:
        middle, reach = TESTED_RANGES[kind]
        if np.abs(info.values - middle).max() > reach * (1 + 1e-9):
            yield f"a range beyond {middle - reach:g} to {middle + reach:g}".replace("-", "−")
        elif not np.isclose(info.values.min() + info.values.max(), 2 * middle):
            yield "a lopsided range"
        if (options["border"], options["fill"], options["interpolation"]) != (
            "fill",
            0,
            "bilinear",
        ):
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
        lenient = " (on pretrained backbones it missed losses of up to 13%)"
        widths = "{:,} features, not {} to {}".format(info.width, *_FEATURES)
        yield widths + lenient * (info.width > _FEATURES[1])
    if settings.get("layer") is not None:
        yield "a layer of your choice"
    if changed := [name for name, usual in _USUAL.items() if settings.get(name) != usual]:
        yield f"another {' and '.join(changed)}"
