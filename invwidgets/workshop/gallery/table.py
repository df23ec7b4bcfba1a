"""A survey's table, for filtering, sorting and plotting without pandas."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from invwidgets.surveys.records import natural_order
from invwidgets.surveys.survey import columns_of
from invwidgets.validation import Array, one_of, pair, real
from invwidgets.views.scales import round_ticks

_MOST_TICKS = 12

# What the columns are called on a screen: a survey's own, and the zoo's metadata.
_OWN = {
    "name": "name",
    "transform": "transform",
    "verdict": "verdict",
    "verdict_method": "verdict's method",
    "probability": "chance that it is variant",
    "accuracy": "accuracy, untransformed",
    "worst_accuracy": "accuracy at worst",
    "flip_rate": "changed answers at worst",
    "response": "mean response divergence",
    "cosine": "mean cosine divergence",
    "cka": "mean CKA",
    "transfer_loss": "share lost in transfer",
    "associativity": "associativity",
}
_ZOO = {
    "split": "set of models",
    "family": "network design",
    "width": "network width",
    "features": "number of features",
    "learning_rate": "learning rate",
    "batch_size": "batch size",
    "epochs": "training epochs",
    "images": "training images",
    "low": "trained from",
    "high": "trained up to",
    "fault": "fault in training",
    "label_noise": "labels drawn at random",
    "computed_label": "computed label",
    "computed_loss": "share of accuracy lost",
}
_OWN_SHARES = ("probability", "accuracy", "worst_accuracy", "flip_rate", "transfer_loss")
_ZOO_SHARES = ("label_noise", "computed_loss")


class SurveyTable:
    """A survey's rows as columns: each of numbers, with NaN for what is missing, or of text."""

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self.columns: dict[str, Array] = {}
        for column in columns_of(rows):
            cells = [row.get(column) for row in rows]
            if all(type(cell) in (int, float, type(None)) for cell in cells):
                self.columns[column] = np.array(cells, float)
            else:
                self.columns[column] = np.array(["" if c is None else str(c) for c in cells])
        self.numeric = [name for name, cells in self.columns.items() if cells.dtype == float]
        self.titles = column_titles(self.columns)
        # These hold shares from 0 to 1, and so are shown in percent.
        self._shares = _OWN_SHARES + _ZOO_SHARES if _is_zoo(self.columns) else _OWN_SHARES

    def options(self, columns: Iterable[str]) -> list[tuple[str, str]]:
        """The title and the name of each of `columns`, for a menu."""
        return [(self.titles[column], column) for column in columns]

    def kinds(self, column: str) -> list[str]:
        """The distinct texts of a column, sorted."""
        return _ranked(self.columns[column])[0]

    def checked(self, filters: Mapping[str, Any]) -> dict[str, Any]:
        """Check `filters`: a text for each column of text, (low, high) for each of numbers."""
        checked: dict[str, Any] = {}
        for column, wanted in filters.items():
            if one_of("column", column, self.columns) not in self.numeric:
                checked[column] = one_of(column, str(wanted), self.kinds(column))
                continue
            ends = pair(column, (wanted, wanted) if isinstance(wanted, int | float) else wanted)
            checked[column] = tuple(sorted(real(f"An end of {column}", end) for end in ends))
        return checked

    def order(self, filters: dict[str, Any], sort: str, descending: bool) -> Array:
        """The rows that pass the `checked` filters, sorted, with missing numbers last."""
        kept = np.ones(len(self.columns["name"]), bool)
        for column, wanted in filters.items():
            cells = self.columns[column]
            numeric = column in self.numeric
            kept &= (cells >= wanted[0]) & (cells <= wanted[1]) if numeric else cells == wanted
        cells = self.columns[sort]
        keys = cells if sort in self.numeric else _ranked(cells)[1]
        order = np.argsort(-keys if descending else keys, kind="stable")
        return order[kept[order]]

    def text(self, column: str, cell: Any) -> str:
        """One value of a column as it is shown; empty if it is missing."""
        if column not in self.numeric:
            return str(cell)
        if column in self._shares and cell == cell:
            return f"{number_text(round(100 * cell, 1))} %"
        return number_text(cell)

    def facts(self, row: int) -> list[list[str]]:
        """The title and the text of each known value in a row, but for its name and its error."""
        shown = [column for column in self.columns if column not in ("name", "error")]
        pairs = [[self.titles[c], self.text(c, self.columns[c][row].item())] for c in shown]
        return [pair for pair in pairs if pair[1]]

    def texts(self, column: str) -> list[str]:
        """The cells of a column as they are shown."""
        return [self.text(column, cell) for cell in self.columns[column].tolist()]

    def axis(self, column: str, rows: Array, side: int) -> tuple[Array, list[tuple[float, str]]]:
        """Where `rows` lie along an axis, from 0 to 1, and its ticks. Equal texts spread out."""
        cells = self.columns[column][rows]
        if column not in self.numeric:
            kinds, codes = _ranked(cells)
            spread = np.random.default_rng(side).uniform(0.2, 0.8, len(self.columns[column]))
            ticks = [((code + 0.5) / len(kinds), str(kind)) for code, kind in enumerate(kinds)]
            positions = (codes + spread[rows]) / max(1, len(kinds))
            return positions, ticks if len(kinds) <= _MOST_TICKS else []
        known = cells[np.isfinite(cells)]
        low, high = (known.min(), known.max()) if len(known) else (0, 1)
        margin = 0.04 * (high - low or abs(high) or 1)
        low, high = low - margin, high + margin
        marks = round_ticks(low, high)
        ticks = [(float((mark - low) / (high - low)), self.text(column, mark)) for mark in marks]
        return (cells - low) / (high - low), ticks


def _ranked(texts: Array) -> tuple[list[str], Array]:
    """The distinct `texts` in their natural order, and each one's position among them."""
    kinds = sorted(np.unique(texts).tolist(), key=natural_order)
    positions = {kind: position for position, kind in enumerate(kinds)}
    return kinds, np.array([positions[text] for text in texts.tolist()], int)


def number_text(value: float) -> str:
    """`value` in three digits, or in full if it is a thousand or more; empty for NaN."""
    if value != value:
        return ""
    whole = abs(value) >= 1000 and abs(value) < 1e12
    return (f"{value:.0f}" if whole else f"{round(value, 12):z.3g}").replace("-", "−")


def column_titles(columns: Collection[str]) -> dict[str, str]:
    """A title for each column. Users' own columns only lose their underscores."""
    known = _OWN | _ZOO if _is_zoo(columns) else _OWN
    titles = {column: known.get(column, column.replace("_", " ")) for column in columns}
    counts = Counter(titles.values())
    return {column: title if counts[title] == 1 else column for column, title in titles.items()}


def _is_zoo(columns: Collection[str]) -> bool:
    return all(column in columns for column in _ZOO)
