"""The gallery: every model of a survey as a small matrix."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import ipywidgets as ipw
import numpy as np
import traitlets

from invwidgets.surveys.survey import Survey, load_survey
from invwidgets.validation import Array, known_keywords, one_of
from invwidgets.views.packing import to_json
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.traits import Trait, flag, name_in, optional, text
from invwidgets.workshop.gallery.filters import Filters
from invwidgets.workshop.gallery.model_grid import (
    ModelGrid,
    ModelListing,
    ScatterAxis,
    matrix_tiles,
    mosaic,
    sprite,
)
from invwidgets.workshop.gallery.table import SurveyTable
from invwidgets.workshop.zoo.cards import MATRIX_STYLES, all_cards

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STILL_TILES, _STILL_COLUMNS = 600, 40


def _as_filters(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise TypeError(f'{name} must be a dict like {{"verdict": "variant"}}, not {value!r}.')
    return dict(value or {})


class Gallery(CardWidget):
    """Make one with `gallery`, whose keywords are its traits."""

    filters = Trait(_as_filters, help="For each column, a text or (low, high).")
    sort = Trait(text, help="The column that orders the tiles.")
    descending = Trait(flag, False, help="Whether the largest come first.")
    matrix = Trait(
        name_in(MATRIX_STYLES), help="What the tiles show: response, cosine, cka or transfer."
    )
    x = Trait(text, help="The column along the scatter plot's horizontal axis.")
    y = Trait(text, help="The column along the scatter plot's vertical axis.")
    selected = Trait(optional(text), help="The name of the model whose evidence is shown.")

    def __init__(self, survey: Survey, start: dict[str, Any]) -> None:
        self._records, self._names = list(survey._records.values()), survey.names
        if any(record.is_audit for record in self._records):
            raise ValueError("The gallery shows analyses, and these are audits. Use survey.plot().")
        self._table = table = SurveyTable(survey._rows(shown=True))
        super().__init__(None)
        defaults = {"x": "accuracy", "y": "worst_accuracy", "sort": "accuracy"}
        try:
            for trait, value in start.items():
                if value is None and trait in defaults:
                    value = defaults[trait] if defaults[trait] in table.columns else "name"
                setattr(self, trait, value)
            order = table.order(self.filters, self.sort, self.descending)
            self.selected = self.selected or self._names[order[0] if len(order) else 0]
        except Exception:
            self.close()
            raise
        matrices = [(style.quantity, name) for name, style in MATRIX_STYLES.items()]
        self._inputs.add("matrix", ipw.Dropdown(options=matrices))
        self._inputs.add("sort", ipw.Dropdown(options=table.options(table.columns)))
        self._inputs.add("descending", ipw.Dropdown(options=[("rising", False), ("falling", True)]))
        for trait in ("x", "y"):
            self._inputs.add(trait, ipw.Dropdown(options=table.options(table.columns)))
        self._filters = Filters(table, partial(self._choose, "filters"))
        self._lay_out(
            self._filters.box, self._inputs.row(*self._inputs.widgets), self._filters.in_force
        )
        verdicts = table.texts("verdict")
        self._models = ModelGrid(
            self._names, verdicts, lambda i: self._choose("selected", self._names[i])
        )
        self.children = [self.children[0], self._models, self._grid]
        self.observe(lambda change: self._draw(change.name), list(start))
        self._draw("matrix")

    @property
    def shown(self) -> list[str]:
        """The names of the models that pass the filters, in the tiles' order."""
        return [self._names[row] for row in self._order()]

    def __repr__(self) -> str:
        return f"<invwidgets gallery: {len(self.shown)} of {len(self._names)} models>"

    @traitlets.validate("filters")
    def _valid_filters(self, proposal: Any) -> dict[str, Any]:
        return self._table.checked(proposal.value)

    @traitlets.validate("sort", "x", "y")
    def _valid_column(self, proposal: Any) -> str:
        return one_of("column", proposal.value, self._table.columns)

    @traitlets.validate("selected")
    def _valid_selected(self, proposal: Any) -> str | None:
        return None if proposal.value is None else one_of("model", proposal.value, self._names)

    def _order(self) -> Array:
        return self._table.order(self.filters, self.sort, self.descending)

    def _draw(self, changed: str) -> None:
        if changed == "filters" and self.selected not in (None, *(shown := self.shown)):
            self.selected = next(iter(shown), None)
        for trait in self._inputs.widgets:
            self._inputs.show(trait, getattr(self, trait))
        self._filters.show(self.filters)
        number = -1 if self.selected is None else self._names.index(self.selected)
        with self._models.hold_sync():
            self._models.selected = number
            if changed == "matrix":
                _, quantity, scale, _ = MATRIX_STYLES[self.matrix]
                self._tiles = matrix_tiles(self._records, self.matrix)
                self._models.sprite = to_json(sprite(self._tiles, scale, quantity))
            if changed != "selected":
                self._models.listing = to_json(self._model_listing())
                self._fallback.follow(partial(self._figure, self._order()), repr(self))
        cards = []
        if number >= 0:
            cards = all_cards(self._records[number], self.matrix, self._table.facts(number))
        self._grid.show(cards, "done")

    def _model_listing(self) -> ModelListing:
        table, order = self._table, self._order()

        def axis(column: str, side: int) -> ScatterAxis:
            positions, ticks = table.axis(column, order, side)
            label, texts = table.titles[column], table.texts(column)
            return ScatterAxis(label=label, positions=positions, ticks=ticks, texts=texts)

        return ModelListing(
            order=order.tolist(),
            sort=table.titles[self.sort],
            captions=[""] * len(self._names) if self.sort == "name" else table.texts(self.sort),
            axes=(axis(self.x, 0), axis(self.y, 1)),
        )

    def _figure(self, order: Array) -> Figure:
        from invwidgets.views.mpl import literal, new_figure  # The gallery opens without it.

        _, quantity, scale, _ = MATRIX_STYLES[self.matrix]
        figure = new_figure((12, 5))
        axes, shown = figure.subplots(), self._tiles[order[:_STILL_TILES]]
        if len(shown):
            columns = min(_STILL_COLUMNS, int(np.ceil(np.sqrt(2.6 * len(shown)))))
            picture = mosaic(shown, columns, gap=3)
            image = axes.imshow(picture, scale.colors, vmin=scale.low, vmax=scale.high)
            figure.colorbar(image, label=quantity, shrink=0.6)
        sort = self._table.titles[self.sort]
        axes.set_title(literal(f"{len(shown)} of {len(self._names)} models, by {sort}"))
        axes.set_axis_off()
        return figure


