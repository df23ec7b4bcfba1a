"""The gallery's filters: a menu for each column of a few texts, and a range for any of numbers."""

from collections.abc import Callable
from typing import Any

import ipywidgets as ipw
import numpy as np

from invwidgets.widgets.inputs import Inputs, styled
from invwidgets.workshop.gallery.table import SurveyTable

_MOST_KINDS, _MOST_STOPS = 40, 41
# No column can have these names, since a survey has its own.
_COLUMN, _RANGE = "name", "error"


class Filters:
    """The filters for a survey's `table`. A user's change goes to `choose(filters)`.

    `box` holds the controls, and `in_force` a button for each filter that is set, which removes it.
    """

    def __init__(self, table: SurveyTable, choose: Callable[[dict[str, Any]], None]) -> None:
        self._table, self._choose, self._filters = table, choose, dict[str, Any]()
        self._inputs = inputs = Inputs(self._changed)
        self._menus = [
            column
            for column in table.columns
            if column not in (*table.numeric, _COLUMN, _RANGE)
            and 1 < len(table.kinds(column)) <= _MOST_KINDS
        ]
        widgets = {column: (ipw.Dropdown(), table.titles[column]) for column in self._menus}
        self._range_column = next(iter(table.numeric), None)
        if self._range_column:
            widgets[_COLUMN] = ipw.Dropdown(options=table.options(table.numeric)), "limit by"
            widgets[_RANGE] = ipw.SelectionRangeSlider(options=[0]).add_class("iw-range"), "range"
        for key, (widget, title) in widgets.items():
            inputs.widgets[key] = inputs.wired(key, widget, title)
        self._clear = ipw.Button(description="Clear", tooltip="Remove all filters")
        self._clear.on_click(lambda _: choose({}))
        self.box = inputs.row(*widgets)
        self._removers = styled(ipw.Box(), "iw-toolbar", "iw-filters")
        self.in_force = styled(
            ipw.Box([ipw.Label("Showing only"), self._removers, self._clear]), "iw-toolbar"
        )

    def show(self, filters: dict[str, Any]) -> None:
        """Set the menus and the range to `filters`, without calling `choose`."""
        added = [c for c in filters if c in self._table.numeric and c not in self._filters]
        if filters != self._filters:
            self._show_removers(filters)
        self._filters, self.in_force.layout.display = filters, None if filters else "none"
        for column in self._menus:
            kinds = [(kind or "(none)", kind) for kind in self._table.kinds(column)]
            self._inputs.show(column, filters.get(column), [("all", None), *kinds])
        self._range_column = added[0] if added else self._range_column
        if self._range_column:
            column = self._range_column
            stops = self._stops(column)
            ends = filters.get(column, (stops[0], stops[-1]))
            options = [(self._table.text(column, stop), stop) for stop in sorted({*stops, *ends})]
            self._inputs.show(_COLUMN, column)
            self._inputs.show(_RANGE, ends, options)

    def _show_removers(self, filters: dict[str, Any]) -> None:
        old, self._removers.children = (
            self._removers.children,
            [self._remover(column, wanted) for column, wanted in filters.items()],
        )
        for button in old:
            for part in (button.layout, button.style, button):
                part.close()

    def _remover(self, column: str, wanted: Any) -> ipw.Button:
        """A button that says what one filter lets through, and removes it."""
        ends = dict.fromkeys(wanted if column in self._table.numeric else [wanted or "(none)"])
        values = " to ".join(self._table.text(column, end) for end in ends)
        text = f"{self._table.titles[column]}: {values}"
        button = ipw.Button(description=text, tooltip=f"Remove the filter {text}", icon="times")
        button.on_click(lambda _: self._set(column, None))
        return button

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
        self._set(key, value)

    def _set(self, column: str, wanted: Any) -> None:
        """Change the filter of one column; None removes it."""
        merged = self._filters | {column: wanted}
        self._choose({name: each for name, each in merged.items() if each is not None})
