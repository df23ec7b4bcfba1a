"""The anywidget for views other than the explorer's own. See frontend/src/sheet/."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from invwidgets.reports.assets import bundle, palettes
from invwidgets.reports.packing import pack

if TYPE_CHECKING:
    from invwidgets.plots.heatmap import Heatmap


class Sheet(anywidget.AnyWidget):
    """A row of cards. Each is a dict that says what kind it is, and what it shows."""

    _esm = bundle("sheet.js")
    _css = bundle("views.css")

    palettes = traitlets.Dict().tag(sync=True)
    cards = traitlets.List(traitlets.Dict()).tag(sync=True)
    status = traitlets.Dict().tag(sync=True)

    def __init__(self, on_pick: Callable[[int, int], None] | None = None) -> None:
        status = {"state": "working", "stale": False, "message": ""}
        super().__init__(palettes=palettes(), status=status)
        if on_pick:
            self.on_msg(lambda _, content, __: on_pick(content["row"], content["column"]))

    def show(self, cards: list[dict[str, Any]] | None, state: str, message: str = "") -> None:
        """With `cards` None, the old ones stay, faded."""
        with self.hold_sync():
            self.cards = self.cards if cards is None else cards
            self.status = {"state": state, "stale": cards is None, "message": message}

    def __repr__(self) -> str:
        return f"<invwidgets views: {', '.join(card['title'] for card in self.cards)}>"


def heatmap_card(
    name: str,
    heatmap: "Heatmap",
    done: Sequence[bool],
    selected: tuple[int, int] | None,
    explanation: str,
    notes: Sequence[str],
) -> dict[str, Any]:
    """`done` says which columns are computed."""
    return {
        "kind": "heatmap",
        "name": name,
        "title": heatmap.title,
        "subtitle": heatmap.subtitle,
        "help": explanation,
        "notes": list(notes),
        "values": pack(heatmap.values),
        "rows": heatmap.rows,
        "columns": heatmap.columns,
        "ticks": heatmap.ticks and list(heatmap.ticks.items()),
        "labels": [heatmap.x_label, heatmap.y_label],
        "quantity": heatmap.quantity,
        "scale": asdict(heatmap.scale),
        "done": list(done),
        "selected": selected,
    }
