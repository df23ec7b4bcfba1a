"""The explorer's cards that answer: the headline, the diagnosis, the check and the verdict."""

import re
from dataclasses import replace
from typing import cast

import numpy as np

from invwidgets.analysis.diagnosis import diagnosis_of, split_of_loss
from invwidgets.views import explanations, text
from invwidgets.views.cards import Badge, BadgeLabel, Card, CurvesCard, TableCard, TextCard
from invwidgets.views.examples import preview_card
from invwidgets.views.scales import round_range
from invwidgets.views.scene import Common, ModelView, Scene
from invwidgets.views.slices import HELP, slices_card

_BUTTONS = {"new head": "Fit a new head", "retrain": "Open the repair"}
_CODE_FOR_REPAIR = "iw.repair(result, model, data) carries out a repair, and reports its gain."


def headline(scene: Scene, model: ModelView, common: Common) -> Card:
    """A model's name, its one badge, and the measured answer."""
    findings, max_drop = model.findings, scene.options.max_drop
    if findings.verdict:
        label = cast(BadgeLabel, findings.check(max_drop, text.CONFIDENCE).label)
        words = "inconclusive at" if label == "inconclusive" else label
        badge = Badge(label, f"{words} {100 * max_drop:.3g} pt")
    elif findings.draft:
        images = f"{len(findings.indices):,} of {findings.draft[0]:,} images"
        badge = Badge("provisional", f"provisional: {images}")
    else:
        badge = Badge("provisional", "provisional")
    return TextCard(
        **common,
        subtitle=model.summary,
        help="",
        badges=[badge],
        lines=[text.answer(findings, max_drop)],
        paragraphs=[model.remark] if model.remark else (),
    )


def preview(scene: Scene, model: ModelView, common: Common) -> Card:
    """A few images as the model gets them, with its answers."""
    findings, lines = model.findings, ["This needs the whole sweep."]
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
        curve = np.column_stack([curve, 100 * ends * limits.tested[:, None]])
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
    if found.advice == "nothing" or np.isnan(found.new_head) or model.pinned:
        return card
    if model.can_repair:
        return replace(card, button=_BUTTONS[found.advice])
    return replace(card, paragraphs=[_CODE_FOR_REPAIR])


def split(scene: Scene, model: ModelView, common: Common) -> Card:
    """The loss along the sweep, in three bands."""
    findings = model.findings
    curves = split_of_loss(findings) if findings.verdict else None
    if curves is None:
        curves = np.full((3, findings.steps), np.nan)
        common["waiting"] = (
            "No new head could be tried." if findings.verdict else "This needs the whole sweep."
        )
    highest = max(np.nanmax(each.findings.losses, initial=0.04) for each in scene.models)
    return CurvesCard(
        **common,
        subtitle="The points lost, by what wins them back",
        help=explanations.SPLIT,
        curves=[100 * curve[:, None] for curve in curves],
        names=["a new head wins back", "only a head for that value", "lost in the features"],
        **scene.along_sweep(model),
        label="points lost",
        range=round_range(0, 100 * highest),
        percent=False,
        digits=1,
        stacked=True,
    )


def check(scene: Scene, model: ModelView, common: Common) -> Card:
    """The check's whole reason, with the safe range."""
    findings = model.findings
    sentences = ["The check needs the whole sweep."]
    if findings.verdict:
        reason = findings.check(scene.options.max_drop, text.CONFIDENCE).reason
        sentences = re.split(r"(?<=\.) (?=[A-Z])", reason)
    return TextCard(
        **common,
        subtitle="Does the model keep its score?",
        help="Each value's score is compared with that of the same images untransformed. "
        "Within means that every value's 95 % interval stays under the allowed drop, in points. "
        "Outside means that one lies above it, even allowing for the number of values, or that "
        "a slice is beyond its own limit. Anything else needs more images. "
        "Where accuracy is unknown, every flip counts as a loss.",
        paragraphs=sentences,
    )


def slices(scene: Scene, model: ModelView, common: Common) -> Card:
    """The classes and the user's slices that lose the most."""
    findings = model.findings
    if findings.verdict and findings.evidence and findings.evidence.slices:
        evidence = findings.evidence_at(scene.options.max_drop, text.CONFIDENCE)
        return slices_card(evidence, **{**common, "linked": False})
    words = (
        "These images have no classes, and no by=."
        if findings.verdict
        else "This needs the whole sweep."
    )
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
