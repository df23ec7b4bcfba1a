"""The repair widget.

Its state is one immutable `_Request`. One task reads the features and fine-tunes, another turns the
request into cards, and both run on the widget's one thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ipywidgets as ipw

from invwidgets.metrics.names import MERGES
from invwidgets.repairs.api import check_off
from invwidgets.repairs.cards import before_and_after, listed_features, path_card, ranking_card
from invwidgets.repairs.finetune import FineTuneOptions
from invwidgets.repairs.inputs import RepairData, RepairInputs, repair_inputs
from invwidgets.repairs.result import Repair, carry_out, summarize
from invwidgets.repairs.search import ACTIONS, PATH_ACTIONS, Plan, PlanScore, RepairSearch
from invwidgets.result import Result
from invwidgets.runtime.progress import CancelCheck
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, passes_options_to, whole
from invwidgets.views.cards import Card
from invwidgets.views.feature import FeatureReport
from invwidgets.views.mpl import draw
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.explorer.widget import Explorer
from invwidgets.widgets.explorer.workspace import Workspace
from invwidgets.widgets.inputs import Inputs, styled
from invwidgets.widgets.inspector import Inspector
from invwidgets.widgets.progress import ProgressBar
from invwidgets.widgets.tasks import LatestTask, Progress, Run, Work

# The menu's captions, each with its action and way to merge.
_HEADS = {
    "the original": ("switch_off", None),
    "selected: fitted untransformed": ("select", None),
    "merged by magnitude": ("merge", "magnitude"),
    "merged by max": ("merge", "max"),
    "combined: fitted on the sweep": ("combine", None),
    "dense, fitted on the sweep": ("refit", None),
    "fine-tuned copy": ("fine_tune", None),
}
_BUDGETS = (0.0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2)
_COUNTS_OFF = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)
# For each of the widget's methods, its button's caption and icon.
_BUTTONS = {
    "recommend": ("Recommend", "magic"),
    "fine_tune": ("Fine-tune", "cogs"),
    "undo": ("Undo", "undo"),
    "add_to_explorer": ("Add to explorer", "plus"),
}


@dataclass(frozen=True, kw_only=True)
class _Request:
    """What the user has chosen."""

    plans: tuple[Plan, ...] = (Plan(),)  # the last is in force, and the others are for undo
    budget: float | None = None  # the drop in accuracy that chose the last plan's row, if one did
    feature: int | None = None  # the one that is open

    @property
    def plan(self) -> Plan:
        return self.plans[-1]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Outcome:
    """The cards for one request."""

    comparison: list[Card]
    features: list[Card]
    listed: list[int]  # the feature in each row of the ranking
    summary: str


class _Controls:
    """The menus and buttons. A click calls `press` with the name of the widget's method."""

    def __init__(self, inputs: Inputs, progress: ProgressBar, press: Callable[[str], None]) -> None:
        self._inputs = inputs
        inputs.add("head", ipw.Dropdown())
        inputs.add("row", ipw.SelectionSlider(options=["…"]))
        inputs.add("budget", ipw.Dropdown())
        budgets = [(f"{100 * drop:g} pt", drop) for drop in _BUDGETS]
        inputs.show("budget", None, [("none", None), *budgets])
        inputs.add("costliest", ipw.SelectionSlider(options=[0]))
        inputs.add("refit", ipw.Dropdown(options=[("keep the weights", False), ("refit", True)]))
        self._buttons = {}
        for name, (caption, icon) in _BUTTONS.items():
            self._buttons[name] = button = ipw.Button(description=caption, icon=icon)
            button.on_click(lambda _, name=name: press(name))
        for widget in (*inputs.widgets.values(), *self._buttons.values()):
            styled(widget, "iw-steady-button").disabled = True
        toolbar = styled(ipw.Box([*self._buttons.values(), progress.box]), "iw-toolbar")
        self.rows = inputs.row(*inputs.widgets), toolbar

    def show(self, search: RepairSearch, request: _Request, busy: bool) -> None:
        """Agree with `request`. While `busy`, no other fine-tuning can start."""
        inputs, plan, rows = self._inputs, request.plan, len(search.heads.lambdas)
        heads = [item for item in _HEADS.items() if search.fine_tuned or item[1][0] != "fine_tune"]
        inputs.show("head", (plan.action, plan.merge if plan.action == "merge" else None), heads)
        inputs.show("row", plan.row, [(f"λ {row + 1} of {rows}", row) for row in range(rows)])
        inputs.show("budget", request.budget)
        counts = {count for count in _COUNTS_OFF if count < search.data.info.width}
        inputs.show("costliest", len(plan.off), sorted({*counts, len(plan.off)}))
        inputs.show("refit", plan.refit)
        on_path, linear = plan.action in PATH_ACTIONS, plan.action != "fine_tune"
        usable = {"head": True, "row": on_path, "budget": on_path}
        for name, widget in inputs.widgets.items():
            widget.disabled = not usable.get(name, linear)
        unusable = {"undo": len(request.plans) == 1, "fine_tune": busy}
        for name, button in self._buttons.items():
            button.disabled = unusable.get(name, False)


