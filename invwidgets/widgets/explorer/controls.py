"""The sliders, menus and buttons above the explorer's views."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import ipywidgets as ipw

from invwidgets.data.sampling import fewest_images
from invwidgets.transforms.builtin import geometry_of
from invwidgets.transforms.settings import BORDERS, INTERPOLATIONS
from invwidgets.widgets.explorer.workspace import MAX_EXPLORER_STEPS, Workspace
from invwidgets.widgets.inputs import Inputs, captioned, styled
from invwidgets.widgets.model_picker import ModelPicker
from invwidgets.widgets.progress import ProgressBar

if TYPE_CHECKING:
    from invwidgets.widgets.explorer.state import ExplorerState

_SAMPLE_COUNTS = (50, 100, 250, 500, 750, 1000, 1500, 2000, 3000, 5000, 10000, 20000)
_L1_RATIOS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1.0)
_MODELS_WITHOUT_MENU = 10


class Controls:
    """Shows an `ExplorerState`. What the user changes goes to `choose(trait, value)`."""

    def __init__(
        self,
        workspace: Workspace,
        choose: Callable[[str, Any], None],
        cancel: Callable[[], None],
        resume: Callable[[], None],
        uploader: ipw.DOMWidget,
        picker: ModelPicker,
        hidden: set[str],
    ) -> None:
        self._workspace, models = workspace, list(workspace.models)
        self.inputs = inputs = Inputs(choose)
        inputs.add_viewing(workspace.options.rows)
        inputs.add_measure()
        inputs.add("model", ipw.SelectionSlider(options=models))
        inputs.add("transform", ipw.Dropdown(options=list(workspace.sweeps)))
        inputs.add("range", ipw.SelectionRangeSlider(options=[0]))
        inputs.add("steps", ipw.IntSlider(min=2, max=MAX_EXPLORER_STEPS))
        inputs.add("border", ipw.Dropdown(options=BORDERS))
        inputs.add("interpolation", ipw.Dropdown(options=INTERPOLATIONS))
        inputs.add("layer", ipw.Dropdown())
        inputs.add("data", ipw.Dropdown())
        inputs.add("samples", ipw.SelectionSlider(options=_SAMPLE_COUNTS))
        inputs.add("l1_ratio", ipw.SelectionSlider(options=_L1_RATIOS))
        self._menu = inputs.wired("model", ipw.Dropdown(options=models), "find a model")
        self._layers: dict[str | None, str] = {}

        self._pin = styled(ipw.Button(icon="thumb-tack"), "iw-pin")
        self._pin.on_click(lambda _: choose("pinned", self._to_pin))
        self._to_pin: str | None = None
        more = styled(ipw.ToggleButton(description="More", icon="sliders"), "iw-more")
        more.observe(self._toggle_more, "value")
        self._depth = inputs.wired("depth", ipw.ToggleButton(icon="bars"), "Depth")
        self._depth.remove_class("iw-input")
        self.image = inputs.wired("one_image", ipw.ToggleButton(icon="picture-o"), "One image")
        self.image.remove_class("iw-input")
        self.progress = ProgressBar(cancel, resume)

        main = inputs.row("model", "transform", "range", "divergence", "sparsity", "data")
        main.children = (main.children[0], self._menu, *main.children[1:])
        self._extra = [
            inputs.row("layer", "samples", "steps", "l1_ratio", "measure"),
            inputs.row("border", "interpolation", "class_name", "max_drop", "fixed_scale"),
        ]
        for row in self._extra:
            styled(row, "iw-extra").layout.display = "none"
        self._code = styled(ipw.Label(layout={"display": "none"}), "iw-code")
        code = styled(ipw.ToggleButton(description="Code", icon="code"), "iw-show-code")
        code.observe(lambda change: _display(self._code, change.new), "value")
        tools = {
            "more": more,
            "image": self.image,
            "depth": self._depth,
            "pinned": self._pin,
            "upload": uploader,
            "code": code,
            "picker": picker.box,
        }
        toolbar = styled(ipw.Box([*tools.values(), self.progress.box]), "iw-toolbar")
        self.box = styled(
            ipw.VBox([main, *self._extra, toolbar, picker.status, self._code]), "iw-controls"
        )
        self._menu_hidden, self._data_hidden = "model" in hidden, "data" in hidden
        for name in hidden | ({"picker"} if hidden & {"model", "upload"} else set()):
            _display((inputs.widgets | tools)[name], False)

    def show(self, state: ExplorerState, code: str) -> None:
        """Make the controls of the traits that take work agree with `state`."""
        self._code.value = code
        inputs, images = self.inputs, self._workspace.datasets[state.data]
        counts = [n for n in _SAMPLE_COUNTS if fewest_images(images.labels) <= n < len(images)]
        inputs.show("samples", state.samples, sorted({*counts, len(images), state.samples}))
        inputs.show("l1_ratio", state.l1_ratio, sorted({*_L1_RATIOS, state.l1_ratio}))
        inputs.show("data", state.data, self._workspace.datasets)
        _display(
            inputs.widgets["data"], len(self._workspace.datasets) > 1 and not self._data_hidden
        )
        models = tuple(self._workspace.models)
        inputs.show("model", state.model, models)
        inputs.widgets["model"].disabled = len(models) == 1
        _display(self._menu, len(models) > _MODELS_WITHOUT_MENU and not self._menu_hidden)
        for trait in ("transform", "steps", "border", "interpolation", "measure"):
            inputs.show(trait, getattr(state, trait))
        for trait in ("border", "interpolation"):
            inputs.widgets[trait].disabled = not geometry_of(
                self._workspace.sweeps[state.transform]
            )
        self._show_layer(state.layer)
        self._show_range(state.transform, state.range)
        with inputs.writing():
            if self._menu.options != models:
                self._menu.options = models
            self._menu.value, self._depth.value = state.model, state.depth
        self._to_pin = state.model if state.pinned is None else None
        self._pin.description = "Pin to compare" if self._to_pin else f"Unpin {state.pinned}"

    def show_layers(
        self, layers: Iterable[tuple[str, tuple[int, ...]]], selected: str | None
    ) -> None:
        """List the model's layers with their output shapes."""
        self._layers = {name: f"{name}  ({' × '.join(map(str, shape))})" for name, shape in layers}
        self._show_layer(selected)

    def _show_layer(self, selected: str | None) -> None:
        layers = {None: "default", **self._layers}
        layers.setdefault(selected, str(selected))
        self.inputs.show("layer", selected, [(caption, name) for name, caption in layers.items()])

    def _show_range(self, transform: str, span: tuple[float, float]) -> None:
        sweep = self._workspace.sweeps[transform]
        self.inputs.show("range", span, captioned(self._workspace.stops(transform, span)))
        title = f"range ({sweep.unit.strip()})" if sweep.unit else "range"
        self.inputs.widgets["range"].description = title

    def _toggle_more(self, change: Any) -> None:
        for row in self._extra:
            _display(row, change.new)


def _display(widget: ipw.DOMWidget, shown: bool) -> None:
    widget.layout.display = None if shown else "none"
