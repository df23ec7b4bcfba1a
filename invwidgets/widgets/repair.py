"""The repair widget.

Its state is one immutable `RepairRequest`. One task reads the features and fine-tunes, another
turns the request into cards, and both run on the widget's one thread.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import ipywidgets as ipw

from invwidgets.analysis.cures import NoCureError
from invwidgets.metrics.names import MERGES
from invwidgets.options import StudyOptions
from invwidgets.repairs.api import check_action, check_off, search_for
from invwidgets.repairs.arguments import repair_inputs
from invwidgets.repairs.cards import before_and_after, listed_features, path_card, ranking_card
from invwidgets.repairs.finetune import FineTuneOptions
from invwidgets.repairs.heads import weights_by_class
from invwidgets.repairs.inputs import RepairSource
from invwidgets.repairs.plans import ACTIONS, PATH_ACTIONS, Plan, PlanScore, Search
from invwidgets.repairs.result import Repair, carry_out, summarize
from invwidgets.repairs.saving import file_content
from invwidgets.repairs.search import OverBudgetError, RepairSearch
from invwidgets.repairs.sweeps import steps_of
from invwidgets.repairs.task_search import TaskSearch
from invwidgets.runtime.progress import CancelCheck
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, takes_options, whole
from invwidgets.views.cards import Card
from invwidgets.views.feature import FeatureReport, NamedHead
from invwidgets.views.mpl import draw
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.download import Download
from invwidgets.widgets.explorer.widget import Explorer
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.inspector import Inspector
from invwidgets.widgets.progress import ProgressBar
from invwidgets.widgets.proofs import ExplorerComparisons, Proof
from invwidgets.widgets.repair_controls import RepairControls, RepairRequest
from invwidgets.widgets.tasks import LatestTask, Progress, Run, Work

# Moves of one slider that are no further apart are one drag, and one step to undo.
_DRAG_SECONDS = 1.5
_NO_REPAIR = "There is no repair to save yet. Choose one first."


@dataclass(frozen=True, eq=False, kw_only=True)
class _Outcome:
    """The cards for one request."""

    comparison: list[Card]
    features: list[Card]
    listed: list[int]  # the feature in each row of the ranking
    summary: str


class Repairer(CardWidget):
    """Make one with `explore_repair`, or an explorer's `repair`. Its methods are its buttons."""

    def __init__(
        self,
        source: RepairSource,
        compare: Callable[[Proof], Any] | None,
        background: bool | None,
        first_action: str = "switch_off",
        in_audit: bool = False,
    ) -> None:
        super().__init__(background)
        self._first_action, self._name = first_action or "switch_off", source.name
        self._compare = compare or ExplorerComparisons(
            None, self._show_below, self._worker.background
        )
        self._search: Search | None = None
        self._request, self._complaint = RepairRequest(), ""
        self._recommended: tuple[Plan, list[PlanScore]] | None = None
        self._computing: LatestTask[Search] = self._new_task(self._draw)
        self._scoring: LatestTask[_Outcome] = self._new_task(self._draw)
        self._shown: _Outcome | None = None
        self._progress = ProgressBar(self.cancel, lambda: self._compute(*self._last_work))
        self._added = set[Plan]()  # those that have been compared with the original
        self._last_move = ("", 0.0)  # which slider, and when
        self._download = download = Download(self._file_content, refusal=_NO_REPAIR)
        self._controls = RepairControls(
            self._inputs, self._progress, download, self._press, source.classifies, in_audit
        )
        self._saved = styled(ipw.Label(), "iw-saved")
        self._lay_out(*self._controls.rows, self._saved)
        self._feature_grid = CardGrid(self._picked)
        self._inspector = Inspector(self._new_task, partial(self.open_feature, None))
        self._detached += [self._feature_grid, self._inspector.box]
        if source.classifies:
            self.children = [*self.children, self._feature_grid, self._inspector.box]
        self._compute(partial(self._read, source))

    def wait(self, timeout: float | None = None) -> Repair:
        """The repair on show, once any running work has ended. A failed fine-tuning only warns."""
        self._check_open()
        error, search = self._computing.wait(timeout).error, self._ready()
        if error:
            warnings.warn(f"This is the repair from before. {error}", stacklevel=2)
        self._scoring.result(timeout)
        if self._request.feature is not None:
            self._inspector.task.result(timeout)
        plan = self._request.plan
        return carry_out(search, plan, self._scores_if_recommended(plan))

    def choose(
        self, action: str, *, row: int | None = None, merge: str | None = None, copy: int = -1
    ) -> None:
        """Take another head. The actions are those of `repair`.

        `row` counts λ from 0, and `copy` the fine-tuned copies.
        """
        search, plan = self._ready(), self._request.plan
        if one_of("action", action, ACTIONS) == "fine_tune" and not search.fine_tuned:
            raise ValueError("There is no fine-tuned copy yet. Call fine_tune() first.")
        if action != "switch_off":
            check_action(search.inputs, action)
        copies = max(1, len(search.fine_tuned))
        tuning = whole("copy", copy, -copies, copies - 1) % copies
        if isinstance(search, TaskSearch):
            self._take_when_ready(search, lambda: Plan(action, tuning=tuning).essentials)
            return
        search = self._of_classifier()
        rows = len(search.heads.lambdas)
        row = plan.row if row is None else whole("row", row, -rows, rows - 1) % rows
        merge = one_of("merge", merge or plan.merge, MERGES)
        plan = replace(plan, action=action, row=row, merge=merge)
        if action == "fine_tune":  # It has features of its own, and all are on.
            plan = replace(plan, off=(), tuning=tuning)
        elif action == "switch_off" and not (search.can_switch_off or plan.refit):
            plan = replace(plan, off=())
        self._take(plan)

    def switch_off(self, off: int | Iterable[int], *, refit: bool | None = None) -> None:
        """Have just these features off: a list, or a count of the costliest."""
        search, plan = self._of_classifier(), self._request.plan
        if plan.action == "fine_tune":
            raise ValueError("The fine-tuned copy has features of its own. Choose another head.")
        features = search.features_off(check_off(off, search.data.info.width))
        plan = replace(plan, off=features, refit=plan.refit if refit is None else bool(refit))
        if plan.action == "switch_off" and not plan.refit:
            search.head(plan)  # It refuses what the original head cannot do.
        self._take(plan)

    def open_feature(self, feature: int | None) -> None:
        """Show one feature up close; None closes it."""
        last = self._of_classifier().data.info.width - 1
        self._update(feature=None if feature is None else whole("feature", feature, 0, last))

    def recommend(self) -> None:
        """Take what the automatic mode of `repair` would."""
        search = self._ready()

        def recommended() -> Plan:
            self._recommended = self._recommended or search.recommend()
            return self._recommended[0]

        if isinstance(search, TaskSearch):
            self._take_when_ready(search, recommended, is_slow=self._recommended is None)
        else:
            plan, last_row = recommended(), self._of_classifier().heads.last_row
            self._take(plan if plan.action in PATH_ACTIONS else replace(plan, row=last_row))

    def fine_tune(self, epochs: int | None = None, learning_rate: float | None = None) -> None:
        """Start training a copy of the original. It is shown when it is done."""
        search = self._ready()
        options = FineTuneOptions(epochs=epochs, learning_rate=learning_rate)
        search.check_can_fine_tune()

        def work(run: Run) -> Iterator[Search | None]:
            for done, steps in search.fine_tune(options, run.check_cancelled):
                run.report(Progress(done, steps, "training steps"))
                yield None
            with self._worker.updating():
                run.check_cancelled()
                plan = replace(self._request.plan, action="fine_tune", off=())
                self._take(replace(plan, tuning=len(search.fine_tuned) - 1))

        self._compute(work)

    def cancel(self) -> None:
        """Stop the running work. What is on show stays."""
        self._computing.cancel()

    def undo(self) -> None:
        """Go back one change."""
        with self._worker.updating():
            self._check_open()
            self._last_move = ("", 0.0)
            self._update(plans=self._request.plans[:-1] or self._request.plans, budget=None)

    def add_to_explorer(self) -> Any:
        """Show the repaired model beside the original, on images that the repair has not seen.

        Without an explorer, one opens below. A repair that is there already is shown again.
        """
        search, plan = self._ready(), self._request.plan.essentials
        shown = self._compare(Proof(search, plan))
        with self._worker.updating():
            self._added.add(plan)
            self._draw()
        return shown

    def _show_below(self, explorer: ipw.Widget) -> None:
        self.children = [*self.children, styled(explorer, "iw-below", "iw-revealed")]

    def __repr__(self) -> str:
        return f"<invwidgets repair of {self._name}: {self._request.plan}>"

    def _of_classifier(self) -> RepairSearch:
        if not isinstance(search := self._ready(), RepairSearch):
            raise ValueError(
                "Single features can be opened and switched off only for a classifier."
            )
        return search

    def _take_when_ready(
        self, search: TaskSearch, choose: Callable[[], Plan], is_slow: bool = False
    ) -> None:
        """Take the plan that `choose` gives. A cure that runs the model is fitted on the worker."""
        if not is_slow and ((plan := choose()).action != search.cure or search.is_cured):
            self._take(plan)
            return

        def work(run: Run) -> Iterator[Search]:
            search.check_cancelled = run.check_cancelled
            if (plan := choose()).action == search.cure:
                search.fit_cure()
            with self._worker.updating():
                run.check_cancelled()
                self._take(plan)
            yield search

        self._compute(work)

    def _ready(self) -> Search:
        """The search, once the features are read."""
        self._check_open()
        search = self._search
        if search is None:
            error, search = self._computing.wait().error, self._search
            if search is None:
                raise error or CancelledError("Reading was cancelled. Press Resume to go on.")
        return search

    def _compute(self, work: Work[Search], progress: Progress | None = None) -> None:
        self._last_work = work, progress
        self._computing.start(work, progress=progress)

    def _read(self, source: RepairSource, run: Run) -> Iterator[Search]:
        inputs, first, complaint = source.inputs(run.check_cancelled), self._first_action, ""
        run.report(Progress(0, len(inputs.sweep), "values"))
        search = search_for(inputs)(
            inputs,
            run.check_cancelled,
            lambda done, total: run.report(Progress(done, total, "values")),
        )
        if isinstance(search, TaskSearch) and first == search.cure:
            try:
                search.fit_cure()
            except NoCureError as error:
                first, complaint = "switch_off", str(error)
        row = search.heads.last_row if isinstance(search, RepairSearch) else 0
        with self._worker.updating():
            run.check_cancelled()
            self._search = search
            actions = dict.fromkeys(["switch_off", first])
            self._update(plans=tuple(Plan(each, row=row) for each in actions))
            self._complaint = complaint
        yield search

    def _take(self, plan: Plan, budget: float | None = None) -> None:
        with self._worker.updating():
            plans, self._last_move = self._request.plans, ("", 0.0)
            self._update(plans=plans if plan == plans[-1] else (*plans, plan), budget=budget)

    def _file_content(self) -> bytes | None:
        """The file of the repair on show, and a word on its inputs; None after a complaint."""
        content: list[bytes] = []

        def export() -> None:
            if self._download.refusal:
                raise ValueError(self._download.refusal)
            repair, file = carry_out(self._ready(), self._request.plan), self._download.file
            content.append(file_content(repair.model, repair._shipment, Path(file).suffix))
            self._saved.value = f"Saved as {file}. {repair._shipment.instructions}"

        self._guarded(export)
        return next(iter(content), None)

    def _update(self, **changes: Any) -> None:
        """Change those fields of the request, and have its cards made."""
        with self._worker.updating():
            search = self._search
            if search is None:
                return
            self._request = request = replace(self._request, **changes)
            self._complaint = self._saved.value = ""
            tried = self._scores_if_recommended(request.plan)
            self._scoring.start(lambda _: iter([_score(search, request, tried)]))
            if request.feature is None or not isinstance(search, RepairSearch):
                self._inspector.hide()
            else:
                row = min(request.plan.row, search.heads.last_row)
                findings = search.data.inputs.findings
                self._inspector.open(findings, partial(_report, search), request.feature, row)

    def _scores_if_recommended(self, plan: Plan) -> list[PlanScore] | None:
        if self._recommended and self._recommended[0].essentials == plan.essentials:
            return self._recommended[1]
        return None

    def _draw(self) -> None:
        computing, scoring, search = self._computing.status, self._scoring.status, self._search
        self._progress.show(computing)
        if search:
            is_added = self._request.plan.essentials in self._added
            self._controls.show(search, self._request, computing.state == "working", is_added)
            plan = self._request.plan
            is_original = plan.changes_nothing and search.keeps_the_original
            self._download.refusal, self._download.file = (
                _NO_REPAIR * is_original,
                _file_of(search, plan),
            )
        # The last cards stay until the next are made, which mostly takes a moment.
        self._shown = shown = scoring.outcome or self._shown
        state = scoring.state if computing.state == "done" else computing.state
        message = self._complaint or computing.message or scoring.message
        self._grid.show(shown.comparison if shown else None, state, message)
        if shown:
            self._feature_grid.show(shown.features, state)
        if scoring.state == "working":
            self._fallback.withdraw("The repair was not finished. Run this cell to see it.")
        elif shown:
            self._fallback.follow(partial(draw, shown.comparison), shown.summary, shown)

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OverBudgetError as error:
            self._complain(f"{error.cause} Choose a larger accuracy budget.")
        except Exception as error:  # In a callback, it would go unseen.
            self._complain(str(error))

    def _complain(self, message: str) -> None:
        with self._worker.updating():
            # The cards are made anew, so that a box that was unticked in vain is ticked again.
            self._update()
            self._complaint = message
            self._draw()

    def _press(self, method: str) -> None:
        self._guarded(getattr(self, method))

    def _choose(self, name: str, value: Any) -> None:
        plan = self._request.plan
        actions: dict[str, Callable[[], None]] = {
            "head": lambda: self.choose(value[0], merge=value[1], copy=value[2]),
            "cure": lambda: self.choose(value[0], copy=value[2]),
            "row": lambda: self.choose(plan.action, row=value),
            "budget": lambda: self._take(self._of_classifier().best_row(plan, None, value), value),
            "costliest": lambda: self.switch_off(value),
            "refit": lambda: self.switch_off(plan.off, refit=value),
        }
        (slider, moved), steps = self._last_move, len(self._request.plans)
        self._guarded(actions[name])
        with self._worker.updating():
            plans = self._request.plans
            if name in ("row", "costliest") and len(plans) > steps:
                if name == slider and monotonic() - moved < _DRAG_SECONDS:
                    self._update(plans=(*plans[:-2], plans[-1]))
                self._last_move = name, monotonic()

    def _picked(self, card: str, row: int, column: int) -> None:
        if self._shown is None or card not in ("path", "ranking"):
            return
        feature = (
            self._of_classifier().ranked[column] if card == "path" else self._shown.listed[row]
        )
        if card == "ranking" and column == 0:
            self._guarded(partial(self.switch_off, set(self._request.plan.off) ^ {feature}))
        else:
            self.open_feature(feature)

    def _release(self) -> None:
        self._search = self._shown = self._recommended = None
        self._inspector.report = None
        self._drop("_last_work", "_compare")


