"""The explorer's depth profile, which follows its choices in a task of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from invwidgets.layerwise.comparisons import DepthProfile, depth_card
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.explorer.service import AnalysisService
from invwidgets.widgets.explorer.workspace import Request
from invwidgets.widgets.tasks import LatestTask


class DepthPanel:
    """Keeps grids of the profile up to date. A click on one calls `open_layer(name, step)`.

    `on_change` is called whenever it has drawn.
    """

    def __init__(
        self,
        new_task: Callable[[Callable[[], None], float], LatestTask[Any]],
        open_layer: Callable[[str | None, int], None],
        on_change: Callable[[], None],
    ) -> None:
        self.task: LatestTask[DepthProfile] = new_task(self._draw, 0.15)
        self.grids: list[CardGrid] = []
        self._open_layer, self._on_change = open_layer, on_change
        self._request: Request | None = None
        self._layer: str | None = None
        self._step, self._fixed_scale = 0, True

    def new_grid(self) -> CardGrid:
        """One more place to show the profile."""
        self.grids.append(CardGrid(self._picked))
        self._draw()
        return self.grids[-1]

    def follow(
        self, service: AnalysisService, request: Request, step: int, fixed_scale: bool, again: bool
    ) -> None:
        """Show the profile for the explorer's `request`, with its layer marked at `step`."""
        self._layer, self._step, self._fixed_scale = request.layer, step, fixed_scale
        request = _essentials(request)
        if request == self._request and not again:
            self._draw()
            return
        self._request = request
        try:
            service.profile(request, self.task)
        except Exception as error:  # It belongs in the widget, like those of the work itself.
            self.task.fail(error)

    def finished(self, request: Request) -> DepthProfile | None:
        """The profile for the explorer's `request`, if that is done."""
        is_done = self.task.status.state == "done" and _essentials(request) == self._request
        return self.task.status.outcome if is_done else None

    def stop(self) -> None:
        """Do no more work until the next `follow`."""
        self._request = None
        self.task.cancel()

    def _picked(self, _: str, row: int, column: int) -> None:
        if profile := self.task.status.outcome:
            whole_model = profile.layers == ("output",)
            self._open_layer(None if whole_model else profile.layers[row], column)

    def _draw(self) -> None:
        status, cards = self.task.status, None
        if profile := status.outcome:
            selected = None
            if self._layer in profile.layers:
                selected = profile.layers.index(self._layer), self._step
            cards = [depth_card(profile, selected, self._fixed_scale)]
        for grid in self.grids:
            grid.show(cards, status.state, status.message)
        self._on_change()


def _essentials(request: Request) -> Request:
    """`request` without the choices that a profile does not depend on."""
    return replace(request, layer=None, l1_ratio=0)
