"""The explorer widget.

A change runs one way: from the traits to immutable requests and view options in `_update`, through
the service's task to immutable outcomes, and from those to cards in `_draw`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import ipywidgets as ipw

from invwidgets.analysis.diagnosis import diagnosis_of
from invwidgets.data.images import ImageSet
from invwidgets.metrics.names import Divergence
from invwidgets.models.names import summary as builtin_summary
from invwidgets.runtime.limits import release_memory
from invwidgets.study import columns_for_uploads, for_an_upload
from invwidgets.transforms.builtin import geometry_of
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import one_of
from invwidgets.views.analysis import VIEWS
from invwidgets.views.scene import ModelView
from invwidgets.widgets import host
from invwidgets.widgets.explorer import codegen
from invwidgets.widgets.explorer.controls import Controls
from invwidgets.widgets.explorer.first_picture import first_picture
from invwidgets.widgets.explorer.neighbors import neighbors
from invwidgets.widgets.explorer.state import ExplorerState
from invwidgets.widgets.explorer.viewer import hidden_controls
from invwidgets.widgets.explorer.workspace import Request, Workspace
from invwidgets.widgets.model_picker import ModelPicker
from invwidgets.widgets.tasks import IdleTask, LatestTask, TaskStatus
from invwidgets.widgets.uploader import Uploader

if TYPE_CHECKING:
    from invwidgets.analysis.findings import AnalysisInfo, Findings
    from invwidgets.repairs.inputs import RepairSource
    from invwidgets.result import Result
    from invwidgets.widgets.explorer.depth import DepthPanel
    from invwidgets.widgets.explorer.service import AnalysisService, Outcome
    from invwidgets.widgets.inspector import Inspector
    from invwidgets.widgets.one_image import OneImage, Subject

_NO_PART_IN_THE_PICTURE = {"background", "cache", "depth", "device", "hide"}


class Explorer(ExplorerState):
    """Controls and linked views. Make one with `explore`.

    Each control is a trait, which can be set, observed and linked. A bad value changes nothing.
    """

    _opens_images = True
    # These need torch, so `_start` makes them once the controls are on show.
    _service: AnalysisService
    _analysis: LatestTask[tuple[Outcome, ...]]
    _depth: DepthPanel
    _inspector: Inspector

    def __init__(
        self,
        workspace: Workspace,
        make_repairer: Callable[[RepairSource, Request, str], Any] | None = None,
        *,
        divergence: Divergence = "response",
        samples: int | None = None,
        depth: bool = False,
        background: bool | None = None,
        state: object = None,
        hide: Iterable[str] = (),
        arguments: dict[str, codegen.Code] | None = None,
        hosts_repairs: bool = True,
        confidence: float = 0.95,
    ) -> None:
        self._confidence, self._hosts_repairs = confidence, hosts_repairs
        hidden = hidden_controls(hide) | ({"code"} if arguments is None else set())
        super().__init__(
            workspace,
            divergence=divergence,
            samples=samples,
            depth=depth,
            background=background,
            state=state,
        )
        self._arguments, self._given_models = arguments or {}, set(workspace.models)
        self._make_repairer, self._started, self._depth_detached = make_repairer, False, False
        self._asked: list[Request] = []
        self._view, self._feature, self._complaint = self._view_options(), self.feature, ""
        self._offered: AnalysisInfo | None = None  # whose layers and classes the controls list
        self._repairers: dict[Request, ipw.Widget] = {}  # those that the button has opened
        self._image: OneImage | None = None
        self._image_sweep: tuple[object, Any] = None, None
        self._subjects: dict[Request, Subject] = {}
        self._idle: IdleTask | None = None
        # Only in a kernel is it known when the user's own code rests.
        self._cells = host.cells() if self._worker.background and host.kernel() else None
        options = workspace.study_options
        uploader = Uploader(self._uploaded, self._complain, columns_for_uploads(options))
        self._picker = ModelPicker(self._new_task, options.device, self._add_picked)
        self._controls = Controls(
            workspace, self._choose, self.cancel, self.refresh, uploader, self._picker, hidden
        )
        self._show_controls()
        self.children = [self._controls.box, self._new_grid(VIEWS)]
        is_default = arguments is not None and set(arguments) <= _NO_PART_IN_THE_PICTURE
        shipped = first_picture(self._requests(), self._view) if is_default else None
        # What the shipped cards answer, for as long as they are on show.
        self._shipped_for = (self._requests(), self._view) if shipped else None
        if shipped:
            self._grids[0].show_shipped(shipped)
        if self._cells and "invwidgets.result" not in sys.modules:
            # The first import takes seconds. On a thread, it could collide with the user's own.
            host.after_cell(self._update)
        else:
            self._update()

    @property
    def code(self) -> str:
        """The line of Python that opens an explorer in this state."""
        self._check_open()
        changes, missing = self._changed_traits(), []
        if changes.pop("data", None):
            missing.append(f"the images {self.data!r}")
            changes = {key: v for key, v in changes.items() if key not in ("samples", "class_name")}
        for trait, dependents in (("model", ("layer", "feature")), ("pinned", ("pinned_layer",))):
            if changes.get(trait) not in (None, *self._given_models):
                missing.append(f"the added model {changes.pop(trait)!r}")
                changes = {key: v for key, v in changes.items() if key not in dependents}
        if self._window != (0, 1):
            missing.append("the zoom of the sparse layers")
        if "divergence" in changes:
            changes["divergence"] = self._divergences[self.divergence]
        state = {key: codegen.Code.of(value) for key, value in changes.items()}
        return codegen.explore_call(self._arguments, state, missing)

    def wait(self, timeout: float | None = None) -> Result:
        """Return the finished result of the chosen model, or raise what stopped it.

        After `cancel` that is `concurrent.futures.CancelledError`, and after `timeout` seconds
        `TimeoutError`. An interrupt cancels the work.
        """
        self._check_open()
        if not self._started:
            self._update()
        if self._picker.task:
            self._picker.task.wait(timeout)
        analysis, depth, inspector = self._analysis, self._depth.task, self._inspector.task
        try:
            status = analysis.wait(timeout)
            self._check_open()
            if error := status.error or self._drawing_error:
                raise error
            if not (status.outcome and status.outcome[0].complete):
                raise CancelledError("The analysis was cancelled. Call refresh() to resume it.")
            if self.depth or self._depth_detached:
                depth.result(timeout)
            if self.feature is not None and self.feature < (self._width or 0):
                inspector.result(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise
        with self._worker.updating():
            outcome = self._joined_with_depth(status.outcome[0])
        return outcome.result

    def repair(self) -> Any:
        """The repair widget for the chosen model, once its result is finished."""
        source, request = self._repair_source(self.wait()._findings), self._requests()[0]
        assert self._make_repairer is not None
        return self._make_repairer(source, request, "switch_off")

    def add_model(self, model: Any, name: str | None = None) -> str:
        """Show one more model. Returns its name."""
        self._check_open()
        self.model = name = self._workspace.add_model(model, name)
        return name

    def view(self, name: str) -> ipw.DOMWidget:
        """One view as a widget of its own, which follows this one.

        `name` is "depth", "matrix", "layers", "cka", "split", "causes", "diagnosis", "classes",
        "images", "fragile", "hubs", "behavior", "associativity", "transfer", "preview", "check",
        "slices", "verdict" or "notes".
        """
        if one_of("view", name, ("depth", *VIEWS)) != "depth":
            return super().view(name)
        self._check_open()
        self._depth_detached = True
        self._update()
        with self._worker.updating():
            self._detached.append(self._depth.new_grid())
            return self._detached[-1]

    def cancel(self) -> None:
        """Stop the work. What is done stays on show."""
        if not self._started:
            self._update()
        with self._worker.updating():
            if not self._closed:
                self._analysis.cancel()
                self._depth.task.cancel()
                self._stop_idle_work()

    def refresh(self) -> None:
        """Resume after `cancel` or an error; after a finished run, compute everything anew."""
        self._update(again=True)

    def __repr__(self) -> str:
        return f"<invwidgets explorer: {self.model} under {self.transform}>"

    def _start(self) -> None:
        from invwidgets.runtime.devices import within_cores
        from invwidgets.widgets.explorer.depth import DepthPanel
        from invwidgets.widgets.explorer.service import AnalysisService, Outcome
        from invwidgets.widgets.inspector import Inspector

        self._service, self._analysis = AnalysisService(self._workspace), self._new_task(self._draw)
        self._depth = DepthPanel(self._new_task, self._open_layer, self._follow_depth)
        self._with_depth = lru_cache(1)(Outcome.with_depth)
        if cells := self._cells:
            self._idle = IdleTask(self._worker, within_cores, lambda: cells.running)
            self._tasks.append(self._idle)
        self._inspector = Inspector(self._new_task, lambda: self._choose("feature", None))
        self._detached.append(self._inspector.box)
        self._started = True

    def _update(self, again: bool = False) -> None:
        """Start the work that the traits need, and draw. With `again`, even if it is the same."""
        with self._worker.updating():
            if self._closed:
                return
            if not self._started:
                self._start()
            requests, self._view = self._requests(), self._view_options()
            self._feature, self._complaint = self.feature, ""
            self._stop_idle_work()
            self._show_controls()
            if again and self._is_finished():
                self._service.forget()
                self._subjects = {}
            finished = self._analysis.status.state == "done"
            lacks_model = finished and self.feature is not None and self._service.model is None
            if again or lacks_model or requests != self._asked:
                self._ask(requests)
            else:
                self._draw()
            self._update_depth(requests[0], again)
            self._follow_with_image()

    def _is_finished(self) -> bool:
        tasks: list[LatestTask[Any]] = [self._analysis]
        if self.depth or self._depth_detached:
            tasks.append(self._depth.task)
        return all(task.status.state == "done" for task in tasks)

    def _ask(self, requests: list[Request]) -> None:
        self._asked = requests
        self._fallback.task.cancel()
        try:
            self._service.analyze(requests, self._analysis, keep_model=self.feature is not None)
        except Exception as error:  # It belongs in the widget, like those of the work itself.
            self._analysis.fail(error)

    def _update_depth(self, request: Request, again: bool) -> None:
        if not (self.depth or self._depth_detached):
            self._depth.stop()
        else:
            if not self._depth.grids:
                # Added once and then only hidden, so that the other views are never built anew.
                self.children = [*self.children, self._depth.new_grid().add_class("iw-depth")]
            step = self.cell[1] if self.cell else self._step_count() - 1
            self._depth.follow(self._service, request, step, bool(self.fixed_scale), again)
        if self._depth.grids:
            self._depth.grids[0].layout.display = None if self.depth else "none"

    def _draw(self) -> None:
        """Show the analysis's status, as the last `_update` asked. It may run on the worker."""
        status = self._analysis.status
        outcomes, models = status.outcome or (), []
        if outcomes:
            outcomes = (self._joined_with_depth(outcomes[0]), *outcomes[1:])
        if outcomes and outcomes[0].findings:
            known = [outcome for outcome in reversed(outcomes) if outcome.findings]
            is_stopped = status.state == "cancelled"
            models = [self._model_view(e, e is not outcomes[0], is_stopped) for e in known]
            self._offer(outcomes[0].findings.info, outcomes[0].request.layer)
        is_unfinished = status.state == "working" and not (outcomes and outcomes[0].complete)
        if not is_unfinished or self._complaint or self._shipped_for != (self._asked, self._view):
            self._shipped_for = None
        if self._shipped_for is None or len(self._grids) > 1:
            with self._grids[0].hold_sync():
                self._show_views(models, self._view, status.state, status.error, self._complaint)
                if outcomes and outcomes[0].preview:
                    self._grids[0].show_preview(outcomes[0].preview)
        self._show_progress()
        self._show_feature(outcomes[0] if outcomes else None)
        if self._idle and status.state == "done" and self._asked:
            self._service.work_ahead(neighbors(self._workspace, self._asked[0]), self._idle)

    def _show_progress(self) -> None:
        """That of the analysis, and once it is done that of any depth profile."""
        status: TaskStatus[Any] = self._analysis.status
        if status.state == "done" and (self.depth or self._depth_detached):
            status = status if self._depth.task.status.state == "done" else self._depth.task.status
        self._controls.progress.show(status)

    def _show_image(self, shown: bool) -> None:
        """Open or hide the panel of one image. It keeps what it shows."""
        from invwidgets.widgets.one_image import OneImage

        if shown and self._image is None:
            self._image = OneImage(self._worker.background).add_class("iw-revealed")
            self.children = [*self.children, self._image]
        if self._image:
            self._image.layout.display = None if shown else "none"
        with self._controls.inputs.writing():
            self._controls.image.value = shown
        self._update()

    def _follow_with_image(self) -> None:
        if self._image is None or not self._controls.image.value:
            return
        from invwidgets.widgets.one_image import Setting, Subject

        subjects, sweep = {}, self._workspace.sweep_of(self._asked[0])
        if self._image_sweep[0] != _sweep_part(self._asked[0]):
            self._image_sweep = _sweep_part(self._asked[0]), sweep
        for request in self._asked:
            # The task does not depend on the sweep, unless that crops the untransformed images.
            key = request if "crop" in (request.sampling or ()) else _without_sweep(request)
            subjects[key] = self._subjects.get(key) or Subject(
                request.model, object(), *self._service.scorer_maker(request)
            )
        self._subjects, name = subjects, sweep.name
        outcomes = self._analysis.status.outcome
        findings = outcomes[0].findings if outcomes and outcomes[0].complete else None
        self._image.follow(
            Setting(
                subjects=list(subjects.values()),
                data=self._workspace.datasets[self.data],
                sweeps={name: self._image_sweep[1]},
                examples={name: findings.fragile_examples} if findings else {},
            ),
            name,
        )

    def _stop_idle_work(self) -> None:
        if self._idle:
            self._idle.cancel()

    def _follow_depth(self) -> None:
        if self._depth.task.status.state == "done":
            self._draw()
        else:
            self._show_progress()

    def _joined_with_depth(self, outcome: Outcome) -> Outcome:
        """`outcome` with its depth profile, if that is finished. Asked twice, it is the same."""
        return self._with_depth(outcome, self._depth.finished(outcome.request))

    def _repair_source(self, findings: Findings) -> RepairSource:
        from invwidgets.repairs.inputs import RepairInputs, RepairSource

        workspace, request = self._workspace, self._requests()[0]
        inputs = RepairInputs.checked(
            findings,
            workspace.models[request.model],
            workspace.datasets[request.data],
            workspace.study_options_of(request),
            (workspace.sweep_of(request),),
            self._service.cache,
        )
        return RepairSource.of(inputs)

    def _show_sweep(self, sweep: Sweep) -> None:
        """Go to the transform of `sweep`, with its range, its steps and its border."""
        with self._one_change():
            self.transform, geometry = sweep.name, geometry_of(sweep)
            with self.hold_trait_notifications():
                self.range = float(sweep.values.min()), float(sweep.values.max())
                self.steps = len(sweep)
            if geometry:
                self.border, self.interpolation = geometry.border, geometry.interpolation

    def _show_repair(
        self,
        name: str,
        original: str,
        data: str,
        layers: tuple[str | None, str | None],
        sweep: Sweep,
    ) -> None:
        """Compare a repair with its `original` on the images called `data`, each at its layer."""
        with self._one_change():
            self.data, self.pinned, self.model = data, original, name
            self.pinned_layer, self.layer = layers
            self._show_sweep(sweep)

    def _picked(self, card: str, row: int, column: int) -> None:
        """Open the repair, with the cure that the diagnosis advises. Earlier ones are kept."""
        outcomes = self._analysis.status.outcome if self._started else None
        if not (outcomes and outcomes[0].findings and outcomes[0].complete):
            self._complain("The analysis is still running. Press the button again when it is done.")
            return
        request, findings = outcomes[0].request, outcomes[0].findings
        is_enough = diagnosis_of(findings).advice != "retrain"
        action = findings.task_kind.cure if is_enough else "switch_off"
        self._repairers = {key: each for key, each in self._repairers.items() if each.comm}
        if request not in self._repairers or not self._hosts_repairs:
            try:
                assert self._make_repairer is not None
                repairer = self._make_repairer(self._repair_source(findings), request, action)
            except (TypeError, ValueError) as error:
                self._complain(str(error))
                return
            if self._hosts_repairs:
                self._repairers[request] = repairer.add_class("iw-below").add_class("iw-revealed")
                self.children = [*self.children, repairer]
        for key, each in self._repairers.items():
            each.layout.display = None if key == request else "none"

    def _model_view(self, outcome: Outcome, pinned: bool, is_stopped: bool) -> ModelView:
        assert outcome.findings is not None and outcome.pictures is not None
        model, layer = self._workspace.models[outcome.request.model], outcome.findings.info.layer
        summary = builtin_summary(model) if isinstance(model, str) else ""
        if not summary:
            summary = outcome.findings.info.description
        elif outcome.request.layer is not None:
            summary = f"{summary}; {layer}"
        return ModelView(
            outcome.findings,
            summary,
            pinned,
            outcome.pictures,
            self._make_repairer is not None,
            self._workspace.remarks_under.get((outcome.request.model, outcome.request.transform))
            or self._workspace.remarks.get(outcome.request.model, ""),
            is_stopped and not outcome.complete,
        )

    def _offer(self, info: AnalysisInfo, layer: str | None) -> None:
        """List what only a run can tell: the model's layers, and the names of any pseudo-labels."""
        self._width, self._pseudo_classes = info.width, info.class_names
        if info is not self._offered:
            self._offered = info
            self._controls.show_layers([(each.name, each.shape) for each in info.layers], layer)
            self._controls.inputs.show_viewing(self, self._divergences, self._class_names())

    def _show_feature(self, outcome: Outcome | None) -> None:
        feature, model = self._feature, self._service.model
        findings = outcome.findings if outcome and outcome.complete else None
        if feature is None or findings is None or model is None or feature >= findings.info.width:
            self._inspector.hide()
            return
        if self._inspector.box not in self.children:
            self.children = [*self.children, self._inspector.box]
        make_report = self._service.report_maker()
        self._inspector.open(findings, make_report, feature, self._view.row, model.shared)

    def _show_controls(self) -> None:
        self._controls.show(self, self.code)
        self._controls.inputs.show_viewing(self, self._divergences, self._class_names())

    def _choose(self, name: str, value: Any) -> None:
        """Set a trait from the browser, where an exception would go unseen."""
        try:
            if name in ("image", "one_image"):
                self._show_image(bool(value))
                if self._image and name == "image":
                    self._image.open(*value)
                return
            setattr(self, name, value)
        except (TypeError, ValueError) as error:
            self._complain(str(error))
        else:
            if self._complaint:  # The control is back at the trait's value, so nothing changed.
                self._update()

    def _complain(self, message: str) -> None:
        """Show why something from the browser was refused."""
        with self._worker.updating():
            if self._started and not self._closed:
                self._complaint = message
                self._draw()

    def _uploaded(self, sets: list[ImageSet]) -> None:
        """Offer each set that has enough images, and go to the first."""
        names, errors, options = [], [], self._workspace.study_options
        for each in sets:
            try:
                names.append(self._workspace.add_data(for_an_upload(each, options)))
            except ValueError as error:
                errors.append(error)
        if not names:
            raise errors[0]
        self.data = names[0]

    def _add_picked(self, name: str, model: Any) -> None:
        if name not in self._workspace.models:
            self._workspace.picked.add(self._workspace.add_model(model, name))
        self.model = name

    def _open_layer(self, layer: str | None, step: int) -> None:
        reference = axis_of(self._workspace.sweep_of(self._requests()[0])).step(None)
        with self._one_change():
            self._choose("cell", (reference, step))
            self._choose("layer", layer)

    def _release(self) -> None:
        super()._release()
        self._repairers, self._subjects, self._image, self._make_repairer = {}, {}, None, None
        self._drop("_workspace", "_controls", "_service", "_depth", "_inspector", "_with_depth")
        release_memory()


def _sweep_part(request: Request) -> object:
    return request.transform, request.range, request.steps, request.sampling


def _without_sweep(request: Request) -> Request:
    nothing: dict[str, Any] = dict.fromkeys(["transform", "range", "steps", "sampling", "l1_ratio"])
    return replace(request, measure="", **nothing)
