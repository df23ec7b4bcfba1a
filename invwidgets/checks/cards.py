"""The cards of a check: the loss along the sweep, the slices, and the worst examples."""

from dataclasses import replace

import numpy as np

from invwidgets.scores.comparison import compare
from invwidgets.scores.estimates import Estimate
from invwidgets.scores.findings import CheckFindings
from invwidgets.scores.slice_report import slice_rows
from invwidgets.validation import Array
from invwidgets.views.cards import (
    Card,
    CurvesCard,
    MatrixCard,
    PicturesCard,
    Steps,
    TextCard,
)
from invwidgets.views.examples import example_fields
from invwidgets.views.scales import loss_scale, round_range
from invwidgets.views.slices import causes_card, slices_card
from invwidgets.wording import signed

_NAMED_VALUES = 9


def check_cards(findings: CheckFindings) -> list[Card]:
    """The loss, a baseline's scores, the worst slices and the worst images."""
    axis, cards = findings.limits.axis, list[Card]()
    if axis.factors:
        cards.append(_grid_card(findings))
    elif len(axis.values) > 1:
        cards += [_scores_card(findings)] if findings.table.baseline is not None else []
        is_compared = findings.limits.against_baseline
        cards.append(_gain_card(findings) if is_compared else _loss_card(findings, findings.drops))
        if findings.strangers is not None:
            card = _loss_card(findings, findings.strangers)
            title = f"Strangers accepted, over {_against(findings)}"
            cards.append(replace(card, name="strangers", title=title))
    if slice_rows(findings, 1):
        cards.append(slices_card(findings, name="slices", title="Slices", span=1.4))
    step = findings.deciding_step
    if step is not None and findings.mistakes[step:][:1] != ("",) and findings.causes:
        cards.append(causes_card(findings, step, name="causes", title="Where the loss goes"))
    return [*cards, _examples_card(findings)] if findings.examples else cards


def answer_card(reason: str) -> Card:
    """The answer in words, for a check that has nothing to draw."""
    return TextCard(name="answer", title="", help="The check's answer.", lines=[reason], span=2)


def deciding_intervals(findings: CheckFindings, drops: Estimate | None = None) -> Array:
    """Each value's drop and the ends that decide about it, (τ, 3); NaN where it was not needed.

    The `drops` are those of the score, unless others are given.
    """
    limits, drops = findings.limits, drops or findings.drops
    found = np.column_stack([drops.mean, drops.low(limits.tests), drops.shown_high]).clip(-1, 1)
    return findings.with_untested(found)


def _steps(findings: CheckFindings, factor: int | None = None) -> Steps:
    """The axis of the sweep or of one factor. Few values are all labelled."""
    axis = findings.limits.axis if factor is None else findings.limits.axis.factors[factor]
    if len(axis.values) > _NAMED_VALUES:
        return Steps.of(axis)
    return replace(Steps.of(axis), ticks=[(at, axis.number(at)) for at in range(len(axis.values))])


def _against(findings: CheckFindings) -> str:
    return "the untransformed images" if findings.table.baseline is None else "the baseline"


def _loss_card(findings: CheckFindings, drops: Estimate) -> Card:
    losses, limit = 100 * deciding_intervals(findings, drops), 100 * findings.limits.max_drop
    # The lower ends of early looks lie far below zero, where nothing is decided.
    highest = max(np.nanmax(losses, initial=0), 2 * limit, 1)
    lowest = min(np.nanmin(losses[:, 0], initial=0), -highest / 10)
    return CurvesCard(
        name="loss",
        title=f"Score lost against {_against(findings)}",
        help="Each value's loss, with the interval that decides it. A model is within if all "
        "intervals end below the limit, and outside if one begins above it. A wide interval means "
        "that few images were needed there, and a blank that none were.",
        curves=[losses, np.full((len(losses), 1), limit)],
        names=["loss, with its interval", f"your limit, {limit:g}"],
        short_names=["points lost", "is the limit"],
        steps=_steps(findings),
        step=findings.deciding_step,
        label="points lost",
        range=round_range(lowest, highest),
        percent=False,
        dotted=True,
        span=1.15,
    )


