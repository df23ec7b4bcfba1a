"""A result in words."""

import base64
from html import escape

import numpy as np

from invwidgets.analysis.findings import Findings


def headline(findings: Findings) -> str:
    """What was tested, and the verdict."""
    info, verdict = findings.info, findings.verdict
    places = info.value_labels
    return (
        f"{info.model} under {info.transform} from {places[0]} to {places[-1]}: "
        f"{verdict.label if verdict else 'not finished'}"
    )


def facts(findings: Findings) -> list[str]:
    """What stands beside the verdict: the behavior, the features and the notes."""
    behavior, info = findings.behavior, findings.info
    lines = []
    if behavior.count:
        conduct = f"Up to {np.fmax.reduce(behavior.flip_rate):.1%} of its predictions flip."
        if np.isfinite(behavior.reference_accuracy):
            conduct = (
                f"Its accuracy is {behavior.reference_accuracy:.1%} untransformed and "
                f"{np.fmin.reduce(behavior.accuracy):.1%} at worst. {conduct}"
            )
        lines.append(f"The behavior is that of {behavior.source}. {conduct}")
    return [*lines, f"The {info.width:,} features are {info.layer}.", *findings.notes]


def as_text(findings: Findings) -> str:
    """For a terminal."""
    reasons = findings.verdict.reasons if findings.verdict else ()
    return "\n".join([headline(findings), *(f"  {line}" for line in (*reasons, *facts(findings)))])


def as_html(findings: Findings, picture: bytes) -> str:
    """For a notebook, around a PNG `picture`."""
    reasons = findings.verdict.reasons if findings.verdict else ()
    items = "".join(f"<li>{escape(reason)}</li>" for reason in reasons)
    return (
        f"<div><p><strong>{escape(headline(findings))}</strong></p>"
        f'<img src="data:image/png;base64,{base64.b64encode(picture).decode()}" width="1000" '
        'style="max-width:100%;height:auto" alt="The invariance matrix, sparse layers and CKA">'
        f"<ul>{items}</ul><p>{escape(' '.join(facts(findings)))}</p></div>"
    )
