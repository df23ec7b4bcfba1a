"""The cards of an audit: its answer, a row for each transform, and one row in detail."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from invwidgets.audits.answers import RowAnswer, overall_label, overall_reason
from invwidgets.checks.cards import check_cards
from invwidgets.checks.result import control_sentences, obstacle_of
from invwidgets.scores.findings import AuditFindings, CheckFindings
from invwidgets.views.cards import (
    Badge,
    BadgeLabel,
    Card,
    RangeRow,
    RangesCard,
    RangeValue,
    TextCard,
    ValueState,
)
from invwidgets.views.examples import preview_card
from invwidgets.wording import points, signed

_WHOLE_WIDTH = 100
_LETTERS = 46  # that the boxes of one row can hold
_TICKS = (0, 1, 4, 10, 25, 50, 100)
_KEY: dict[ValueState, str] = {
    "holds": "shown to hold",
    "breaks": "shown to break",
    "open": "open",
    "reference": "untransformed",
}
_COMPARED_KEY: dict[ValueState, str] = {
    "gains": "better",
    "holds": "no worse",
    "breaks": "worse",
    "open": "undecided",
    "reference": "untransformed",
}
_BADGES: dict[str, BadgeLabel] = {
    "outside": "outside",
    "failed": "outside",
    "inconclusive": "inconclusive",
    "open": "provisional",
    "within": "within",
    "worse": "outside",
    "below floor": "outside",
    "undecided": "inconclusive",
    "no worse": "within",
    "better": "within",
    "not applicable": "inapplicable",
}


def title_of(findings: AuditFindings) -> str:
    """What was audited, in a few words."""
    against = "" if findings.baseline is None else f" against {findings.baseline}"
    return f"Audit of {findings.model}{against}"


def audit_cards(
    findings: AuditFindings,
    answers: list[RowAnswer],
    selected: str | None = None,
    summary: Sequence[str] = (),
) -> list[Card]:
    """The answer after any `summary`, the rows, and the details of the `selected` one."""
    label = overall_label(answers)
    if label == "inconclusive" and any(each.status == "open" for each in answers):
        label = "open"
    answer = TextCard(
        name="answer",
        title=title_of(findings),
        subtitle=findings.description,
        help="The model is within if every value of every transform is shown to lose at most your "
        "limit, and outside if one is shown to lose more. Over the whole suite, each of the two "
        f"is wrong at most {50 * (1 - findings.confidence):.3g} % of the time. "
        + " ".join(findings.notes),
        badges=[Badge(_BADGES[label], label)],
        lines=summary or [overall_reason(findings, answers)],
        paragraphs=[overall_reason(findings, answers)] if summary else [],
        span=_WHOLE_WIDTH,
    )
    details = [card for each in answers if each.row.name == selected for card in detail_cards(each)]
    preview = preview_card(findings.preview, [findings.opening], folded=True, span=_WHOLE_WIDTH)
    previews = [preview] if findings.preview else []
    return [answer, *previews, ranges_card(findings, answers, selected), *details]


def ranges_card(
    findings: AuditFindings, answers: list[RowAnswer], selected: str | None = None
) -> RangesCard:
    """A row for each transform, worst first."""
    highest = 100 * np.nanmax([4 * findings.max_drop, 0.04, *(each.loss[2] for each in answers)])
    end = next((tick for tick in _TICKS if tick >= highest), 100)

    def position(share: float) -> float:
        """Along an axis of square roots, on which both a limit of 1 and a loss of 50 show."""
        return float(np.sqrt(np.clip(100 * share / end, 0, 1)))

    rows = [
        RangeRow(
            number=each.number,
            name=each.row.name,
            badge=Badge(_BADGES[each.verdict], each.verdict, outlined=True),
            values=_values(each.row.findings) if each.row.findings else [],
            names_values=_has_room_for_names(each),
            loss=None if each.step is None else list(map(position, each.loss)),
            summary=each.summary,
            selected=each.row.name == selected,
        )
        for each in answers
    ]
    card = RangesCard(
        name="transforms",
        title="Transforms, worst first",
        help="Each box is one tested value. It is shown to hold or to break, or it is still open. "
        "The dot is the loss at the value that decides the label, with its interval. A row stops "
        "once its label is settled or out of reach, so an open value may lose more.",
        rows=rows,
        key=list(_KEY.items()),
        label="points lost",
        ticks=[(position(tick / 100), str(tick)) for tick in _TICKS if tick <= end],
        limit=position(findings.max_drop),
        span=_WHOLE_WIDTH,
    )
    return card if findings.baseline is None else _with_gains(card, findings, answers)


def _with_gains(card: RangesCard, findings: AuditFindings, answers: list[RowAnswer]) -> RangesCard:
    """The `card` with gains over the baseline in place of losses, to both sides of zero."""
    gains = [(c.gain, c.low, c.high) if (c := each.comparison) else None for each in answers]
    largest = 100 * np.abs([(4 * findings.max_drop, 0.04, 0), *filter(None, gains)]).max()
    end = next((tick for tick in (4, 20, 40) if tick >= largest), 100)

    def position(share: float) -> float:
        return float(1 + np.sign(share) * np.sqrt(min(1, 100 * abs(share) / end))) / 2

    return replace(
        card,
        help="Each box is one tested value, at which the model is shown to be better than the "
        "baseline, worse by more than your limit, or no worse than that. The dot is the gain at "
        "the value that the row names, with its interval. The scores are the model's and then the "
        "baseline's there.",
        rows=[
            replace(row, loss=gain and list(map(position, gain)))
            for row, gain in zip(card.rows, gains, strict=True)
        ],
        key=list(_COMPARED_KEY.items()),
        label="points gained over the baseline",
        ticks=[(position(at), signed(at)) for at in np.array([-4, -1, 0, 1, 4]) * end / 400],
        limit=position(-findings.max_drop),
    )


def detail_cards(answer: RowAnswer) -> list[Card]:
    """One row's answer, curve, slices and failing images."""
    found, notes = answer.row.findings, list[str]()
    if found:
        notes = [*found.notes, *control_sentences(found)[1]]
    text = TextCard(
        name="transform",
        title=answer.row.name,
        help="The answer for this transform alone. Its intervals allow for all the other tests of "
        "the audit, so they are wider than those of a single check.",
        badges=[Badge(_BADGES[answer.verdict], answer.verdict)],
        lines=[answer.reason],
        notes=notes,
        span=_WHOLE_WIDTH,
    )
    return [text, *(check_cards(found) if found and answer.step is not None else [])]


def _has_room_for_names(answer: RowAnswer) -> bool:
    found = answer.row.findings
    return (
        found is not None
        and sum(len(name) + 1 for name in found.limits.axis.value_labels) <= _LETTERS
    )


def _values(findings: CheckFindings) -> list[RangeValue]:
    limits, drops, axis = findings.limits, findings.drops, findings.limits.axis
    holds, breaks = findings.holds & (not obstacle_of(findings)), findings.breaks
    values = []
    for step, name in enumerate(axis.value_labels):
        if not limits.tested[step]:
            values.append(RangeValue(name, "reference", f"{name}: the untransformed images"))
            continue
        state: ValueState = "breaks" if breaks[step] else "holds" if holds[step] else "open"
        seen, words = "not tried", (_COMPARED_KEY if limits.against_baseline else _KEY)
        if limits.against_baseline and state != "breaks" and findings.gains[step]:
            state = "gains"
        if images := int(drops.images[step]):
            change = f"loses {points(max(0, drops.mean[step]))}"
            change = f"{signed(-drops.mean[step])} points" if limits.against_baseline else change
            seen = f"{change} on {images:,} images"
        values.append(RangeValue(name, state, f"{name}: {words[state]}; {seen}"))
    return values
