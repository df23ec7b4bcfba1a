"""The explorer's cards that answer: the headline, the diagnosis, the check and the verdict."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from invwidgets.analysis.diagnosis import (
    cure_words,
    diagnosis_of,
    is_about_another_layer,
    tried_tables,
    why_no_cure,
)
from invwidgets.validation import Array
from invwidgets.views import explanations, text
from invwidgets.views.cards import Badge, BadgeLabel, Card, CurvesCard, TableCard, TextCard
from invwidgets.views.examples import preview_card
from invwidgets.views.scales import round_range
from invwidgets.views.scene import UNFINISHED, Common, ModelView, Scene
from invwidgets.views.slices import HELP, slices_card

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings

_BUTTONS = {
    "new head": "Fit a new head",
    "adapt": "Add a linear map",
    "threshold": "Change the threshold",
    "retrain": "Open the repair",
}
_CODE_FOR_REPAIR = "iw.repair(result, model, data) carries out a repair, and reports its gain."


def headline(scene: Scene, model: ModelView, common: Common) -> Card:
    """A model's name, its one badge, and the measured answer."""
    findings, max_drop = model.findings, scene.options.max_drop
    if findings.verdict:
        label = cast(BadgeLabel, findings.check(max_drop, scene.options.confidence).label)
        words = "inconclusive at" if label == "inconclusive" else label
        badge = Badge(label, f"{words} {100 * max_drop:.3g} pt")
    elif findings.draft:
        images = f"{len(findings.indices):,} of {findings.draft[0]:,} images"
        badge = Badge("provisional", f"provisional: {images}")
    else:
        badge = Badge("provisional", "provisional")
    stopped = f"{text.subject(findings)} was cancelled before it was measured. Resume to go on."
    return TextCard(
        **common,
        subtitle=model.summary,
        help="",
        badges=[badge],
        lines=[
            stopped if model.is_stopped else text.lead(findings, max_drop, scene.options.confidence)
        ],
        paragraphs=[model.remark] if model.remark else (),
    )


def preview(scene: Scene, model: ModelView, common: Common) -> Card:
    """A few images as the model gets them, with its answers."""
    findings, lines = model.findings, [UNFINISHED]
    if findings.verdict:
        lines = [
            findings.info.summary,
            findings.task.opening if findings.preview else "This result has no pictures of that.",
        ]
    return preview_card(findings.preview, lines, **{**common, "linked": False}, folded=True)


def loss(scene: Scene, model: ModelView, common: Common) -> Card:
    """The points lost along the sweep, with their intervals and the limit."""
    findings, max_drop = model.findings, scene.options.max_drop
    curve = 100 * findings.losses[:, None]
    if findings.verdict and findings.evidence:
        limits, drops = findings.evidence.limits, findings.evidence.drops
        ends = np.column_stack([drops.low(limits.tests), drops.high]).clip(-1, 1)
        curve = np.column_stack([curve, 100 * np.where(limits.tested[:, None], ends, 0)])
    highest = max(np.nanmax(each.findings.losses, initial=max_drop) for each in scene.models)
    return CurvesCard(
        **common,
        help="The score that is lost against the untransformed images, with a 95 % interval.",
        curves=[curve, np.full((findings.steps, 1), 100 * max_drop)],
        names=["points lost", "the limit"],
        **scene.along_sweep(model),
        label="points lost",
        range=round_range(0, 100 * highest + 2),
        percent=False,
        digits=1,
        pending=np.flatnonzero(~findings.done).tolist(),
    )


