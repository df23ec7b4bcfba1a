"""What the widgets beside the explorer share: controls over a sheet, and a still picture."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import ipywidgets as ipw

from invwidgets.widgets import host
from invwidgets.widgets.inputs import Inputs, styled
from invwidgets.widgets.sheet import Sheet
from invwidgets.widgets.shell import Shell
from invwidgets.widgets.worker import Worker

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LULL_SECONDS = 1.5


class Bench(Shell):
    """A subclass adds its inputs, and then calls `_lay_out`."""

    def __init__(self, background: bool | None) -> None:
        super().__init__()
        self._background = host.shows_background_work() if background is None else background
        self._inputs, self._sheet = Inputs(self._choose), Sheet(self._picked)
        self._painter = Worker(at_exit=lambda: None)
        self._picture: tuple[Callable[[], Figure], str] | None = None

    def close(self) -> None:
        """Remove the widget."""
        if painter := getattr(self, "_painter", None):
            painter.close()
        super().close()

    def _lay_out(self, *rows: ipw.Widget) -> None:
        self.children = [styled(ipw.VBox(rows), "iw-controls"), self._sheet]

    def _choose(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def _picked(self, card: str, row: int, column: int) -> None:
        """A click on a card."""

    def _keep_picture(self, draw: Callable[[], Figure], text: str) -> None:
        """Have the still picture follow, once the controls rest."""
        self._picture = draw, text
        self._displayed()

    def _displayed(self) -> None:
        if self._picture and self._still.displayed:
            draw, text = self._picture
            if self._background:
                # The widget is on show by now. On the painter's thread, this import could collide
                # with the user's own.
                import_module("invwidgets.plots.inline")
                self._painter.submit(lambda: self._still.show(draw(), text), _LULL_SECONDS)
            else:
                self._still.show(draw(), text)
