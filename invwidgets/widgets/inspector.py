"""The sheet that shows one feature. It works on a thread of its own."""

from collections.abc import Callable, Hashable, Iterator

import ipywidgets as ipw
import torch

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.model_source import ModelSource
from invwidgets.features.inputs import InputPipeline
from invwidgets.features.reader import Recall
from invwidgets.models.wrapper import prepare_model
from invwidgets.runtime.devices import resolve_device
from invwidgets.runtime.progress import CancelCheck
from invwidgets.views.cards import Card, TextCard
from invwidgets.views.feature import FeatureReport
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.explorer.workspace import Request, Workspace
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.latest import Latest

_IMAGES = 500


class Inspector:
    """It keeps the lens of the last subject, so that another feature of it opens at once."""

    def __init__(self, background: bool, dismiss: Callable[[], None]) -> None:
        self.sheet = CardGrid()
        button = ipw.Button(description="Close this feature", icon="times")
        button.on_click(lambda _: dismiss())
        toolbar = styled(ipw.Box([button]), "iw-toolbar")
        self.box = styled(ipw.VBox([self.sheet, toolbar]), "iw-inspector")
        self.latest: Latest[list[Card]] = Latest(self._show, background)
        self._lens: tuple[Hashable, FeatureReport] | None = None
        self._wanted: Hashable = None
        self.hide()

    def open(
        self,
        info: Hashable,
        prepare: Callable[[], tuple[Callable[[CancelCheck], FeatureReport], bool]],
        feature: int,
        row: int,
    ) -> None:
        """`prepare` gives what makes a new `info`'s lens, and whether that needs this thread."""
        if self._wanted == (info, feature, row):
            return
        self._wanted, self.box.layout.display = (info, feature, row), None
        known = self._lens[1] if self._lens and self._lens[0] == info else None
        if known is None:
            self._make, self._here = prepare()
            self._lens, title = None, f"Feature {feature}"
            waiting = TextCard(name="waiting", title=title, help="", lines=["Reading its values…"])
            self.sheet.show([waiting], "working")
        make = self._make

        def work(check_cancelled: CancelCheck) -> Iterator[list[Card]]:
            lens = known or make(check_cancelled)
            self._lens = info, lens
            yield lens.cards(feature, row, check_cancelled)

        self.latest.start(work, here=self._here)

    def hide(self) -> None:
        """Stop, and take up no room."""
        self._wanted, self.box.layout.display = None, "none"
        self.latest.cancel()

    def _show(self) -> None:
        attempt = self.latest.attempt
        self.sheet.show(attempt.answer, attempt.state, attempt.message)


def lens_maker(
    workspace: Workspace, request: Request, findings: Findings
) -> tuple[Callable[[CancelCheck], FeatureReport], bool]:
    """For the explorer, whose findings hold no features. It reads the first images again."""
    data, device = workspace.datasets[request.data], resolve_device(workspace.device)
    held, tap = prepare_model(workspace.models[request.model], device), workspace.tap_of(request)

    def make(check_cancelled: CancelCheck) -> FeatureReport:
        feed = InputPipeline(data.images, held, tap, workspace.sweep_of(request), device)
        count = min(request.samples, max(_IMAGES, 4 * len(findings.info.class_names)))
        about = (held, tap, feed, data.order, request.samples, workspace.fitting, Recall())
        source = ModelSource(request.model, *about)
        source = source.prefix(count) if source.labelled else source  # Stand-ins depend on all.
        source.load(check_cancelled)
        plain = source.begin(check_cancelled).features
        means = [
            source.read(slot, check_cancelled).features.mean(0) for slot in range(findings.steps)
        ]
        return FeatureReport(findings, source, feed, plain, torch.stack(means))

    return make, held.borrowed
