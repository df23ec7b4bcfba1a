"""Splits a model's loss into what a new head wins back and what the features have lost."""

from __future__ import annotations

from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Literal, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from invwidgets.analysis.readings import readings_of
from invwidgets.scores.table import ScoreTable
from invwidgets.validation import Array
from invwidgets.wording import points

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings

Advice: TypeAlias = Literal["nothing", "new head", "retrain"]

# A loss or a harm below this is within the noise of a repair on a few hundred held-out images.
NEGLIGIBLE = 0.02
# A new head is advised if it wins back at least this share of the loss.
_WORTHWHILE = 1 / 3
_TAIL = 0.025


@dataclass(frozen=True, repr=False, kw_only=True)
class Diagnosis:
    """Why a model loses accuracy under a sweep, and what would cure it. 0.01 is one point.

    Attributes:
        lost: The accuracy that the head loses at its worst value. For an embedding or a segmenter
            it is the task's score, and without labels every flip counts.
        new_head: How much of that a head fitted across the sweep wins back. It is negative if such
            a head does clearly worse than the model's own, and NaN if none could be tried.
        interval: The ends of a 95 % interval for `new_head`.
        advice: "nothing" if the loss is under 2 points, "new head" if that wins back at least a
            third of it, and otherwise "retrain".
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
    if tables := _held_out_tables(findings):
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
        advice = "new head"
    return Diagnosis(
        lost=lost,
        new_head=gain,
        interval=(low, high),
        advice=advice,
        summary=_summary(findings, advice, lost, (gain, low, high)),
        readings=readings_of(findings),
    )


def split_of_loss(findings: Findings) -> Array | None:
    """What is lost at each value (3, τ) by the head, a new head, and each value's own sparse layer.

    The second is the head's loss less the new head's gain on the held-out images. No curve is let
    above the one before it. None if no new head could be tried.
    """
    if (tables := _held_out_tables(findings)) is None:
        return None
    steps, layers = findings.steps, findings.transfer[-1].diagonal()
    gain = tables[0].mean(tables[1].swept - tables[0].swept)
    curves = [findings.losses, findings.losses - gain, layers[findings.info.reference] - layers]
    return np.minimum.accumulate([curve[:steps] for curve in curves]).clip(0)


def _is_held_out(findings: Findings) -> Array:
    """Which of the scored images (m,) no head of ours was fitted on."""
    return np.isin(findings.predictions.images, findings.indices[findings.held_out])


def _held_out_tables(findings: Findings) -> tuple[ScoreTable, ScoreTable] | None:
    """The scores of the head, and of a new one, on the held-out images."""
    if findings.new_head_hits is None or _why_no_new_head(findings):
        return None
    own = findings.table.part(_is_held_out(findings))
    is_scored = np.isin(findings.indices[findings.held_out], findings.predictions.images)
    return own, replace(own, swept=findings.new_head_hits[:, is_scored].astype(float))


def _why_no_new_head(findings: Findings) -> str:
    """A sentence on why no new head can be held against the model's; empty if one can."""
    if not findings.classifies:
        return f"A new head does not apply to the task {findings.task.name!r}."
    if not findings.settings.get("labelled", True):
        return "Without labels, no new head can be tried."
    if not findings.predictions.comparable:
        return "To try a new head, match the model's outputs to the labels with head_classes=."
    if not _is_held_out(findings).any():
        return "To try a new head, hold some images out."
    if findings.new_head_hits is None:
        if findings.settings.get("top_k", 1) >= len(findings.info.class_names):
            return "A new head for so few classes could not be wrong. Lower top_k."
        return "No new head was tried for this result. Analyze again for that."
    return ""


def _summary(
    findings: Findings, advice: Advice, lost: float, gain: tuple[float, float, float]
) -> str:
    if np.isnan(lost):
        return "No image is scored, so there is no loss to explain. Raise holdout."
    if obstacle := findings.obstacle(0):
        return f"The loss says nothing here. {findings.task.opening} {obstacle}"
    if advice == "nothing":
        images = f"{len(findings.table):,} images"
        return f"There is little to repair: on these {images}, no value loses 2 points."
    retrain = "Train the network with this transform as augmentation."
    if np.isnan(gain[0]):
        return f"{retrain} It loses {points(lost)} points. {_why_no_new_head(findings)}"
    won, low, high = map(points, gain)
    figures = (
        f"One fitted across the sweep wins back {won} of the {points(lost)} points "
        f"({low} to {high}, on {_is_held_out(findings).sum():,} held-out images)."
    )
    if advice == "new head":
        rest = " For the rest, fine-tune the network." if lost - gain[0] >= NEGLIGIBLE else ""
        lead = "Fit a new head." if gain[1] > 0 else "A new head may help; more images would tell."
        return f"{lead} {figures}{rest}"
    if gain[2] >= _WORTHWHILE * lost:
        return f"A new head may not be enough. {figures} {retrain}"
    return f"A new head is not enough. {figures} {retrain}"