def repairer_in(explorer: Explorer, source: RepairSource, action: str) -> Repairer:
    """A repair whose models are compared with their original in that `explorer`."""
    background = explorer._worker.background
    repairer = Repairer(source, lambda proof: comparisons(proof), background, action)
    comparisons = ExplorerComparisons(explorer, repairer._show_below, background)
    return repairer


def _file_of(search: Search, plan: Plan) -> str:
    """Each fine-tuned copy has a name of its own."""
    number = f"-{plan.tuning + 1}" if plan.action == "fine_tune" and plan.tuning > 0 else ""
    if search.inputs.study.task.cure != "threshold":
        return f"repaired{number}.pt2"
    return f"repaired{number}.{'safetensors' if plan.action == 'fine_tune' else 'json'}"


def _score(search: Search, request: RepairRequest, tried: list[PlanScore] | None) -> _Outcome:
    plan, feature = request.plan, request.feature
    before, after, steps = search.before, search.behavior(plan), steps_of(search.inputs.sweeps)
    summary = summarize(search, plan, tried)
    used = search.features_used(Plan()), search.features_used(plan)
    comparison = before_and_after(steps, before, after, used, search.gains(plan), summary)
    if not isinstance(search, RepairSearch):
        return _Outcome(comparison=comparison, features=[], listed=[], summary=summary)
    return _Outcome(
        comparison=comparison,
        features=[ranking_card(search, plan, feature), path_card(search, plan, feature)],
        listed=listed_features(search, plan, feature),
        summary=summary,
    )


