"""The explorer's views as one matplotlib figure, for a paper or a notebook without its kernel."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from invwidgets.analysis.diagnosis import tried_tables
from invwidgets.views import text
from invwidgets.views.analysis import analysis_cards
from invwidgets.views.mpl import PADDING, draw_card, literal, new_figure
from invwidgets.views.scene import ModelView, ViewOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from invwidgets.views.inline import InlineFigure

_FIRST_ROW = ("matrix", "layers", "cka")
# All in inches.
_WIDTH, _MARGIN = 14, 0.25
_INCHES_OF_A_ROW = 12.4  # the heights of its charts together
_TITLE_POINTS, _TEXT_POINTS, _LINE_SPACING = 13, 11.5, 1.45
_DEFAULT_OPTIONS = ViewOptions()


def findings_figure(
    models: list[ModelView],
    options: ViewOptions = _DEFAULT_OPTIONS,
    *,
    brief: bool = False,
    titled: bool = True,
) -> InlineFigure:
    """The answer above the charts. With `brief`, each model has only its matrix, layers and CKA.

    Otherwise the last model gets its cause and cure too, more charts, and its task's pictures.
    """
    cards = analysis_cards(models, options, _FIRST_ROW)
    rows = [cards[index :: len(models)] for index in range(len(models))]
    findings, explanation = models[-1].findings, ""
    if not brief:
        names = [
            "split" if tried_tables(findings) else "loss",
            "behavior",
            "associativity",
            "transfer",
        ]
        rows.append(analysis_cards(models[-1:], options, names))
        explanation = _wrapped(text.cause_and_cure(findings), _TEXT_POINTS, 0.97)
        if findings.answers and any(findings.answers.worst.values()):
            rows.append(analysis_cards(models[-1:], options, ["images", "classes"]))
    leads = (
        leads_of(models, options)
        if brief
        else [text.lead(m.findings, options.max_drop) for m in models]
    )
    title = _wrapped(leads, _TITLE_POINTS, 0.88) if titled else ""
    for_title = _height(title, _TITLE_POINTS)
    above = for_title + _height(explanation, _TEXT_POINTS)
    heights = [_INCHES_OF_A_ROW / max(3, len(row)) for row in rows]
    height = above + sum(heights)
    figure = new_figure((_WIDTH, height))
    charts = (0, 0, 1, sum(heights) / height)
    figure.set_layout_engine("constrained", rect=charts, **PADDING)
    parts = figure.subfigures(len(rows), squeeze=False, height_ratios=heights).flat
    for row, part in zip(rows, parts, strict=True):
        widths = [2 if card.name == "images" else 1 for card in row]
        panels = part.subplots(1, len(row), squeeze=False, width_ratios=widths)[0]
        for card, axes in zip(row, panels, strict=True):
            draw_card(card, axes)
            if card.name in ("images", "classes"):
                axes.title.set_text(
                    literal(f"{card.title}: {card.subtitle[0].lower()}{card.subtitle[1:]}")
                )
            elif card.name != "layers":
                axes.set_box_aspect(1)
            if card.name == "layers" and options.class_name is not None:
                axes.title.set_text(literal(f"{card.title} of {options.class_name}: {card.model}"))
            elif len(models) > 1:
                axes.title.set_text(literal(f"{card.title}: {card.model}"))
            elif card.name in ("behavior", "loss"):  # A figure has no help to explain the bands.
                axes.title.set_text(f"{card.title} (95 % intervals)")
    if titled:
        _write_title(figure, title)
    if explanation:
        place = _MARGIN / _WIDTH, 1 - for_title / height
        figure.text(
            *place, literal(explanation), va="top", size=_TEXT_POINTS, linespacing=_LINE_SPACING
        )
    return figure


def leads_of(models: list[ModelView], options: ViewOptions) -> list[str]:
    """Each model's answer, with the layer and the class that the explorer shows of it."""
    leads = []
    for findings in (model.findings for model in models):
        layer = findings.settings.get("layer")
        chosen = [f"the layer {layer}"] * bool(layer)
        chosen += [f"the class {options.class_name}"] * (options.class_name is not None)
        shown = f" The pictures are of {' and '.join(chosen)}." if chosen else ""
        leads.append(text.lead(findings, options.max_drop, options.confidence) + shown)
    return leads


def _write_title(figure: Figure, title: str) -> None:
    top = 1 - _MARGIN / 2 / figure.get_figheight()
    style = {"size": _TITLE_POINTS, "weight": "bold", "linespacing": _LINE_SPACING}
    figure.suptitle(literal(title), x=_MARGIN / _WIDTH, y=top, ha="left", in_layout=False, **style)


def _wrapped(sentences: list[str], points: float, share: float) -> str:
    """`sentences` in lines that fit a `share` of the figure's width."""
    letters = round(share * _WIDTH * 72 / (0.58 * points))
    return "\n".join(textwrap.fill(each, letters) for each in sentences)


def _height(words: str, points: float) -> float:
    return (words.count("\n") + 1) * points * _LINE_SPACING / 72 + _MARGIN if words else 0
