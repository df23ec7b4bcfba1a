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
    """What the user changes goes to `choose(filters)`."""

    def __init__(self, listing: SurveyTable, choose: Callable[[dict[str, Any]], None]) -> None:
        self._listing, self._choose, self._filters = listing, choose, dict[str, Any]()
        self._inputs = inputs = Inputs(self._changed)
        self._menus = [
            column
            for column in listing.columns
            if column not in (*listing.numeric, _COLUMN, _RANGE)
            and 1 < len(listing.kinds(column)) <= _MOST_KINDS
        ]
        widgets = {column: (ipw.Dropdown(), column) for column in self._menus}
        self._limited = next(iter(listing.numeric), None)
        if self._limited:
            widgets[_COLUMN] = ipw.Dropdown(options=listing.numeric), "limit"
            widgets[_RANGE] = ipw.SelectionRangeSlider(options=[0]).add_class("iw-range"), "range"
        for key, (widget, title) in widgets.items():
            inputs.widgets[key] = inputs.wired(key, widget, title)
        self._clear = ipw.Button(description="Clear", tooltip="Remove all filters", icon="times")
        self._clear.on_click(lambda _: choose({}))
        self.box = inputs.row(*widgets)
        self.box.children += (styled(ipw.Box([self._clear]), "iw-toolbar", "iw-inline"),)

    def show(self, filters: dict[str, Any]) -> None:
        """Agree with `filters`."""
        fresh = [c for c in filters if c in self._listing.numeric and c not in self._filters]
        self._filters, self._clear.disabled = filters, not filters
        for column in self._menus:
            kinds = [(kind or "(none)", kind) for kind in self._listing.kinds(column)]
            self._inputs.show(column, filters.get(column), [("all", None), *kinds])
        self._limited = fresh[0] if fresh else self._limited
        if self._limited:
            column = self._limited
            stops = self._stops(column)
            ends = filters.get(column, (stops[0], stops[-1]))
            options = [(number_text(stop), stop) for stop in sorted({*stops, *ends})]
            self._inputs.show(_COLUMN, column)
            self._inputs.show(_RANGE, ends, options)

    def _stops(self, column: str) -> list[float]:
        cells = self._listing.columns[column]
        values = np.unique(cells[np.isfinite(cells)])
        return np.unique(values[np.linspace(0, len(values) - 1, _MOST_STOPS).astype(int)]).tolist()

    def _changed(self, key: str, value: Any) -> None:
        if key == _COLUMN:
            self._limited = value
            return self.show(self._filters)
        if key == _RANGE and self._limited:
            key, stops = self._limited, self._stops(self._limited)
            value = None if value == (stops[0], stops[-1]) else value
        merged = self._filters | {key: value}
        self._choose({column: wanted for column, wanted in merged.items() if wanted is not None})
