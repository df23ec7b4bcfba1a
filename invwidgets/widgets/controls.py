"""The sliders, menus and buttons above the views."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ipywidgets as ipw
import numpy as np

from invwidgets.data.sampling import fewest_images
from invwidgets.widgets.state import State
from invwidgets.widgets.workspace import MAX_STEPS, Workspace

# The ends and the step of the range slider. A range set from Python can push the ends out.
_TRACKS = {"rotation": (-60, 60, 1), "brightness": (0, 2, 0.05), "scaling": (0.3, 1.7, 0.05)}
_SAMPLE_COUNTS = (100, 250, 500, 750, 1000, 1500, 2000, 3000, 5000, 10000, 20000)
_L1_RATIOS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1.0)
_MODELS_WITHOUT_MENU = 10
# A menu takes None to mean that nothing is selected, so this stands in for it.
_NONE = object()


class Controls:
    """Shows a `State`. What the user changes goes to `choose(trait, value)`."""

    def __init__(
        self,
        workspace: Workspace,
        choose: Callable[[str, Any], None],
        cancel: Callable[[], None],
        resume: Callable[[], None],
    ) -> None:
        self._workspace, self._choose = workspace, choose
        # With subshells, the user's changes arrive on one thread while we write on another.
        self._local = threading.local()
        models, data = list(workspace.models), workspace.data
        counts = [n for n in _SAMPLE_COUNTS if fewest_images(data.labels) <= n < len(data)]
        rows = workspace.fitting.rows
        self._inputs = inputs = {
            "model": ipw.SelectionSlider(options=models, disabled=len(models) == 1),
            "transform": ipw.Dropdown(options=list(workspace.sweeps)),
            "range": ipw.FloatRangeSlider(),
            "divergence": ipw.SelectionSlider(options=["response"]),
            "sparsity": ipw.SelectionSlider(
                options=[(f"λ {row + 1} of {rows}", row) for row in range(rows)]
            ),
            "layer": ipw.Dropdown(options=[("default", _NONE)]),
            "steps": ipw.IntSlider(min=2, max=MAX_STEPS),
            "class_name": ipw.Dropdown(
                options=[("all classes", _NONE), *((name, name) for name in data.labels.names)]
            ),
            "samples": ipw.SelectionSlider(options=[*counts, len(data)]),
            "l1_ratio": ipw.SelectionSlider(options=_L1_RATIOS),
            "fixed_scale": ipw.Dropdown(options=[("fixed", True), ("fit to the values", False)]),
        }
        titles = {"class_name": "class", "samples": "images", "fixed_scale": "color scale"}
        for name, widget in inputs.items():
            self._wire(widget, name, titles.get(name, name))
        self._menu = ipw.Dropdown(options=models)
        self._wire(self._menu, "model", "find a model")
        self._menu.layout.display = None if len(models) > _MODELS_WITHOUT_MENU else "none"

        self._pin = _styled(ipw.Button(icon="thumb-tack"), "iw-pin")
        self._pin.on_click(lambda _: choose("pinned", self._to_pin))
        self._to_pin: str | None = None
        more = _styled(ipw.ToggleButton(description="More", icon="sliders"), "iw-more")
        more.observe(self._toggle_more, "value")
        self._bar = _styled(ipw.IntProgress(), "iw-progress")
        self._status = _styled(ipw.Label("Starting…"), "iw-status")
        self._stop = _styled(ipw.Button(description="Cancel", icon="times"), "iw-cancel")
        self._stop.on_click(lambda _: cancel() if self._stop.description == "Cancel" else resume())

        widgets = list(inputs.values())
        self._extra = _styled(ipw.Box(widgets[5:]), "iw-inputs", "iw-extra")
        self._extra.layout.display = "none"
        toolbar = _styled(
            ipw.Box([more, self._pin, self._status, self._bar, self._stop]), "iw-toolbar"
        )
        main = _styled(ipw.Box([widgets[0], self._menu, *widgets[1:5]]), "iw-inputs")
        self.box = _styled(ipw.VBox([main, self._extra, toolbar]), "iw-controls")

    def show(self, state: State, divergences: Iterable[str]) -> None:
        """Make every control agree with `state`."""
        inputs = self._inputs
        with self._writing():
            _offer(inputs["divergence"], divergences)
            for name in ("samples", "l1_ratio"):
                _offer(inputs[name], sorted({*inputs[name].options, getattr(state, name)}))
            if state.layer not in [None, *(value for _, value in inputs["layer"].options)]:
                _offer(inputs["layer"], [*inputs["layer"].options, (state.layer, state.layer)])
            self._lay_track(state.transform, state.range)
            for name, widget in inputs.items():
                value = getattr(state, name)
                widget.value = _NONE if value is None else value
            self._menu.value = state.model
        self._to_pin = state.model if state.pinned is None else None
        self._pin.description = "Pin to compare" if self._to_pin else f"Unpin {state.pinned}"

    def show_layers(
        self, layers: Iterable[tuple[str, tuple[int, ...]]], chosen: str | None
    ) -> None:
        """List the model's layers with their output shapes."""
        options = [(f"{name}  ({' × '.join(map(str, shape))})", name) for name, shape in layers]
        if chosen is None or chosen in [name for _, name in options]:
            with self._writing():
                _offer(self._inputs["layer"], [("default", _NONE), *options])
                self._inputs["layer"].value = _NONE if chosen is None else chosen

    def show_progress(self, state: str, done: int, total: int) -> None:
        """Say how far the work is. `state` is a `Run.state`."""
        self._status.value = {
            "working": f"{done} of {total} transforms",
            "cancelled": f"Cancelled at {done} of {total}",
            "done": f"{total} transforms done",
            "error": "Failed",
        }[state]
        with self._bar.hold_sync():
            self._bar.max, self._bar.value = max(total, 1), done
        with self._stop.hold_sync():
            stoppable = state in ("working", "done")
            self._stop.description = "Cancel" if stoppable else "Resume"
            self._stop.icon = "times" if stoppable else "play"
            self._stop.disabled = state == "done"

    def _wire(self, widget: Any, name: str, title: str) -> None:
        widget.description = title
        _styled(widget, "iw-input", f"iw-{title.replace(' ', '-')}")
        widget.observe(partial(self._changed, name), "value")

    def _changed(self, name: str, change: Any) -> None:
        if not getattr(self._local, "writing", False):
            self._choose(name, None if change.new is _NONE else change.new)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._local.writing = True
        try:
            yield
        finally:
            self._local.writing = False

    def _lay_track(self, transform: str, span: tuple[float, float]) -> None:
        slider, sweep = self._inputs["range"], self._workspace.sweeps[transform]
        own = (sweep.values.min(), sweep.values.max(), np.abs(np.diff(sweep.values)).min())
        low, high, step = _TRACKS.get(transform, own)
        title = f"range ({sweep.unit.strip()})" if sweep.unit else "range"
        with slider.hold_sync(), slider.hold_trait_notifications():
            slider.min = float(min(low, own[0], span[0]))
            slider.max = float(max(high, own[1], span[1]))
            slider.step, slider.value, slider.description = float(step), span, title
            digits = (len(f"{number:.3g}".partition(".")[2]) for number in (step, *span))
            slider.readout_format = f".{max(digits)}f"

    def _toggle_more(self, change: Any) -> None:
        self._extra.layout.display = None if change.new else "none"


def _styled(widget: Any, *classes: str) -> Any:
    for name in classes:
        widget.add_class(name)
    return widget


def _offer(widget: Any, options: Iterable[Any]) -> None:
    """Setting options resets the choice, so it is done only when they differ."""
    options = tuple(options)
    if tuple(widget.options) != options:
        widget.options = options
