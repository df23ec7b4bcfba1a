"""One of our widgets as a single anywidget, for marimo, which draws no other ipywidgets.

It lists the boxes, controls and card grids inside the widget, and passes each click on to them.
frontend/src/mirror/ is its other side. Uploads, downloads and text fields are left out.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Literal, TypeAlias, TypedDict

import anywidget
import ipywidgets as ipw
import traitlets

from invwidgets.views.assets import bundle
from invwidgets.views.packing import to_json
from invwidgets.widgets.card_grid import CardGrid, CardGridTraits, ChoiceMessage, PickMessage

PartKind: TypeAlias = Literal["column", "row", "slider", "menu", "button", "label", "grid"]
_POLL_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class Part:
    """One box, control or grid. Each comes after the box that holds it."""

    id: str
    parent: str
    kind: PartKind
    classes: Sequence[str]
    title: str
    captions: Sequence[str]  # of a slider's or a menu's options
    indices: Sequence[int]  # the chosen option, or both ends of a range; for a toggle, 0 or 1
    disabled: bool
    hidden: bool


class MirrorTraits(TypedDict):
    """What the browser is sent."""

    parts: list[Part]
    grids: dict[str, CardGridTraits]


class MirrorMessage(TypedDict):
    """A change to a control, a click on a button, or a grid's own message."""

    id: str
    indices: list[int]
    of_grid: PickMessage | ChoiceMessage | None


class Mirror(anywidget.AnyWidget):
    """Follows `root` and all that it holds, also what is added later."""

    _esm = bundle("mirror.js")
    _css = bundle("mirror.css")

    parts = traitlets.List(traitlets.Dict()).tag(sync=True)
    grids = traitlets.Dict().tag(sync=True)

    def __init__(self, root: ipw.Box) -> None:
        super().__init__()
        self._root, self._followed = root, dict[str, Any]()
        self._messages = SimpleQueue[MirrorMessage]()
        self._dispatch = ipw.CallbackDispatcher()  # It reports an error, and goes on.
        self._dispatch.register_callback(self._pass_on)
        self.on_msg(lambda _, message, __: self._messages.put(message))
        self._follow()
        # A click can make a widget, such as the depth profile's grid. marimo allows that only in a
        # cell, or in a thread of its own that a cell has started.
        self._thread = sys.modules["marimo"].Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _follow(self, _: object = None) -> None:
        parts = list(self._parts_of(self._root, ""))
        grids = (self._followed[part.id] for part in parts if part.kind == "grid")
        with self.hold_sync():
            self.parts = to_json(parts)
            self.grids = {
                str(id(grid)): {
                    name: getattr(grid, name) for name in CardGridTraits.__annotations__
                }
                for grid in grids
            }

    def _parts_of(self, widget: Any, parent: str) -> Iterator[Part]:
        kind, key = _kind_of(widget), str(id(widget))
        if kind is None or widget.comm is None:
            return
        if key not in self._followed:
            self._followed[key] = widget
            widget.observe(self._follow)
            widget.layout.observe(self._follow, "display")
        captions, indices = _options_of(widget)
        yield Part(
            id=key,
            parent=parent,
            kind=kind,
            classes=widget._dom_classes,
            title=widget.value if kind == "label" else getattr(widget, "description", ""),
            captions=captions,
            indices=indices,
            disabled=getattr(widget, "disabled", False),
            hidden=widget.layout.display == "none",
        )
        for child in getattr(widget, "children", ()):
            yield from self._parts_of(child, key)

    def _serve(self) -> None:
        """Pass the messages on, until the widget is closed or its cell runs again."""
        while not self._thread.should_exit and self.comm is not None:
            with suppress(Empty):
                self._dispatch(self._messages.get(timeout=_POLL_SECONDS))

    def _pass_on(self, message: MirrorMessage) -> None:
        widget, indices = self._followed[message["id"]], message["indices"]
        if isinstance(widget, CardGrid):
            widget._handle_custom_msg(message["of_grid"], [])
        elif isinstance(widget, ipw.Button):
            widget.click()
        elif isinstance(widget, ipw.ToggleButton):
            widget.value = not widget.value
        elif isinstance(widget, ipw.IntSlider):
            widget.value = widget.min + indices[0]
        else:
            widget.index = tuple(sorted(indices)) if len(indices) == 2 else indices[0]


def _kind_of(widget: ipw.Widget) -> PartKind | None:
    kinds: dict[PartKind, Any] = {
        "grid": CardGrid,
        "column": ipw.VBox,
        "row": ipw.Box,
        "slider": ipw.SelectionSlider | ipw.SelectionRangeSlider | ipw.IntSlider,
        "menu": ipw.Dropdown,
        "button": ipw.Button | ipw.ToggleButton,
        "label": ipw.Label,
    }
    return next((kind for kind, types in kinds.items() if isinstance(widget, types)), None)


def _options_of(widget: Any) -> tuple[list[str], list[int]]:
    """A control's captions, and the indices of what is chosen."""
    if isinstance(widget, ipw.IntSlider):
        return list(map(str, range(widget.min, widget.max + 1))), [widget.value - widget.min]
    if isinstance(widget, ipw.ToggleButton):
        return [], [int(widget.value)]
    if not hasattr(widget, "index"):
        return [], []
    indices = widget.index if isinstance(widget.index, tuple) else [widget.index or 0]
    return list(widget._options_labels), list(indices)
