"""A result in words."""

from __future__ import annotations

import base64
from html import escape
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings


def fixed(value: float | None, digits: int) -> str:
    """`value` with `digits` decimals, unless those would hide its size; or "undefined"."""
    if value is None or not np.isfinite(value):
        return "undefined"
    extreme = abs(value) >= 1e4 or 1e-9 < abs(value) < 5e-4
    return (f"{value:.3g}" if extreme else f"{value:z.{digits}f}").replace("-", "−")


def headline(findings: Findings) -> str:
    """What was tested, and the verdict."""
    info, verdict = findings.info, findings.verdict
    labels = info.value_labels
    return (
        f"{info.model} under {info.transform} from {labels[0]} to {labels[-1]}: "
        f"{verdict.label if verdict else 'not finished'}"
    )


def facts(findings: Findings) -> list[str]:
    """What stands beside the verdict: the behavior, the features and the notes."""
    behavior, info = findings.behavior, findings.info
    lines = []
    if behavior.count:
        figures = f"Up to {np.fmax.reduce(behavior.flip_rate):.1%} of its predictions flip."
        if np.isfinite(behavior.reference_accuracy):
            figures = (
                f"Its accuracy is {behavior.reference_accuracy:.1%} untransformed and "
                f"{np.fmin.reduce(behavior.accuracy):.1%} at worst. {figures}"
            )
        lines.append(f"The behavior is that of {behavior.source}. {figures}")
    return [*lines, f"The {info.width:,} features are {info.layer}.", *findings.notes]


def as_text(findings: Findings) -> str:
    """The headline, the reasons and the facts, for a terminal."""
    reasons = findings.verdict.reasons if findings.verdict else ()
    lines = filter(None, (findings.info.description, *reasons, *facts(findings)))
    return "\n".join([headline(findings), *(f"  {line}" for line in lines)])


def as_html(findings: Findings, picture: bytes) -> str:
    """The headline, the reasons and the facts around a PNG `picture`, for a notebook."""
    reasons = findings.verdict.reasons if findings.verdict else ()
    items = "".join(f"<li>{escape(reason)}</li>" for reason in reasons)
    return (
        f"<div><p><strong>{escape(headline(findings))}</strong><br>"
        f"{escape(findings.info.description)}</p>"
        f'<img src="data:image/png;base64,{base64.b64encode(picture).decode()}" width="1000" '
        'style="max-width:100%;height:auto" alt="The invariance matrix, sparse layers and CKA">'
        f"<ul>{items}</ul><p>{escape(' '.join(facts(findings)))}</p></div>"
    )
