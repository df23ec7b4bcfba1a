"""The anywidget for views other than the explorer's own. See frontend/src/sheet/."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import anywidget
import numpy as np
import traitlets

from invwidgets.views.assets import bundle, palettes
from invwidgets.views.cards import Card, Steps
from invwidgets.views.heatmap import Heatmap
from invwidgets.views.packing import data_url, pack
from invwidgets.views.scales import Scale


class Sheet(anywidget.AnyWidget):
    """Cards side by side. A click on one calls `on_pick(its name, row, column)`."""

    _esm = bundle("sheet.js")
    _css = bundle("views.css")

    palettes = traitlets.Dict().tag(sync=True)
    cards = traitlets.List(traitlets.Dict()).tag(sync=True)
    status = traitlets.Dict().tag(sync=True)

    def __init__(self, on_pick: Callable[[str, int, int], None] | None = None) -> None:
        status = {"state": "working", "stale": False, "message": ""}
        super().__init__(palettes=palettes(), status=status)
        if on_pick:
            self.on_msg(
                lambda _, content, __: on_pick(content["card"], content["row"], content["column"])
            )

    def show(
        self, cards: Sequence[Card | dict[str, Any]] | None, state: str, message: str = ""
    ) -> None:
        """With `cards` None, the old ones stay, faded."""
        with self.hold_sync():
            self.cards = self.cards if cards is None else list(map(_as_json, cards))
            self.status = {"state": state, "stale": cards is None, "message": message}

    def __repr__(self) -> str:
        return f"<invwidgets views: {', '.join(card['title'] for card in self.cards)}>"


def _as_json(card: Card | dict[str, Any]) -> dict[str, Any]:
    if isinstance(card, dict):
        return card

    def encoded(name: str, value: Any) -> Any:
        if name == "pictures":
            return [[data_url(picture) for picture in row] for row in value]
        if name == "curves":
            return list(map(pack, value))
        if isinstance(value, Scale | Steps):
            return asdict(value)
        return pack(value) if isinstance(value, np.ndarray) else value

    return {"kind": card.kind} | {name: encoded(name, v) for name, v in vars(card).items()}


def heatmap_card(
    name: str,
    heatmap: Heatmap,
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
