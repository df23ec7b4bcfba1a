"""The explorer's depth profile. It follows the explorer's choices, and works on its own."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from invwidgets.features.reader import Recall
from invwidgets.layerwise.depth import DepthProfile, profiles
from invwidgets.layerwise.reader import Layers, Setting
from invwidgets.models.extractor import FeatureBatch
from invwidgets.models.wrapper import reserve
from invwidgets.runtime.devices import resolve_device
from invwidgets.runtime.hashing import fingerprint
from invwidgets.runtime.lru import LRUCache
from invwidgets.runtime.progress import CancelCheck
from invwidgets.views.layerwise import depth_card
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.explorer.workspace import Request, Workspace
from invwidgets.widgets.latest import Latest

_FEATURE_BYTES = 64 * 2**20
_KEPT_PROFILES = 64


class Depth:
    """Keeps sheets up to date. A click on one calls `open_layer(name, step)`."""

    def __init__(
        self,
        workspace: Workspace,
        background: bool,
        open_layer: Callable[[str | None, int], None],
    ) -> None:
        self._workspace, self._open_layer = workspace, open_layer
        self.latest: Latest[DepthProfile] = Latest(self._show, background)
        self.sheets: list[CardGrid] = []
        self._features: LRUCache[FeatureBatch] = LRUCache(_FEATURE_BYTES)
        self._finished: LRUCache[DepthProfile] = LRUCache(_KEPT_PROFILES)
        self._request: Request | None = None
        self._shown: DepthProfile | None = None
        self._mark: tuple[str | None, int, bool] = (None, 0, True)

    def sheet(self) -> CardGrid:
        """One more place to show the profile."""
        self.sheets.append(CardGrid(self._picked))
        self._show()
        return self.sheets[-1]

    def update(self, request: Request, step: int, fixed_scale: bool, again: bool) -> None:
        """Follow the explorer, whose cell has the column `step`."""
        with self.latest.lock:
            self._mark = request.layer, step, fixed_scale
            request = replace(request, layer=None, l1_ratio=0)
            if request == self._request and not again:
                self._show()
                return
            self._request, anew = request, again and self.latest.attempt.state == "done"
        if anew:
            self._features.clear()
            self._finished.clear()
        self._start(request, anew)

    def stop(self) -> None:
        """Do no more work until the next `update`."""
        self._request = None
        self.latest.cancel()

    def close(self) -> None:
        """Stop, and remove the sheets."""
        self.latest.close()
        for sheet in self.sheets:
            sheet.layout.close()
            sheet.close()

    def _start(self, request: Request, anew: bool) -> None:
        workspace, model = self._workspace, self._workspace.models[request.model]
        data, device = workspace.datasets[request.data], resolve_device(workspace.device)
        content = fingerprint(model)
        if known := self._finished.get((request, content)):
            self.latest.start(lambda _: iter([known]), here=True)
            return
        held, borrowed = reserve(model, device)
        about = (request.samples, workspace.sweep_of(request), request.measure, device)
        setting = Setting(data.images, data.order.indices, *about)
        tap = workspace.tap_of(request)
        recall = Recall(self._features, (content, request.data), anew)

        def work(check_cancelled: CancelCheck) -> Iterator[DepthProfile]:
            side = Layers(request.model, held(), None, tap, setting, recall)
            for profile in profiles(side, setting, check_cancelled):
                yield profile
            self._finished.put((request, content), profile, 1)

        self.latest.start(work, here=borrowed)

    def _picked(self, _: str, row: int, column: int) -> None:
        profile = self.latest.attempt.answer
        if profile is not None and profile is self._shown:
            name = profile.layers[row]
            self._open_layer(None if profile.layers == ("output",) else name, column)

    def _show(self) -> None:
        attempt, (layer, step, fixed_scale), cards = self.latest.attempt, self._mark, None
        if profile := attempt.answer:
            selected = (profile.layers.index(layer), step) if layer in profile.layers else None
            cards = [depth_card(profile, selected, fixed_scale)]
        self._shown = attempt.answer
        for sheet in self.sheets:
            sheet.show(cards, attempt.state, attempt.message)