@known_keywords
def gallery(
    survey: Survey | str | os.PathLike[str] | None = None,
    *,
    filters: dict[str, Any] | None = None,
    sort: str | None = None,
    descending: bool = True,
    matrix: str = "response",
    x: str | None = None,
    y: str | None = None,
    selected: str | None = None,
) -> Gallery:
    """Browse many models as small matrices. A click on one opens its evidence.

    >>> len(iw.gallery(filters={"transform": "rotation"}).shown)
    200

    Args:
        survey: A `Survey`, or its folder or file. None is the repository's 600 CNNs.
        filters: For columns of the survey's table, a text or (low, high).
        sort: The column that orders the tiles; by default accuracy.
        matrix: What the tiles show: "response", "cosine", "cka" or "transfer".
        x, y: The scatter plot's columns; by default accuracy, untransformed and at worst.
        selected: The name of the model to open; by default the first.
    """
    if not isinstance(survey, Survey | str | os.PathLike | None):
        raise TypeError(f"survey must be a Survey or its path, not a {type(survey).__name__}.")
    start = {"filters": filters, "sort": sort, "descending": descending, "matrix": matrix}
    loaded = survey if isinstance(survey, Survey) else load_survey(survey)
    return Gallery(loaded, start | {"x": x, "y": y, "selected": selected})