def _report(search: RepairSearch, _: CancelCheck) -> FeatureReport:
    data, heads = search.data, search.heads
    weights = weights_by_class(heads.original, data.classes)
    return FeatureReport(
        head=NamedHead(heads.original_name, weights, steps_of(data.inputs.sweeps)),
        findings=data.inputs.findings,
        reader=data.reader,
        sweep=data.inputs.sweep,
        sample=data.sample,
        untransformed=data.features[data.info.reference].numpy(),
        means=data.features[: data.steps].mean(1).numpy(),
    )


@takes_options(repair_inputs, StudyOptions)
def explore_repair(
    result: Any,
    model: Any,
    data: Any = None,
    sweep: Sweep | Sequence[Sweep] | None = None,
    *,
    background: bool | None = None,
    **options: Any,
) -> Repairer:
    """`repair` as a widget, with before and after side by side. `wait()` returns the repair.

    >>> result = iw.analyze("no-augmentation", sweep=iw.rotation(steps=3), samples=400)
    >>> repairer = iw.explore_repair(result, "no-augmentation", suite=[])
    >>> repairer.choose("refit")
    >>> repairer.wait().action
    'refit'
    """
    return Repairer(
        RepairSource.of(repair_inputs(result, model, data, sweep, **options)), None, background
    )