class Repairer(CardWidget):
    """Make one with `explore_repair`, or an explorer's `repair`. Its methods are its buttons."""

    def __init__(
        self,
        inputs: RepairInputs,
        explorer: Explorer | None,
        background: bool | None,
        first_action: str = "switch_off",
    ) -> None:
        super().__init__(background)
        self._first_action = first_action
        self._name, self._explorer = inputs.findings.info.model, explorer
        self._search: RepairSearch | None = None
        self._request, self._complaint = _Request(), ""
        self._recommended: tuple[Plan, list[PlanScore]] | None = None
        self._computing: LatestTask[RepairSearch] = self._new_task(self._draw)
        self._scoring: LatestTask[_Outcome] = self._new_task(self._draw)
        self._shown: _Outcome | None = None
        self._progress = ProgressBar(self.cancel, lambda: self._compute(*self._last_work))
        self._controls = _Controls(self._inputs, self._progress, self._press)
        self._lay_out(*self._controls.rows)
        self._feature_grid = CardGrid(self._picked)
        self._inspector = Inspector(self._new_task, partial(self.open_feature, None))
        self.children = [*self.children, self._feature_grid, self._inspector.box]
        self._compute(partial(self._read, inputs), Progress(0, len(inputs.sweep), "transforms"))

    def wait(self, timeout: float | None = None) -> Repair:
        """The repair on show, once any running work has ended; or raise what stopped that."""
        self._check_open()
        if error := self._computing.wait(timeout).error:
            raise error
        search = self._ready()
        self._scoring.result(timeout)
        if self._request.feature is not None:
            self._inspector.task.result(timeout)
        plan = self._request.plan
        return carry_out(search, plan, self._scores_if_recommended(plan))

    def choose(self, action: str, *, row: int | None = None, merge: str | None = None) -> None:
        """Take another head. The actions are those of `repair`, and `row` counts λ from 0."""
        search, plan = self._ready(), self._request.plan
        if one_of("action", action, ACTIONS) == "fine_tune" and search.fine_tuned is None:
            raise ValueError("There is no fine-tuned copy yet. Call fine_tune() first.")
        rows = len(search.heads.lambdas)
        row = plan.row if row is None else whole("row", row, -rows, rows - 1) % rows
        merge = one_of("merge", merge or plan.merge, MERGES)
        self._take(replace(plan, action=action, row=row, merge=merge))

    def switch_off(self, off: int | Iterable[int], *, refit: bool | None = None) -> None:
        """Have just these features off: a list, or a count of the costliest."""
        search, plan = self._ready(), self._request.plan
        if plan.action == "fine_tune":
            raise ValueError("The fine-tuned copy has features of its own. Choose another head.")
        features = search.features_off(check_off(off, search.data.info.width))
        self._take(replace(plan, off=features, refit=plan.refit if refit is None else bool(refit)))

    def open_feature(self, feature: int | None) -> None:
        """Show one feature up close; None closes it."""
        last = self._ready().data.info.width - 1
        self._update(feature=None if feature is None else whole("feature", feature, 0, last))

    def recommend(self) -> None:
        """Take what the automatic mode of `repair` would."""
        search = self._ready()
        self._recommended = self._recommended or search.recommend()
        plan = self._recommended[0]
        self._take(
            plan if plan.action in PATH_ACTIONS else replace(plan, row=search.heads.last_row)
        )

    def fine_tune(self, epochs: int | None = None, learning_rate: float | None = None) -> None:
        """Start training a copy of the original. It is shown when it is done."""
        search = self._ready()
        options = FineTuneOptions(epochs=epochs, learning_rate=learning_rate)

        def work(run: Run) -> Iterator[RepairSearch | None]:
            for done, steps in search.fine_tune(options, run.check_cancelled):
                run.report(Progress(done, steps, "training steps"))
                yield None
            with self._worker.updating():
                run.check_cancelled()
                self._take(replace(self._request.plan, action="fine_tune"))

        self._compute(work)

    def cancel(self) -> None:
        """Stop the running work. What is on show stays."""
        self._computing.cancel()

    def undo(self) -> None:
        """Go back one change."""
        with self._worker.updating():
            self._check_open()
            self._update(plans=self._request.plans[:-1] or self._request.plans, budget=None)

    def add_to_explorer(self) -> Explorer:
        """Show the repaired model beside the original. Without an explorer, one opens below."""
        search = self._ready()
        inputs, model = search.data.inputs, carry_out(search, self._request.plan).model
        if self._explorer is None or self._explorer.comm is None:
            models, device = {self._name: inputs.model.call}, inputs.model.device
            workspace = Workspace(models, inputs.sweep, inputs.extraction, inputs.options, device)
            groups = inputs.order.groups[inputs.order.indices.argsort()]
            workspace.add_data(inputs.images, groups, skip_broken=True)
            self._explorer = Explorer(
                workspace, samples=len(inputs.findings.indices), background=self._worker.background
            )
            self.children = [*self.children, self._explorer.add_class("iw-below")]
        self._explorer.add_model(model, f"{self._name} (repaired)", beside=self._name)
        return self._explorer

    def __repr__(self) -> str:
        return f"<invwidgets repair of {self._name}: {self._request.plan}>"

    def _ready(self) -> RepairSearch:
        """The search, once the features are read."""
        self._check_open()
        search = self._search
        if search is None:
            error, search = self._computing.wait().error, self._search
            if search is None:
                raise error or CancelledError("Reading was cancelled. Press Resume to go on.")
        return search

    def _compute(self, work: Work[RepairSearch], progress: Progress | None = None) -> None:
        self._last_work = work, progress
        self._computing.start(work, progress=progress)

    def _read(self, inputs: RepairInputs, run: Run) -> Iterator[RepairSearch]:
        steps = len(inputs.sweep)
        data = RepairData(
            inputs,
            run.check_cancelled,
            lambda done: run.report(Progress(done, steps, "transforms")),
        )
        search = RepairSearch(data)
        with self._worker.updating():
            run.check_cancelled()
            self._search = search
            actions = dict.fromkeys(["switch_off", self._first_action])
            self._update(plans=tuple(Plan(each, row=search.heads.last_row) for each in actions))
        yield search

    def _take(self, plan: Plan, budget: float | None = None) -> None:
        with self._worker.updating():
            plans = self._request.plans
            self._update(plans=plans if plan == plans[-1] else (*plans, plan), budget=budget)

    def _update(self, **changes: Any) -> None:
        """Change those fields of the request, and have its cards made."""
        with self._worker.updating():
            search = self._search
            if search is None:
                return
            self._request = request = replace(self._request, **changes)
            self._complaint = ""
            recommended = self._scores_if_recommended(request.plan) is not None
            self._scoring.start(lambda _: iter([_score(search, request, recommended)]))
            if request.feature is None:
                self._inspector.hide()
            else:
                row, findings = (
                    min(request.plan.row, search.heads.last_row),
                    search.data.inputs.findings,
                )
                self._inspector.open(findings, partial(_report, search.data), request.feature, row)

    def _scores_if_recommended(self, plan: Plan) -> list[PlanScore] | None:
        if self._recommended and self._recommended[0].essentials == plan.essentials:
            return self._recommended[1]
        return None

    def _draw(self) -> None:
        computing, scoring, search = self._computing.status, self._scoring.status, self._search
        self._progress.show(computing)
        if search:
            self._controls.show(search, self._request, busy=computing.state == "working")
        # The last cards stay until the next are made, which mostly takes a moment.
        is_new = scoring.outcome is not None and scoring.outcome is not self._shown
        self._shown = shown = scoring.outcome or self._shown
        state = scoring.state if computing.state == "done" else computing.state
        message = self._complaint or computing.message or scoring.message
        self._grid.show(shown.comparison if shown else None, state, message)
        if shown:
            self._feature_grid.show(shown.features, state)
            if is_new:
                self._keep_picture(partial(draw, shown.comparison), shown.summary)

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:  # In a callback, it would go unseen.
            with self._worker.updating():
                self._complaint = str(error)
                self._draw()

    def _press(self, method: str) -> None:
        self._guarded(getattr(self, method))

    def _choose(self, name: str, value: Any) -> None:
        plan, search = self._request.plan, self._ready()
        actions: dict[str, Callable[[], None]] = {
            "head": lambda: self.choose(value[0], merge=value[1]),
            "row": lambda: self.choose(plan.action, row=value),
            "budget": lambda: self._take(search.best_row(plan, None, value), value),
            "costliest": lambda: self.switch_off(value),
            "refit": lambda: self.switch_off(plan.off, refit=value),
        }
        self._guarded(actions[name])

    def _picked(self, card: str, row: int, column: int) -> None:
        if self._shown is None or card not in ("path", "ranking"):
            return
        feature = self._ready().ranked[column] if card == "path" else self._shown.listed[row]
        if card == "ranking" and column == 0:
            self._guarded(partial(self.switch_off, set(self._request.plan.off) ^ {feature}))
        else:
            self.open_feature(feature)

    def _release(self) -> None:
        self._search = self._shown = self._recommended = self._explorer = None
        self._inspector.report = None
        self._drop("_last_work")


def _score(search: RepairSearch, request: _Request, recommended: bool) -> _Outcome:
    plan, feature = request.plan, request.feature
    before, after = search.before, search.behavior(plan)
    summary = summarize(plan, before, after, recommended)
    used = search.features_used(Plan()), search.features_used(plan)
    return _Outcome(
        comparison=before_and_after(search.data.info.axis, before, after, used, summary),
        features=[ranking_card(search, plan, feature), path_card(search, plan, feature)],
        listed=listed_features(search, plan, feature),
        summary=summary,
    )


def _report(data: RepairData, _: CancelCheck) -> FeatureReport:
    return FeatureReport(
        findings=data.inputs.findings,
        reader=data.reader,
        sweep=data.inputs.sweep,
        sample=data.sample,
        untransformed=data.features[data.info.reference].numpy(),
        means=data.features[: data.steps].mean(1).numpy(),
    )


@passes_options_to(repair_inputs)
def explore_repair(
    result: Result,
    model: Any,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    background: bool | None = None,
    **options: Any,
) -> Repairer:
    """`repair` as a widget, with before and after side by side. `wait()` returns the repair."""
    return Repairer(repair_inputs(result, model, data, sweep, **options), None, background)