def _gain_card(findings: CheckFindings) -> Card:
    gains, limit = -100 * deciding_intervals(findings)[:, [0, 2, 1]], 100 * findings.limits.max_drop
    reach = max(np.nanmax(np.abs(gains[:, 0]), initial=0), 2 * limit, 1)
    lowest = max(np.nanmin(gains, initial=-limit), -2 * reach)
    highest = min(np.nanmax(gains, initial=limit), 2 * reach)
    return CurvesCard(
        name="loss",
        title="Gain over the baseline",
        help="By how much the model scores better than the baseline at each value, with the "
        "interval that decides. It is no worse if all intervals begin above the limit. A wide "
        "interval means that few images were needed there, and a blank that none were.",
        curves=[gains, np.full((len(gains), 1), -limit)],
        names=["gain, with its interval", f"your limit, {signed(-limit / 100)}"],
        short_names=["points gained", "is the limit"],
        steps=_steps(findings),
        step=_shown_step(findings),
        label="points gained",
        range=round_range(lowest, highest),
        percent=False,
        dotted=True,
        span=1.15,
    )


def _shown_step(findings: CheckFindings) -> int | None:
    compared = compare(findings, is_meaningful=True)
    return compared.step if compared else None


def _scores_card(findings: CheckFindings) -> Card:
    assert findings.table.baseline is not None
    both = np.ma.masked_invalid([findings.table.swept, findings.table.baseline])
    both[:, both.mask.any(0)] = np.ma.masked
    means = findings.table.mean(both.filled(np.nan))
    return CurvesCard(
        name="scores",
        title="Both models' scores",
        help="At each value, both models are scored on the same images. Values differ in how many "
        "images they needed, so compare the two curves, and not one value with the next.",
        curves=[each[:, None] for each in means],
        names=["this model", "the baseline"],
        steps=_steps(findings),
        step=_shown_step(findings),
        label="score (%)",
        range=(min(0.8, np.floor(5 * np.nanmin(means, initial=1) - 0.1).clip(0) / 5), 1),
        dotted=True,
        span=1.15,
    )


def _grid_card(findings: CheckFindings) -> Card:
    axis, step = findings.limits.axis, findings.deciding_step
    losses = 100 * deciding_intervals(findings)[:, 0].reshape(*axis.shape[:2], -1)
    # The worst of a further factor is open until all of its values are tried, or one breaks.
    breaks = findings.breaks.reshape(losses.shape).any(2)
    losses = np.where(breaks, np.fmax.reduce(losses, 2), losses.max(2)).T
    rest = " and ".join(each.name for each in axis.factors[2:])
    cell = None if step is None else np.unravel_index(step, axis.shape)
    return MatrixCard(
        name="loss",
        title=f"Points lost {f'at the worst {rest}' if rest else f'against {_against(findings)}'}",
        help="Each cell applies both transforms. The outlined one decides the label, and a blank "
        "one was not needed. A cell that was tried on few images is uncertain by many points.",
        values=losses,
        rows=_steps(findings, 1),
        columns=_steps(findings, 0),
        quantity="points lost",
        scale=loss_scale(losses),
        layout="profile",
        cell=None if cell is None else (int(cell[1]), int(cell[0])),
        cell_name="points at {column}, {row}",
        digits=1,
        span=1.6,
    )


def _examples_card(findings: CheckFindings) -> Card:
    examples = findings.examples
    change = "lose the most" if findings.table.baseline is None else "got worse"
    has_drawings = any(picture.legend for each in examples for picture in each.pictures)
    return PicturesCard(
        name="worst",
        title=f"The images that {change}",
        help=f"Each column is one image that loses against {_against(findings)}, at the mildest "
        "tested value at which it loses that much."
        + " It has the answers of both models there."
        * findings.limits.against_baseline,
        **example_fields(examples, [findings.limits.axis.value_labels[e.step] for e in examples]),
        span=100 if has_drawings else 1.75,
    )
