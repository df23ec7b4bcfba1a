"""The box that every widget of ours is: it shows a still picture too, and closes whole."""

from collections.abc import Sequence

import ipywidgets as ipw
from IPython.display import display

from invwidgets.widgets import host
from invwidgets.widgets.still import Still


class Shell(ipw.VBox):
    """A subclass fills `children`."""

    children: Sequence[ipw.Widget]

    def __init__(self) -> None:
        self._closed, self._still = False, Still()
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
