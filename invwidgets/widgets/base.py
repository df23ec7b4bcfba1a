"""The box that every widget of ours is: it shows a still picture too, and closes whole."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import ipywidgets as ipw
from IPython.display import DisplayHandle, display

from invwidgets.widgets import host
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.inputs import Inputs, styled
from invwidgets.widgets.worker import Worker


class BaseWidget(ipw.VBox):
    """A subclass fills `children`."""

    children: Sequence[ipw.Widget]

    def __init__(self) -> None:
        self._closed, self._still = False, StaticFallback()
        self._others: list[ipw.Widget] = []  # ours too, but shown elsewhere
        super().__init__()
        self.add_class("iw-explorer")

    def close(self) -> None:
        """Remove the widget."""
        self._closed = True
        parts = [*self.children, *self._others, self.layout] if self.comm else []
        super().close()
        while parts:
            part = parts.pop()
            inner = [getattr(part, name, None) for name in ("layout", "style")]
            parts += [*getattr(part, "children", ()), *filter(None, inner)]
            part.close()
        self.children, self._others = [], []

    def _ipython_display_(self) -> None:
        if self._closed:
            print("This widget is closed.")
            return
        display(self._repr_mimebundle_(), raw=True)
        if host.kernel():
            self._still.display()
            self._displayed()

    def _displayed(self) -> None:
        """The still picture has a place to go."""
        raise NotImplementedError


if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings
    from invwidgets.views.analysis import ViewOptions

# The live views hide the output that follows them, by a rule in frontend/src/styles/controls.css.
_WAITING = {"text/plain": "An invwidgets widget. Run this cell to see it."}


class StaticFallback:
    """One picture, in every place where the explorer is displayed."""

    def __init__(self) -> None:
        self._handle = DisplayHandle()
        self._bundle: dict[str, Any] = _WAITING
        self.displayed = False

    def display(self) -> None:
        """Add an output to the running cell."""
        self._handle.display(self._bundle, raw=True)
        self.displayed = True

    def draw(self, findings: Findings, view: ViewOptions) -> None:
        """Replace the picture in all those outputs."""
        from invwidgets.views.mpl import findings_figure
        from invwidgets.views.text import headline

        figure = findings_figure(findings, view.divergence, cell=view.cell, brief=True)
        self.show(figure, headline(findings))

    def show(self, figure: Any, text: str) -> None:
        """The same for any of our figures."""
        png = base64.b64encode(figure._repr_png_()).decode()
        self._bundle = {"text/plain": text, "image/png": png}
        self._handle.update(self._bundle, raw=True)


if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LULL_SECONDS = 1.5


class CardWidget(BaseWidget):
    """A subclass adds its inputs, and then calls `_lay_out`."""

    def __init__(self, background: bool | None) -> None:
        super().__init__()
        self._background = host.shows_background_work() if background is None else background
        self._inputs, self._grid = Inputs(self._choose), CardGrid(self._picked)
        self._painter = Worker(at_exit=lambda: None)
        self._picture: tuple[Callable[[], Figure], str] | None = None

    def close(self) -> None:
        """Remove the widget."""
        if painter := getattr(self, "_painter", None):
            painter.close()
        super().close()

    def _lay_out(self, *rows: ipw.Widget) -> None:
        self.children = [styled(ipw.VBox(rows), "iw-controls"), self._grid]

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
                import_module("invwidgets.views.inline")
                self._painter.submit(lambda: self._still.show(draw(), text), _LULL_SECONDS)
            else:
                self._still.show(draw(), text)