def diagnosis(scene: Scene, model: ModelView, common: Common) -> Card:
    """The advice, what the pictures show, and the way to the repair."""
    card = TextCard(
        **common,
        subtitle="What would cure it, and what the pictures show",
        help=explanations.DIAGNOSIS,
        paragraphs=["The diagnosis needs the whole sweep."],
    )
    if model.findings.verdict is None:
        return card
    found = diagnosis_of(model.findings)
    card = replace(card, lines=[found.summary, *found.readings], paragraphs=())
    is_tried = not (np.isnan(found.new_head) or is_about_another_layer(model.findings))
    if found.advice == "nothing" or not is_tried or model.pinned:
        return card
    if model.can_repair:
        is_head = found.advice != "new head" or model.findings.classifies
        return replace(card, button=_BUTTONS[found.advice] if is_head else "Refit the last layer")
    return replace(card, paragraphs=[_CODE_FOR_REPAIR])


def split(scene: Scene, model: ModelView, common: Common) -> Card:
    """The loss along the sweep, without and with the cure that the diagnosis tried."""
    findings, curves = model.findings, {each: _tried_losses(each.findings) for each in scene.models}
    tables = tried_tables(findings)
    if tables is None:
        common["waiting"] = why_no_cure(findings) if findings.verdict else UNFINISHED
    every = np.concatenate(list(curves.values()), 1)
    return CurvesCard(
        **common,
        subtitle=f"On {len(tables[0]):,} {cure_words(findings).images}" if tables else "",
        help=explanations.SPLIT,
        curves=[curve[:, None] for curve in curves[model]],
        names=[f"with {cure_words(findings).name}", "as it is"],
        short_names=["lost with the cure", "as it is"],
        **scene.along_sweep(model),
        label="points lost",
        range=round_range(np.nanmin(every, initial=0), np.nanmax(every, initial=4)),
        percent=False,
        digits=1,
    )


def _tried_losses(findings: Findings) -> Array:
    """The points (2, τ) that are lost with the cure, and without; NaN if none was tried."""
    if (tables := tried_tables(findings)) is None:
        return np.full((2, findings.steps), np.nan)
    return 100 * np.array([each.mean(each.changes) for each in tables[::-1]])


def check(scene: Scene, model: ModelView, common: Common) -> Card:
    """The check's whole reason, with the safe range."""
    findings = model.findings
    sentences = ["The check needs the whole sweep."]
    if findings.verdict:
        reason = findings.check(scene.options.max_drop, scene.options.confidence).reason
        sentences = re.split(r"(?<=\.) (?=[A-Z])", reason)
    return TextCard(
        **common,
        subtitle="Does the model keep its score?",
        help="Each value's score is compared with that of the same images untransformed. "
        "Within means that every value's 95 % interval stays under the allowed drop, in points. "
        "Outside means that one lies above it, even allowing for the number of values, or that "
        "a slice is beyond its own limit. Anything else needs more images. "
        "Without targets, the untransformed answers take their place.",
        paragraphs=sentences,
    )


def slices(scene: Scene, model: ModelView, common: Common) -> Card:
    """The classes and the user's slices that lose the most."""
    findings = model.findings
    if findings.verdict and findings.evidence and findings.evidence.slices:
        evidence = findings.evidence_at(scene.options.max_drop, scene.options.confidence)
        return slices_card(evidence, **{**common, "linked": False})
    words = "These images have no classes, and no by=." if findings.verdict else UNFINISHED
    return TableCard(**common, subtitle="Worst first", help=HELP, header=[words], rows=[])


def verdict(scene: Scene, model: ModelView, common: Common) -> Card:
    """The judgement of the features, its reasons, and the notes."""
    findings = model.findings
    lines = ["The verdict needs the whole sweep."]
    if findings.verdict:
        lines = text.verdict_lines(findings, scene.options.max_drop)
    return TextCard(
        **common,
        subtitle="From the features alone, without the model's head",
        help=explanations.VERDICT,
        lines=lines,
        paragraphs=text.facts(findings) if findings.verdict else (),
    )


def notes(scene: Scene, model: ModelView, common: Common) -> Card:
    """What was chosen on the user's behalf, where no verdict holds that."""
    return TextCard(
        **common,
        help="What was chosen on your behalf, and what to beware of.",
        paragraphs=text.facts(model.findings),
    )
