"""A picture beside the widget, for wherever the widget cannot run: GitHub, a reopened notebook."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING, Any

from IPython.display import DisplayHandle

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings
    from invwidgets.reports.snapshot import Viewpoint

# The live views hide the output that follows them, by a rule in frontend/src/controls.css.
_WAITING = {"text/plain": "An invwidgets widget. Run this cell to see it."}


class Still:
    """One picture, in every place where the explorer is displayed."""

    def __init__(self) -> None:
        self._handle = DisplayHandle()
        self._bundle: dict[str, Any] = _WAITING
        self.displayed = False

    def display(self) -> None:
        """Add an output to the running cell."""
        self._handle.display(self._bundle, raw=True)
        self.displayed = True

    def draw(self, findings: Findings, view: Viewpoint) -> None:
        """Replace the picture in all those outputs."""
        from invwidgets.plots.figure import add_title, draw
        from invwidgets.plots.summary import headline

        figure = draw(findings, view.divergence, cell=view.cell, brief=True)
        add_title(figure, findings)
        self.show(figure, headline(findings))

    def show(self, figure: Any, text: str) -> None:
        """The same for any of our figures."""
        png = base64.b64encode(figure._repr_png_()).decode()
        self._bundle = {"text/plain": text, "image/png": png}
        self._handle.update(self._bundle, raw=True)
