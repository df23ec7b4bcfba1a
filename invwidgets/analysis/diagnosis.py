"""Splits a model's loss into what the cheap cure wins back and what takes training."""

from __future__ import annotations

from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from invwidgets.analysis.readings import readings_of
from invwidgets.scores.table import ScoreTable
from invwidgets.wording import points

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings

Advice: TypeAlias = Literal["nothing", "new head", "adapt", "threshold", "retrain"]

# A loss or a harm below this is within the noise of a repair on a few hundred held-out images.
NEGLIGIBLE = 0.02
# A new head is advised if it wins back at least this share of the loss.
_WORTHWHILE = 1 / 3
_TAIL = 0.025
_RETRAIN = "Train the network with this transform as augmentation."
_FINE_TUNE = 'Fine-tune the network, with action="fine_tune".'


class CureWords(NamedTuple):
    """How the cheap cure of one kind of model reads in a sentence."""

    name: str
    advice: str
    retrain: str
    images: str = "held-out images"  # what it is tried on


_OF_A_CLASSIFIER = CureWords("a new head", "Fit a new head.", _RETRAIN)
_OF_A_SEGMENTER = CureWords(
    "a new last layer", 'Refit the last layer, with action="refit".', _FINE_TUNE
)
_OF_A_DETECTOR = CureWords(
    "a new threshold", 'Change the threshold of confidence, with action="threshold".', _FINE_TUNE
)
_OF_AN_EMBEDDING = CureWords(
    "a linear map",
    'Add a linear map, with action="adapt".',
    _FINE_TUNE,
    "images, each held out in turn",
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Diagnosis:
    """Why a model loses its score under a sweep, and what would cure it. 0.01 is one point.

    Attributes:
        lost: The task's score that is lost at the worst value. Without labels every flip counts.
        new_head: How much of that the cheap cure wins back: a last layer that is fitted across the
            sweep, for an embedding a linear map, or for a detector a threshold. It is negative if
            that does clearly worse than the model as it is, and NaN if none could be tried.
        interval: The ends of a 95 % interval for `new_head`.
        advice: "nothing" if the loss is under 2 points. "new head", "adapt" or "threshold"
            if that cure wins back at least a third of it. Otherwise "retrain".
        summary: The advice in words, with its figures.
        readings: Sentences on what the matrix, the sparse layers and CKA show.
    """

    lost: float
    new_head: float
    interval: tuple[float, float]
    advice: Advice
    summary: str
    readings: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join([self.summary, *(f"  {reading}" for reading in self.readings)])

    def _repr_html_(self) -> str:
        readings = "".join(f"<li>{escape(reading)}</li>" for reading in self.readings)
        return f"<div><p><strong>{escape(self.summary)}</strong></p><ul>{readings}</ul></div>"


_diagnoses: WeakKeyDictionary[Findings, Diagnosis] = WeakKeyDictionary()


def diagnosis_of(findings: Findings) -> Diagnosis:
    """What explains the loss of complete `findings`, and what would cure it."""
    if findings not in _diagnoses:
        _diagnoses[findings] = _diagnose(findings)
    return _diagnoses[findings]


def _diagnose(findings: Findings) -> Diagnosis:
    lost = float(max(0, findings.losses.max())) if findings.is_scored else np.nan
    gain = low = high = np.nan
    if tables := tried_tables(findings):
        estimate = tables[1].gain_over(tables[0], _TAIL)
        # The loss is itself an estimate, so it does not bound the interval from above.
        gain, low = (min(float(each), lost) for each in (estimate.mean, estimate.low()))
        high = float(estimate.high)
        if -NEGLIGIBLE < gain < 0:
            gain, high = 0.0, max(high, 0.0)
    advice: Advice = "retrain"
    if not lost >= NEGLIGIBLE:
        advice = "nothing"
    elif gain >= _WORTHWHILE * lost:
        cure = findings.task_kind.cure
        advice = cure if cure in ("adapt", "threshold") else "new head"
    return Diagnosis(
        lost=lost,
        new_head=gain,
        interval=(low, high),
        advice=advice,
        summary=_summary(findings, advice, lost, (gain, low, high)),
        readings=readings_of(findings),
    )


def cure_words(findings: Findings) -> CureWords:
    """What to call the cheap cure of these findings' task."""
    if findings.task_kind.cure == "adapt":
        return _OF_AN_EMBEDDING
    if findings.task_kind.cure == "threshold":
        return _OF_A_DETECTOR
    return _OF_A_CLASSIFIER if findings.classifies else _OF_A_SEGMENTER


def tried_tables(findings: Findings) -> tuple[ScoreTable, ScoreTable] | None:
    """The scores without and with the cheap cure, on the images that it was tried on."""
    if (scores := findings.cure.scores) is None or why_no_cure(findings):
        return None
    own = findings.table.part(is_tried := ~np.isnan(scores[0]))
    return own, replace(own, swept=scores[:, is_tried])


def why_no_cure(findings: Findings) -> str:
    """A sentence on why no cure can be held against the model as it is; empty if one can."""
    scores, obstacle, _ = findings.cure
    if not findings.task_kind.cure:
        return f"No repair applies to the task {findings.task.name!r}."
    if findings.classifies and findings.predictions:
        if not findings.has_real_rows:
            return "Without labels, no new head can be tried."
        if not findings.predictions.comparable:
            return "To try a new head, match the model's outputs to the labels with head_classes=."
        if not np.isin(findings.predictions.images, findings.indices[findings.held_out]).any():
            return "To try a new head, hold some images out."
        if findings.settings.get("top_k", 1) >= len(findings.info.class_names):
            return "A new head for so few classes could not be wrong. Lower top_k."
    if scores is None or np.isnan(scores).all():
        return obstacle or "No cure was tried for this result. Analyze again for that."
    return ""


def is_about_another_layer(findings: Findings) -> bool:
    """Whether a repair of these findings would put its head elsewhere than the diagnosis did."""
    has_head = findings.classifies and not findings.has_stand_in
    return has_head and findings.settings.get("layer") is not None


def _summary(
    findings: Findings, advice: Advice, lost: float, gain: tuple[float, float, float]
) -> str:
    if np.isnan(lost):
        return "No image is scored, so there is no loss to explain. Raise holdout."
    if obstacle := findings.obstacle(0):
        return f"The loss says nothing here. {findings.task.opening} {obstacle}"
    if advice == "nothing":
        images = f"{len(findings.table):,} images"
        return f"There is little to repair: on these {images}, no value loses 2 points on average."
    if (tables := tried_tables(findings)) is None:
        return f"{_RETRAIN} It loses {points(lost)} points. {why_no_cure(findings)}"
    words, (won, low, high) = cure_words(findings), map(points, gain)
    name, subject = words.name.capitalize(), "One fitted across the sweep"
    if (threshold := findings.cure.threshold) is not None:
        subject = f"The best across the sweep, {threshold:g},"
    figures = (
        f"{subject} wins back {won} of the {points(lost)} points ({low} to {high}, on "
        f"{len(tables[0]):,} {words.images})."
    )
    if advice == "retrain":
        verb = "may not be" if gain[2] >= _WORTHWHILE * lost else "is not"
        return f"{name} {verb} enough. {figures} {words.retrain}"
    lead = words.advice if gain[1] > 0 else f"{name} may help; more images would tell."
    rest = " For the rest, fine-tune the network." if lost - gain[0] >= NEGLIGIBLE else ""
    if is_about_another_layer(findings):
        rest += " To repair the model's own head, analyze without layer=."
    return f"{lead} {figures}{rest}"
