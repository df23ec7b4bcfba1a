"""The gallery's filters: a menu for each column of a few texts, and a range for any of numbers."""

from collections.abc import Callable
from typing import Any

import ipywidgets as ipw
import numpy as np

from invwidgets.surveys.table import SurveyTable, number_text
from invwidgets.widgets.inputs import Inputs, styled

_MOST_KINDS, _MOST_STOPS = 40, 41
# No column can have these names, since a survey has its own.
_COLUMN, _RANGE = "name", "error"


class Filters:
    """The row of filters for a survey's `table`. A user's change goes to `choose(filters)`."""

    def __init__(self, table: SurveyTable, choose: Callable[[dict[str, Any]], None]) -> None:
        self._table, self._choose, self._filters = table, choose, dict[str, Any]()
        self._inputs = inputs = Inputs(self._changed)
        self._menus = [
            column
            for column in table.columns
            if column not in (*table.numeric, _COLUMN, _RANGE)
            and 1 < len(table.kinds(column)) <= _MOST_KINDS
        ]
        widgets = {column: (ipw.Dropdown(), column) for column in self._menus}
        self._range_column = next(iter(table.numeric), None)
        if self._range_column:
            widgets[_COLUMN] = ipw.Dropdown(options=table.numeric), "limit"
            widgets[_RANGE] = ipw.SelectionRangeSlider(options=[0]).add_class("iw-range"), "range"
        for key, (widget, title) in widgets.items():
            inputs.widgets[key] = inputs.wired(key, widget, title)
        self._clear = ipw.Button(description="Clear", tooltip="Remove all filters", icon="times")
        self._clear.on_click(lambda _: choose({}))
        self.box = inputs.row(*widgets)
        self.box.children += (styled(ipw.Box([self._clear]), "iw-toolbar", "iw-inline"),)

    def show(self, filters: dict[str, Any]) -> None:
        """Set the menus and the range to `filters`, without calling `choose`."""
        added = [c for c in filters if c in self._table.numeric and c not in self._filters]
        self._filters, self._clear.disabled = filters, not filters
        for column in self._menus:
            kinds = [(kind or "(none)", kind) for kind in self._table.kinds(column)]
            self._inputs.show(column, filters.get(column), [("all", None), *kinds])
        self._range_column = added[0] if added else self._range_column
        if self._range_column:
            column = self._range_column
            stops = self._stops(column)
            ends = filters.get(column, (stops[0], stops[-1]))
            options = [(number_text(stop), stop) for stop in sorted({*stops, *ends})]
            self._inputs.show(_COLUMN, column)
            self._inputs.show(_RANGE, ends, options)

    def _stops(self, column: str) -> list[float]:
        cells = self._table.columns[column]
        values = np.unique(cells[np.isfinite(cells)])
        return np.unique(values[np.linspace(0, len(values) - 1, _MOST_STOPS).astype(int)]).tolist()

    def _changed(self, key: str, value: Any) -> None:
        if key == _COLUMN:
            self._range_column = value
            return self.show(self._filters)
        if key == _RANGE and self._range_column:
            key, stops = self._range_column, self._stops(self._range_column)
            value = None if value == (stops[0], stops[-1]) else value
        merged = self._filters | {key: value}
        self._choose({column: wanted for column, wanted in merged.items() if wanted is not None})
