"""The explorer widget."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import ipywidgets as ipw

from invwidgets.data.dataset import ImageSet
from invwidgets.metrics.names import Divergence
from invwidgets.transforms.sweep import axis_of
from invwidgets.validation import one_of
from invwidgets.views.analysis import VIEWS
from invwidgets.widgets import host
from invwidgets.widgets.explorer import codegen
from invwidgets.widgets.explorer.controls import Controls, hidden_controls
from invwidgets.widgets.explorer.panel import Panel
from invwidgets.widgets.explorer.state import TRAITS, State
from invwidgets.widgets.explorer.workspace import Request, Workspace
from invwidgets.widgets.uploader import Uploader

if TYPE_CHECKING:
    from invwidgets.analysis.findings import AnalysisInfo
    from invwidgets.result import Result
    from invwidgets.views.analysis import ViewOptions
    from invwidgets.widgets.explorer.depth import Depth
    from invwidgets.widgets.explorer.session import Session
    from invwidgets.widgets.inspector import Inspector
    from invwidgets.widgets.repair import Repairer


class Explorer(Panel, State):
    """Controls and linked views. Make one with `explore`.

    Its traits can be set, observed and linked: `model`, `pinned`, `layer`, `data`, `samples`,
    `l1_ratio`, `transform`, `range`, `steps`, `border`, `interpolation`, `divergence`, `sparsity`,
    `class_name`, `cell`, `max_drop`, `fixed_scale`, `measure`, `depth` and `feature`.
    """

    def __init__(
        self,
        workspace: Workspace,
        divergence: Divergence,
        samples: int | None,
        depth: bool,
        background: bool | None,
        state: object = None,
        hide: Iterable[str] = (),
        arguments: dict[str, str] | None = None,
    ) -> None:
        self._arguments, self._first_models = arguments, set(workspace.models)
        self._depth: Depth | None = None
        self._inspector: Inspector | None = None
        self._depth_alone = False  # whether `view` has handed it out
        self._session: Session | None = None
        self._stand_ins: Sequence[str] = ()
        self._lock = threading.RLock()
        super().__init__()
        try:
            self._begin(workspace, divergence, samples, depth)
            self._set_all(state, TRAITS)
            hidden = hidden_controls(hide) | ({"code"} if arguments is None else set())
        except Exception:
            self.close()
            raise
        self._background = host.shows_background_work() if background is None else background
        uploader = Uploader(self._uploaded, self._complain)
        self._controls = Controls(
            workspace, self._choose, self.cancel, self.refresh, uploader, hidden
        )
        self._show_controls()
        self.children = [self._controls.box, self._board(VIEWS)]
        self._on_consistent = self._update
        if (
            self._background
            and host.kernel()
            and "invwidgets.widgets.explorer.widget.session" not in sys.modules
        ):
            # The first import takes seconds. On a thread, it could collide with the user's own.
            host.after_cell(self._update)
        else:
            self._update()

    @property
    def code(self) -> str:
        """The line of Python that opens an explorer in this state."""
        changes, missing = self._changes(), []
        if changes.pop("data", None):
            missing.append("the uploaded images")
            changes = {key: v for key, v in changes.items() if key not in ("samples", "class_name")}
        for trait in ("model", "pinned"):
            if changes.get(trait) not in (None, *self._first_models):
                missing.append(f"the added model {changes.pop(trait)!r}")
        if "divergence" in changes:
            changes["divergence"] = self._divergences[self.divergence]
        state = {key: codegen.source(value) or key for key, value in changes.items()}
        return codegen.call(self._arguments or {}, state, missing)

    def wait(self, timeout: float | None = None) -> Result:
        """Return the finished result of the chosen model, or raise what stopped it.

        After `cancel` that is `concurrent.futures.CancelledError`, and after `timeout` seconds
        `TimeoutError`. An interrupt cancels the work.
        """
        if self._session is None:
            self._update()
        if self._session is None:
            raise ValueError("This explorer is closed. Open another with explore().")
        result = self._session.wait(timeout)
        if self._depth and (self.depth or self._depth_alone):
            self._depth.latest.wait(timeout)
        if self.feature is not None and self._inspector:
            self._inspector.latest.wait(timeout)
        return result

    def repair(self) -> Repairer:
        """The repair widget for the chosen model, once its result is finished."""
        from invwidgets.repairs.inputs import briefed
        from invwidgets.result import findings_of
        from invwidgets.widgets.repair import Repairer

        findings, workspace, request = (
            findings_of(self.wait()),
            self._workspace,
            self._requests()[0],
        )
        data, model = workspace.datasets[request.data], workspace.models[request.model]
        about = (workspace.tap_of(request), workspace.sweep_of(request), workspace.device)
        task = briefed(findings, model, data.images, data.order, *about)
        return Repairer(task, self, self._background)

    def add_model(self, model: Any, name: str | None = None, *, beside: str | None = None) -> str:
        """Show one more model, with the one called `beside` pinned. Returns its name."""
        pinned = self.pinned if beside is None else one_of("model", beside, self._workspace.models)
        name = self._workspace.add_model(model, name)
        with self._as_one():
            self.pinned, self.model = pinned, name
        return name

    def view(self, name: str) -> ipw.DOMWidget:
        """One view as a widget of its own, which follows this one.

        `name` is "depth", "matrix", "layers", "cka", "classes", "images", "fragile", "behavior",
        "associativity", "transfer", "check" or "verdict".
        """
        if one_of("view", name, ("depth", *VIEWS)) != "depth":
            return super().view(name)
        self._depth_alone = True
        self._update()
        assert self._depth is not None
        return self._depth.sheet()

    def cancel(self) -> None:
        """Stop the work. What is done stays on show."""
        if self._session is None:
            self._update()
        if self._session:
            self._session.cancel()
        if self._depth:
            self._depth.latest.cancel()

    def refresh(self) -> None:
        """Resume after `cancel` or an error; after a finished run, compute everything anew."""
        self._update(again=True)

    def close(self) -> None:
        """Stop the work, remove the widget, and free its models, images and caches."""
        session, self._session, self._closed = self._session, None, True
        if session:
            session.close()
        depth, self._depth = self._depth, None
        if depth:
            depth.close()
        inspector, self._inspector = self._inspector, None
        if inspector:
            inspector.latest.close()
        super().close()
        for name in ("_workspace", "_controls"):
            self.__dict__.pop(name, None)

    def __repr__(self) -> str:
        return f"<invwidgets explorer: {self.model} under {self.transform}>"

    def _class_names(self) -> Sequence[str]:
        labels = self._workspace.datasets[self.data].images.labels
        return labels.names if labels else self._stand_ins

    def _displayed(self) -> None:
        if self._session:
            self._session.displayed()

    def _choose(self, name: str, value: Any) -> None:
        try:
            setattr(self, name, value)
        except (TypeError, ValueError) as error:
            self._complain(str(error))
        else:
            self._update()

    def _complain(self, message: str) -> None:
        if self._session:
            self._session.complain(message)

    def _uploaded(self, images: ImageSet) -> None:
        # An upload has no arguments, so broken images are left out, and the notes name them.
        self.data = self._workspace.add_data(images, None, skip_broken=True)

    def _update(self, again: bool = False) -> None:
        from invwidgets.widgets.explorer.session import Outlets, Session

        with self._lock:
            if self._closed:
                return
            session = self._session = self._session or Session(
                self._workspace,
                Outlets(
                    self._publish, self._controls.progress.show, self._show_subject, self._still
                ),
                self._background,
            )
        session.update(self._choices, again)
        self._update_depth(again)
        self._update_inspector()

    def _update_inspector(self) -> None:
        finished = self._session.finished if self._session and self.feature is not None else None
        if finished is None or self.feature >= finished[1].info.width:
            if self._inspector:
                self._inspector.hide()
            return
        from invwidgets.widgets.inspector import Inspector, lens_maker

        with self._lock:
            if self._inspector is None:
                self._inspector = Inspector(self._background, lambda: self._choose("feature", None))
                self.children = [*self.children, self._inspector.box]
            inspector = self._inspector
        prepare = partial(lens_maker, self._workspace, *finished)
        inspector.open(finished[1], prepare, self.feature, self.sparsity)

    def _update_depth(self, again: bool) -> None:
        wanted = self.depth or self._depth_alone
        with self._lock:
            if self._closed or not (wanted or self._depth):
                return
            if self._depth is None:
                from invwidgets.widgets.explorer.depth import Depth

                self._depth = Depth(self._workspace, self._background, self._open_layer)
                # Added once and then only hidden, so that the board is never built anew.
                self.children = [*self.children, self._depth.sheet().add_class("iw-depth")]
            depth = self._depth
        depth.sheets[0].layout.display = None if self.depth else "none"
        if wanted:
            step = self.cell[1] if self.cell else self._step_count() - 1
            depth.update(self._requests()[0], step, bool(self.fixed_scale), again)
        else:
            depth.stop()

    def _open_layer(self, layer: str | None, step: int) -> None:
        request = self._requests()[0]
        self._choose("cell", (axis_of(self._workspace.sweep_of(request)).step(None), step))
        self._choose("layer", layer)

    def _choices(self) -> tuple[list[Request], ViewOptions]:
        self._show_controls()
        return self._requests(), self._viewpoint()

    def _show_controls(self) -> None:
        self._controls.show(self, self.code)
        self._controls.inputs.show_viewing(self, self._divergences, self._class_names())

    def _show_subject(self, info: AnalysisInfo, layer: str | None) -> None:
        """Offer what only a run can tell: the model's layers, and any stand-in classes."""
        self._controls.show_layers([(each.name, each.shape) for each in info.layers], layer)
        self._width = info.width
        if self.feature is not None:
            self._update_inspector()
        if self._stand_ins != info.class_names:
            self._stand_ins = info.class_names
            self._controls.inputs.show_viewing(self, self._divergences, self._class_names())
