"""What all our widgets share: a worker, a static picture beside them, and closing whole."""

from __future__ import annotations

import base64
import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import ipywidgets as ipw
from IPython.display import DisplayHandle, display

from invwidgets.widgets import host
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.inputs import Inputs, styled
from invwidgets.widgets.tasks import LatestTask, Run, Worker

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_NOT_RUN = "An invwidgets widget. Run this cell to see it."


class _Picture(NamedTuple):
    draw: Callable[[], Figure]
    text: str
    key: Hashable


class StaticFallback:
    """A picture in the output after a widget, for where that cannot run: GitHub, a reopened file.

    The live widget hides it, by a rule in frontend/src/styles/controls.css.
    """

    def __init__(self, worker: Worker, delay: float) -> None:
        self._handle, self._delay, self.displayed = DisplayHandle(), delay, False
        self._bundle, self._widget = {"text/plain": _NOT_RUN}, ""
        self._metadata = {"invwidgets": uuid.uuid4().hex}  # It changes with the bundle.
        self._grid: CardGrid | None = None
        self._source: StaticFallback | None = None
        self._target: StaticFallback | None = None
        self._wanted: _Picture | None = None
        self._drawn: Hashable = None
        self.task: LatestTask[dict[str, str]] = LatestTask(worker, self._show)

    def display(self, widget: str = "", grid: CardGrid | None = None) -> None:
        """Add an output to the running cell, after that of the `widget` with this id.

        A page that is loaded anew no longer follows that output, so the `grid` then renews it.
        """
        self._handle.display(self._bundle, raw=True, metadata=self._metadata)
        self.displayed, self._grid, self._widget = True, grid, widget
        self._tell_grid()
        self._start()

    def stand_for(self, other: StaticFallback | None, text: str = "") -> None:
        """From now on, show what an `other` would, which is not displayed itself; or a `text`."""
        if self._source:
            self._source._target = None
        self._source = other
        if other is None:
            self.withdraw(text or _NOT_RUN)
            return
        other._target = self
        if other._wanted:
            self.follow(*other._wanted)
        else:
            self.withdraw(other._bundle["text/plain"])

    def follow(self, draw: Callable[[], Figure], text: str, key: Hashable = None) -> None:
        """Have the picture drawn once the controls rest, unless one with that `key` is on show.

        Until then its `text` stands there, so that a notebook is never saved with an older picture.
        """
        self._wanted = _Picture(draw, text, object() if key is None else key)
        if self._target:
            self._target.follow(*self._wanted)
        self._start()

    def withdraw(self, text: str) -> None:
        """Put `text` in place of a picture that no longer says what the widget does."""
        self._wanted = None
        self.task.cancel()
        self._put({"text/plain": text})
        if self._target:
            self._target.withdraw(text)

    def close(self) -> None:
        """Draw no more. The last picture stays."""
        self.task.close()
        self._wanted = self._drawn = self._grid = self._source = self._target = None

    def _start(self) -> None:
        picture = self._wanted
        if picture is None or not self.displayed:
            return
        if picture.key == self._drawn:
            self.task.cancel()
            return
        self._put({"text/plain": picture.text})

        def work(_: Run) -> Iterator[dict[str, str]]:
            figure: Any = picture.draw()  # Ours can render themselves.
            png = base64.b64encode(figure._repr_png_()).decode()
            yield {"text/plain": picture.text, "image/png": png}
            self._drawn = picture.key

        self.task.start(work, delay=self._delay)

    def _show(self) -> None:
        status, bundle = self.task.status, self.task.status.outcome
        if status.error:
            bundle = {"text/plain": f"This widget's picture could not be drawn. {status.message}"}
        if bundle and status.state != "cancelled":
            self._put(bundle)

    def _put(self, bundle: dict[str, str]) -> None:
        if bundle != self._bundle:
            self._bundle, self._drawn = bundle, None
            self._metadata = {"invwidgets": uuid.uuid4().hex}
            if self.displayed:
                self._handle.update(bundle, raw=True, metadata=self._metadata)
                self._tell_grid()

    def _tell_grid(self) -> None:
        if self._grid:
            self._grid.keep_still(self._widget, self._metadata["invwidgets"], self._bundle)


