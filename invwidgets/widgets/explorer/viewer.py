"""A finished result in the explorer's views."""

from collections.abc import Iterable, Sequence
from typing import Any

import ipywidgets as ipw

from invwidgets.metrics.names import Divergence
from invwidgets.result import Result, findings_of
from invwidgets.views.analysis import VIEWS, ModelView, analysis_cards
from invwidgets.views.pictures import StoredPictures, stored_preview
from invwidgets.widgets.explorer.controls import hidden_controls
from invwidgets.widgets.explorer.panel import Panel
from invwidgets.widgets.explorer.viewing import PUBLIC_VIEW_TRAITS, VIEW_TRAITS
from invwidgets.widgets.inputs import Inputs, styled


class Viewer(Panel):
    """The explorer without the traits that need a model. Make one with `explore(result)`."""

    def __init__(
        self, result: Result, divergence: Divergence, state: object, hide: Iterable[str]
    ) -> None:
        super().__init__()
        self._result, self._findings = result, findings_of(result)
        try:
            self._begin_viewing(divergence, len(result.lambdas))
            self._set_all(state, PUBLIC_VIEW_TRAITS)
            hidden = hidden_controls(hide)
        except Exception:
            self.close()
            raise
        self._error: Exception | None = None
        self._inputs = Inputs(self._choose)
        self._inputs.add_viewing(self._rows)
        controls = styled(
            ipw.VBox(
                [self._inputs.row(*(name for name in self._inputs.widgets if name not in hidden))]
            ),
            "iw-controls",
        )
        self.children = [controls, self._board(VIEWS)]
        self.observe(lambda _: self._draw(), list(VIEW_TRAITS))
        self._draw()

    def wait(self, timeout: float | None = None) -> Result:
        """Return the result, or raise the error that the widget shows."""
        if self._error:
            raise self._error
        return self._result

    def __repr__(self) -> str:
        info = self._findings.info
        return f"<invwidgets viewer: {info.model} under {info.transform}>"

    def _class_names(self) -> Sequence[str]:
        return self._result.classes

    def _step_count(self) -> int:
        return self._findings.steps

    def _displayed(self) -> None:
        if not self._error:
            self._still.draw(self._findings, self._viewpoint())

    def _choose(self, name: str, value: Any) -> None:
        if name in VIEW_TRAITS:  # A feature cannot be opened without its model.
            setattr(self, name, value)

    def _draw(self) -> None:
        findings, fresh, self._error = self._findings, None, None
        self._inputs.show_viewing(self, self._divergences, self._class_names())
        shown = ModelView(
            findings, f"Features: {findings.info.layer}", False, StoredPictures(findings)
        )
        try:
            fresh = analysis_cards([shown], self._viewpoint())
        except Exception as error:  # From the user's divergence.
            self._error = error
        message = f"{type(self._error).__name__}: {self._error}" if self._error else ""
        self._publish(fresh, "done", message, stored_preview(findings))
