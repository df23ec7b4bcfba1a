"""The card on which the rating study shows how well its raters agree."""

from typing import Any

from invwidgets.views.cards import Card, TableCard, TextCard
from invwidgets.workshop.ratings.rating_set import CONDITIONS
from invwidgets.workshop.ratings.ratings import Agreement, agreements, namesake_notes
from invwidgets.workshop.ratings.study import Study

CONDITION_TITLES = {"examples": "random examples", "evidence": "matrix, layers, associativity"}

_HELP = (
    "κ is 1 for perfect agreement, and 0 for what luck alone gives. Brackets hold 95 % intervals. "
    "The right answer is computed: it says whether the model loses more than 5 % of its accuracy, "
    "on 7,000 other images."
)
_PAPER = (
    "In the paper, two professionals agreed with each other at κ = 0.195 from random examples, and "
    "at 0.708 from its pictures, on other models."
)
_BLIND = "How many answers were right stays hidden until you have finished both rounds."
_UNFINISHED = (
    "The one file that you merged is not finished, so its right answers stay hidden.",
    "If it is your own, choose it under Resume, or you would count twice. If not, merge more.",
)


def agreement_card(study: Study) -> Card:
    """How well the raters agree, and once this one has finished, how often they were right."""
    is_blind = study.is_under_way(CONDITIONS)
    common: dict[str, Any] = {"name": "agreement", "title": "Results", "help": _HELP, "span": 2.5}
    if study.holds_only_an_unfinished_file():
        return TextCard(lines=_UNFINISHED, **common)
    has_others = len(study.ratings) > len(study.own_answers)
    if not has_others and (is_blind or not study.own_answers):
        alone = "Merge another rater's file to see how well you agree."
        return TextCard(lines=[_BLIND, alone], **common)
    header = ["judged from", "whose answers", "agreement between raters (κ)"]
    if not is_blind:
        header += ["right answers", "agreement with the right answers (κ)"]
    found = [] if is_blind else [("yours", each) for each in agreements(study.own_answers)]
    if has_others:
        found += [(_raters(each), each) for each in agreements(study.ratings)]
    rows = [_row(whose, each)[: len(header)] for whose, each in found]
    notes = [*namesake_notes(study.ratings), _BLIND if is_blind else _PAPER]
    return TableCard(header=header, rows=rows, notes=notes, **common)


def _raters(agreement: Agreement) -> str:
    return "1 rater" if agreement.raters == 1 else f"{agreement.raters} raters"


def _row(whose: str, agreement: Agreement) -> list[str]:
    between = f"{agreement.statistic} {agreement.between}"
    return [
        CONDITION_TITLES[agreement.condition],
        whose,
        between if agreement.models else "takes two raters",
        f"{round(agreement.right * agreement.answers)} of {agreement.answers}",
        str(agreement.with_labels),
    ]
