"""A result in words."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.analysis.diagnosis import diagnosis_of
from invwidgets.analysis.readings import classes_reading
from invwidgets.notes import BESIDE_THE_ANSWER, kind_of
from invwidgets.scores.answer import mean_ap_sentence, mean_loss_in_words, strangers_decide
from invwidgets.scores.slice_report import (
    coverage_sentence,
    flagged_sentences,
    judged_cells,
    leading_slice,
)
from invwidgets.wording import aligned, percent

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings
    from invwidgets.views.inline import InlineFigure

DEFAULT_MAX_DROP, CONFIDENCE = 0.01, 0.95


def subject(findings: Findings) -> str:
    """What was tested, as "resnet under rotation from −15° to 15°"."""
    info, labels = findings.info, findings.info.value_labels
    if info.words:
        return f"{info.model} under {', '.join(labels[1:])}"
    return f"{info.model} under {info.transform} from {labels[0]} to {labels[-1]}"


def answer(
    findings: Findings, max_drop: float = DEFAULT_MAX_DROP, confidence: float = CONFIDENCE
) -> str:
    """The measured answer."""
    if findings.verdict is None:
        return f"{subject(findings)} is still being measured."
    check = findings.check(max_drop, confidence)
    if not findings.is_scored:
        return f"{subject(findings)} was not measured. {check.reason}"
    evidence = findings.evidence_at(max_drop, confidence)
    step, means = evidence.deciding_step, evidence.of_means().label
    if step is None or (findings.obstacle(max_drop) and check.label != "outside"):
        return f"{subject(findings)} cannot be judged. {check.reason}"
    limit = f"the limit of {100 * max_drop:g} {'point' if max_drop == 0.01 else 'points'}"
    conclusion = {
        "within": f"within {limit}",
        "outside": f"outside {limit}",
        "inconclusive": f"not shown to be within {limit} or outside it",
    }[means]
    loss, score = (
        mean_loss_in_words(evidence, step),
        f"{_score(findings)} on {len(findings.table):,} images",
    )
    score = f"with {score}" if strangers_decide(evidence, step) else f"from {score}"
    sentences = [f"{subject(findings)} {loss} {score}, which is {conclusion}."]
    if leading := leading_slice(evidence):
        first = flagged_sentences(evidence, leading, f"For {subject(findings)}, the")
        sentences = [first, f"Overall it {loss} {score}, which is {conclusion}."]
    elif means == "within" and not check:
        sentences = [
            f"{subject(findings)} cannot be judged yet.",
            coverage_sentence(evidence),
            f"Overall it {loss} {score}.",
        ]
    return " ".join(
        [*sentences, *(note for note in findings.notes if kind_of(note) in BESIDE_THE_ANSWER)]
    )


def lead(
    findings: Findings, max_drop: float = DEFAULT_MAX_DROP, confidence: float = CONFIDENCE
) -> str:
    """What every form of a result begins with. Where only a stand-in is measured, the verdict."""
    sentences = [answer(findings, max_drop, confidence)]
    if findings.verdict and findings.has_stand_in:
        sentences.insert(0, verdict_lines(findings, max_drop, confidence)[0])
    if findings.evidence and findings.evidence.side_loss:
        sentences += [
            "It only looks for each image's own original.",
            findings.evidence.side_loss[1],
        ]
    return " ".join(sentences)


def cause_and_cure(findings: Findings) -> list[str]:
    """A line on where the loss falls, if that is clear, and one on what wins it back."""
    cause = [classes_reading(findings)]
    if (
        findings.evidence
        and findings.evidence.mistakes
        and diagnosis_of(findings).advice != "nothing"
    ):
        cause.append(findings.evidence.mistakes[findings.worst_step])
    cause.append(mean_ap_sentence(findings.evidence) if findings.evidence else "")
    return list(filter(None, [" ".join(filter(None, cause)), diagnosis_of(findings).summary]))


def _score(findings: Findings) -> str:
    """The untransformed score, as "91 % accuracy"."""
    predictions, score = findings.predictions, percent(findings.table.reference_score)
    whose = "a stand-in sparse layer's " if findings.has_stand_in else ""
    if findings.classifies and predictions and not predictions.comparable:
        return f"{whose}100 % agreement with its untransformed predictions"
    return f"{whose}{score} {findings.task.score_name}"


def verdict_lines(
    findings: Findings, max_drop: float = DEFAULT_MAX_DROP, confidence: float = CONFIDENCE
) -> list[str]:
    """The verdict's reasons, after its label. It says "invariant" only if the check is within."""
    assert findings.verdict is not None
    label, (summary, *reasons) = findings.verdict.label, findings.verdict.reasons
    if label == "invariant" and not findings.check(max_drop, confidence):
        label = "not confirmed by the measurement"
    return [f"Verdict: {label}. {summary}", *reasons]


def facts(findings: Findings) -> list[str]:
    """What stands beside the verdict: the behavior, the features and the notes."""
    behavior, info, scores = findings.behavior, findings.info, findings.table
    lines = []
    if scores.cosine is not None and scores.is_complete:
        step = int(scores.cosine.argmin())
        lines.append(
            f"An embedding's mean cosine to the untransformed image's is {scores.cosine[step]:.3f} "
            f"at worst, at {info.value_labels[step]}."
        )
    if findings.classifies and behavior.count:
        figures = f"Up to {np.fmax.reduce(behavior.flip_rate):.1%} of its predictions flip."
        if np.isfinite(behavior.reference_accuracy):
            figures = (
                f"Its accuracy is {behavior.reference_accuracy:.1%} untransformed and "
                f"{np.fmin.reduce(behavior.accuracy):.1%} at worst. {figures}"
            )
        lines.append(f"The behavior is that of {behavior.source}. {figures}")
    return [*lines, f"The {info.width:,} features are {info.layer}.", *findings.notes]


def as_text(
    findings: Findings, max_drop: float = DEFAULT_MAX_DROP, confidence: float = CONFIDENCE
) -> str:
    """The loss, its cause and its cure, and what the model got, for a terminal."""
    from invwidgets.sparse.fit import NOT_CONVERGED  # It needs torch.

    lines = [lead(findings, max_drop, confidence), *cause_and_cure(findings)]
    if findings.evidence and findings.settings.get("by"):  # These slices have been asked for.
        lines += aligned(judged_cells(findings.evidence_at(max_drop, confidence)))
    lines += [n for n in findings.notes if n == NOT_CONVERGED or kind_of(n) == "too_few_samples"]
    lines.append(findings.info.description)
    return "\n  ".join(filter(None, lines))


def as_html(findings: Findings, figure: InlineFigure) -> str:
    """The same around a `figure`, for a notebook. All else unfolds at a click."""
    cause, shown = classes_reading(findings), cause_and_cure(findings)
    rest = [each for each in diagnosis_of(findings).readings if each != cause]
    rest += verdict_lines(findings)[findings.has_stand_in :] if findings.classifies else []
    items = "".join(f"<li>{escape(line)}</li>" for line in (*rest, *facts(findings)))
    return (
        f"<div><p><strong>{escape(lead(findings))}</strong></p>"
        f"{''.join(f'<p>{escape(line)}</p>' for line in shown)}"
        f"{figure.image_tag(1000, 'The invariance matrix, sparse layers and CKA')}"
        f"<p>{escape(findings.info.description)}</p>"
        f"<details><summary>What the pictures show, and notes</summary><ul>{items}</ul></details>"
        "</div>"
    )
