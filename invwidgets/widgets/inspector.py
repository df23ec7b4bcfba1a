"""The panel that shows one feature up close, in the explorer and in the repair widget."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import ipywidgets as ipw

from invwidgets.analysis.findings import Findings
from invwidgets.runtime.progress import CancelCheck
from invwidgets.views.cards import Card
from invwidgets.views.feature import FeatureReport, waiting_card
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.tasks import LatestTask, Run


class Inspector:
    """One feature's cards, and a button that calls `on_close`.

    It keeps the report on the last findings, so that another of their features opens at once.
    """

    def __init__(
        self,
        new_task: Callable[[Callable[[], None]], LatestTask[Any]],
        on_close: Callable[[], None],
    ) -> None:
        self.grid = CardGrid()
        button = ipw.Button(description="Close this feature", icon="times")
        button.on_click(lambda _: on_close())
        toolbar = styled(ipw.Box([button]), "iw-toolbar")
        self.box = styled(ipw.VBox([self.grid, toolbar]), "iw-inspector", "iw-revealed")
        self.task: LatestTask[list[Card]] = new_task(self._draw)
        self.report: FeatureReport | None = None
        self._request: Hashable = None
        self.hide()

    def open(
        self,
        findings: Findings,
        make_report: Callable[[CancelCheck], FeatureReport],
        feature: int,
        row: int,
        foreground: bool = False,
    ) -> None:
        """Show `feature` at the λ `row`. `make_report` is called only for new `findings`."""
        if self._request == (findings, feature, row):
            return
        self._request, self.box.layout.display = (findings, feature, row), None
        known = self.report if self.report and self.report.findings is findings else None
        self.report = known

        def work(run: Run) -> Iterator[list[Card]]:
            self.report = report = known or make_report(run.check_cancelled)
            yield report.cards(feature, row, run.check_cancelled)

        waiting = None if known else [waiting_card(feature)]
        self.task.start(work, outcome=waiting, foreground=foreground)

    def hide(self) -> None:
        """Stop the work, and take up no room."""
        self._request, self.box.layout.display = None, "none"
        self.task.cancel()

    def _draw(self) -> None:
        status = self.task.status
        self.grid.show(status.outcome, status.state, status.message)