class BaseWidget(ipw.VBox):
    """The box of one of our widgets. A subclass fills `children`, and has traits of type `Trait`.

    `background` is whether to work on a thread; None does wherever its updates will be seen.
    """

    children: Sequence[ipw.Widget]
    _closed = False
    # Drawing the static picture would slow the next move of a slider, so it waits this long.
    _PICTURE_DELAY_SECONDS = 1.0

    def __init__(self, background: bool | None) -> None:
        self._worker = Worker(host.shows_background_work() if background is None else background)
        self._fallback = StaticFallback(self._worker, self._PICTURE_DELAY_SECONDS)
        self._tasks: list[LatestTask[Any]] = []
        self._detached: list[ipw.Widget] = []  # ours too, but shown elsewhere
        super().__init__()
        self.add_class("iw-explorer")

    def close(self) -> None:
        """Stop the work, remove the widget, and free its models, images and caches."""
        if self._closed or self.comm is None:  # Python also calls this on a half-made widget.
            return
        with self._worker.updating():
            self._closed = True
            for task in self._tasks:
                task.close()
            self._fallback.close()
            self._worker.close()
            self._release()
        parts = [*self.children, *self._detached, self.layout]
        super().close()
        while parts:
            part = parts.pop()
            inner = [getattr(part, name, None) for name in ("layout", "style")]
            parts += [*getattr(part, "children", ()), *filter(None, inner)]
            part.close()
        self.children, self._detached = [], []

    def _choose(self, name: str, value: Any) -> None:
        """Take a value that the user has chosen in the browser."""
        setattr(self, name, value)

    def _picked(self, card: str, row: int, column: int) -> None:
        """Take a click on a card."""

    def _release(self) -> None:
        """Let go of all that is large. `close` calls it once."""

    def _drop(self, *attributes: str) -> None:
        """Delete those of the `attributes` that this widget has."""
        for name in attributes:
            self.__dict__.pop(name, None)

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("This widget is closed. Open another one.")

    def _new_task(
        self, on_change: Callable[[], None], outcome_seconds: float = 0, is_urgent: bool = False
    ) -> LatestTask[Any]:
        """A task on this widget's worker that runs torch, and ends with the widget."""
        from invwidgets.runtime.devices import within_cores

        self._tasks.append(
            LatestTask(self._worker, on_change, within_cores, outcome_seconds, is_urgent)
        )
        return self._tasks[-1]

    def _ipython_display_(self) -> None:
        if self._closed:
            print("This widget is closed.")
            return
        # It is written out, since ipywidgets 7, which Colab has, gives it in another way than 8.
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({"text/plain": repr(self), _WIDGET_VIEW: view}, raw=True)
        if host.kernel():
            self._before_picture()
            self._fallback.display(self.model_id, next(_grids_in(self), None))

    def _display_(self) -> ipw.Widget:
        """What marimo shows in place of this widget."""
        from invwidgets.widgets.mirror import Mirror

        self._check_open()
        self._detached.append(Mirror(self))
        return self._detached[-1]

    def _before_picture(self) -> None:
        """Called on the main thread once the widget is on show, before its picture is drawn."""


class CardWidget(BaseWidget):
    """A widget with controls over one grid of cards. A subclass adds inputs, then `_lay_out`."""

    def __init__(
        self, background: bool | None, on_choice: Callable[[str, Any], None] | None = None
    ) -> None:
        super().__init__(background)
        self._inputs, self._grid = Inputs(self._choose), CardGrid(self._picked, on_choice)
        self._grid.opens_images = on_choice is not None

    def _lay_out(self, *rows: ipw.Widget) -> None:
        self.children = [styled(ipw.VBox(rows), "iw-controls"), self._grid]

    def _before_picture(self) -> None:
        # On the worker's thread, these imports could collide with the user's own.
        import_module("invwidgets.views.mpl")
        import_module("invwidgets.views.inline")


def _grids_in(widget: ipw.Widget) -> Iterator[CardGrid]:
    if isinstance(widget, CardGrid):
        yield widget
    for child in getattr(widget, "children", ()):
        yield from _grids_in(child)
