"""Sliders and menus that mirror traits.

A slider for real numbers must be a selection among stops. In the browser, ipywidgets' float sliders
round their value to their step and send it back, as if the user had moved them.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ipywidgets as ipw

from invwidgets.metrics.names import MAX_DROPS
from invwidgets.similarity.names import MEASURES
from invwidgets.views.scales import COLOR_SCALES

_TITLES = {
    "class_name": "class",
    "samples": "images",
    "fixed_scale": "color scale",
    "max_drop": "allowed drop",
    "useless": "useless dimensions",
    "value": "transform value",
    "first": "rows",
    "second": "columns",
    "matrix": "tiles show",
    "sort": "sort by",
    "descending": "order",
    "x": "plot across",
    "y": "plot up",
    "row": "sparsity",
    "budget": "accuracy budget",
    "costliest": "costliest off",
    "refit": "after switching off",
    "condition": "judge from",
    "name": "your name",
    "find": "find an image",
    "repair_for": "repair for",
}
# A menu takes None to mean that nothing is selected, so this stands in for it.
_NONE = object()


class Inputs:
    """A user's change goes to `choose(trait, value)`."""

    def __init__(self, choose: Callable[[str, Any], None]) -> None:
        self._choose = choose
        # With subshells, the user's changes arrive on one thread while we write on another.
        self._local = threading.local()
        self.widgets: dict[str, Any] = {}

    def add_viewing(self, rows: int) -> None:
        """Those of the traits that take no work, for paths of `rows` layers."""
        self.add("divergence", ipw.SelectionSlider(options=["response"]))
        sparsities = [(f"λ {row + 1} of {rows}", row) for row in range(rows)]
        self.add("sparsity", ipw.SelectionSlider(options=sparsities))
        self.add("class_name", ipw.Dropdown())
        self.add("max_drop", ipw.SelectionSlider(options=[MAX_DROPS[0]]))
        scales = [(caption, kind) for kind, caption in COLOR_SCALES.items()]
        self.add("fixed_scale", ipw.Dropdown(options=scales))

    def add_measure(self) -> None:
        """The menu of similarity measures."""
        self.add("measure", ipw.Dropdown(options=[(m.title, name) for name, m in MEASURES.items()]))

    def add(self, trait: str, widget: Any) -> None:
        """Let `widget` stand for `trait`."""
        title = _TITLES.get(trait, trait)
        self.widgets[trait] = styled(
            self.wired(trait, widget, title), f"iw-{title.replace(' ', '-')}"
        )

    def wired(self, trait: str, widget: Any, title: str) -> Any:
        """`widget`, labelled, and reporting its changes."""
        widget.description = title
        widget.observe(partial(self._changed, trait), "value")
        return styled(widget, "iw-input")

    def row(self, *traits: str) -> ipw.Box:
        """Some of the inputs, side by side."""
        return styled(ipw.Box([self.widgets[trait] for trait in traits]), "iw-inputs")

    def show_viewing(self, state: Any, divergences: Iterable[str], classes: Iterable[str]) -> None:
        """Agree with the view traits of `state`."""
        names = dict.fromkeys([*classes, *filter(None, [state.class_name])])
        options = {
            "divergence": divergences,
            "class_name": [("all classes", None), *((name, name) for name in names)],
            "max_drop": in_points({*MAX_DROPS, state.max_drop}),
        }
        for trait in ("sparsity", "fixed_scale", *options):
            self.show(trait, getattr(state, trait), options.get(trait))

    def show(self, trait: str, value: Any, options: Iterable[Any] | None = None) -> None:
        """Set one input, and its options: values, or pairs of a caption and a value."""
        widget = self.widgets[trait]
        with self.writing():
            if options is not None:
                offered = tuple(
                    (each[0], _NONE) if isinstance(each, tuple) and each[1] is None else each
                    for each in options
                )
                if tuple(widget.options) != offered:  # Setting them resets the choice.
                    if len(offered) < len(widget.options):
                        # The browser would move an index past the new end, and report that.
                        widget.index = (0, 0) if isinstance(widget.index, tuple) else 0
                    widget.options = offered
            widget.value = _NONE if value is None else value

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Changes made inside are not the user's."""
        self._local.writing = True
        try:
            yield
        finally:
            self._local.writing = False

    def _changed(self, trait: str, change: Any) -> None:
        if not getattr(self._local, "writing", False):
            self._choose(trait, None if change.new is _NONE else change.new)


def even_stops(low: float, high: float, step: float) -> list[float]:
    """The numbers from `low` to `high` that are `step` apart, without rounding errors."""
    return [round(float(low + step * index), 9) for index in range(round((high - low) / step) + 1)]


def captioned(stops: Iterable[float]) -> list[tuple[str, float]]:
    """A slider's options: `stops` in rising order, each with its caption."""
    return [(f"{stop:z.4g}".replace("-", "−"), stop) for stop in sorted(stops)]


def in_points(drops: Iterable[float]) -> list[tuple[str, float]]:
    """The same for `drops`, which are shares."""
    return [(f"{100 * drop:g} pt", drop) for drop in sorted(drops)]


def styled(widget: Any, *classes: str) -> Any:
    """`widget`, with CSS classes."""
    for name in classes:
        widget.add_class(name)
    return widget
