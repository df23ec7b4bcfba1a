"""The repair widget."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from invwidgets.metrics.names import MERGES
from invwidgets.repairs.api import checked_off
from invwidgets.repairs.finetune import Tuning
from invwidgets.repairs.inputs import RepairData, RepairInputs, brief
from invwidgets.repairs.result import Repair, comparison, outcome, summary
from invwidgets.repairs.search import ACTIONS, ON_A_PATH, Plan, RepairSearch, Trial
from invwidgets.result import Result
from invwidgets.runtime.progress import CancelCheck
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, passes_options_to, whole
from invwidgets.views import repair
from invwidgets.views.feature import FeatureReport
from invwidgets.views.mpl import draw
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.explorer.workspace import Workspace
from invwidgets.widgets.inspector import Inspector
from invwidgets.widgets.latest import Latest
from invwidgets.widgets.progress import Progress, ProgressBar
from invwidgets.widgets.repair_controls import RepairControls

if TYPE_CHECKING:
    from invwidgets.widgets.explorer.widget import Explorer

_Work = Callable[[CancelCheck], Iterator[tuple[int, int]]]


class Repairer(CardWidget):
    """Make one with `explore_repair`, or an explorer's `repair`. Its methods are its buttons."""

    def __init__(
        self, task: RepairInputs, explorer: Explorer | None, background: bool | None
    ) -> None:
        super().__init__(background)
        self._task, self._explorer = task, explorer
        self._shop: RepairSearch | None = None
        self._plans = [Plan()]  # the last is in force, and the others are for undo
        self._recommended: tuple[Plan, list[Trial]] | None = None
        self._feature: int | None = None
        self._budget: float | None = None
        self._latest: Latest[tuple[int, int]] = Latest(self._show_progress, self._background)
        self._progress = ProgressBar(self.cancel, lambda: self._start(*self._last))
        self._controls = RepairControls(self._inputs, self._progress, self._press)
        self._lay_out(*self._controls.rows)
        self._features = CardGrid(self._picked)
        self._inspector = Inspector(self._background, partial(self.open_feature, None))
        self.children = [*self.children, self._features, self._inspector.box]
        self._start(self._read, "transforms")

    def wait(self, timeout: float | None = None) -> Repair:
        """The repair on show, once any running work has ended; or raise what stopped that."""
        try:
            self._latest.wait(timeout)
        except CancelledError:
            if self._shop is None:
                raise
        if self._feature is not None:
            self._inspector.latest.wait(timeout)
        plan = self._plans[-1]
        return outcome(self._ready(), plan, self._trials(plan))

    def choose(self, action: str, *, row: int | None = None, merge: str | None = None) -> None:
        """Take another head. The actions are those of `repair`, and `row` counts λ from 0."""
        shop, plan = self._ready(), self._plans[-1]
        if one_of("action", action, ACTIONS) == "fine_tune" and shop.tuned is None:
            raise ValueError("There is no fine-tuned copy yet. Call fine_tune() first.")
        rows = len(shop.heads.lambdas)
        row = plan.row if row is None else whole("row", row, -rows, rows - 1) % rows
        self._take(
            replace(
                plan, action=action, row=row, merge=one_of("merge", merge or plan.merge, MERGES)
            )
        )

    def switch_off(self, off: int | Iterable[int], *, refit: bool | None = None) -> None:
        """Have just these features off: a list, or a count of the costliest."""
        shop, plan = self._ready(), self._plans[-1]
        if plan.action == "fine_tune":
            raise ValueError("The fine-tuned copy has features of its own. Choose another head.")
        chosen = checked_off(off, len(shop.ranked))
        features = tuple(sorted(shop.ranked[:chosen])) if isinstance(chosen, int) else chosen
        self._take(replace(plan, off=features, refit=plan.refit if refit is None else bool(refit)))

    def open_feature(self, feature: int | None) -> None:
        """Show one feature up close; None closes it."""
        last = len(self._ready().ranked) - 1
        self._feature = None if feature is None else whole("feature", feature, 0, last)
        self._draw()

    def recommend(self) -> None:
        """Take what the automatic mode of `repair` would."""
        shop = self._ready()
        self._recommended = self._recommended or shop.recommend()
        plan = self._recommended[0]
        self._take(plan if plan.action in ON_A_PATH else replace(plan, row=shop.heads.last_row))

    def fine_tune(self, epochs: int | None = None, learning_rate: float | None = None) -> None:
        """Start training a copy of the original. It is shown when it is done."""
        shop, settings = self._ready(), Tuning(epochs, learning_rate)

        def work(check_cancelled: CancelCheck) -> Iterator[tuple[int, int]]:
            yield from shop.fine_tune(settings, check_cancelled)
            check_cancelled()
            self._take(replace(self._plans[-1], action="fine_tune"))

        self._start(work, "training steps")

    def cancel(self) -> None:
        """Stop the running work. What is on show stays."""
        self._latest.cancel()

    def undo(self) -> None:
        """Go back one change."""
        with self._latest.lock:
            self._plans, self._budget = self._plans[:-1] or self._plans, None
            self._draw()

    def add_to_explorer(self) -> Explorer:
        """Show the repaired model beside the original. Without an explorer, one opens below."""
        from invwidgets.widgets.explorer.widget import Explorer

        task, model = self._task, outcome(self._ready(), self._plans[-1]).model
        original = task.findings.info.model
        if self._explorer is None or self._explorer.comm is None:
            about = ({original: task.model.call}, task.sweep, task.tap, task.fitting, task.device)
            workspace = Workspace(*about)
            workspace.add_data(task.images, task.order.groups[task.order.indices.argsort()], True)
            count = len(task.findings.indices)
            self._explorer = Explorer(workspace, "response", count, False, self._background)
            self.children = [*self.children, self._explorer.add_class("iw-below")]
        self._explorer.add_model(model, f"{original} (repaired)", beside=original)
        return self._explorer

    def close(self) -> None:
        """Stop the work, remove the widget, and free its model and features."""
        if inspector := getattr(self, "_inspector", None):
            inspector.latest.close()
            self._latest.close()
            self._shop = None
        super().close()

    def __repr__(self) -> str:
        return f"<invwidgets repair of {self._task.findings.info.model}: {self._plans[-1]}>"

    def _ready(self) -> RepairSearch:
        if self._shop is None:
            self._latest.wait(None)
        if self._shop is None:
            raise ValueError("This widget is closed. Open another with explore_repair().")
        return self._shop

    def _start(self, work: _Work, what: str) -> None:
        self._last = work, what
        self._latest.start(work)

    def _read(self, check_cancelled: CancelCheck) -> Iterator[tuple[int, int]]:
        material = RepairData(self._task)
        for done in material.read(check_cancelled):
            yield done, len(self._task.sweep)
        shop = RepairSearch(material)
        self._plans, self._shop = [Plan(row=shop.heads.last_row)], shop
        self._draw()

    def _take(self, plan: Plan, budget: float | None = None) -> None:
        with self._latest.lock:
            if plan != self._plans[-1]:
                self._plans.append(plan)
            self._budget = budget
            self._draw()

    def _trials(self, plan: Plan) -> list[Trial] | None:
        known = self._recommended
        return (
            known[1] if known and str(known[0]) == str(plan) and known[0].off == plan.off else None
        )

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:  # In a callback, it would go unseen.
            self._draw(str(error))

    def _press(self, method: str) -> None:
        self._guarded(getattr(self, method))

    def _choose(self, name: str, value: Any) -> None:
        plan, shop = self._plans[-1], self._ready()
        actions: dict[str, Callable[[], None]] = {
            "head": lambda: self.choose(value[0], merge=value[1]),
            "row": lambda: self.choose(plan.action, row=value),
            "budget": lambda: self._take(shop.on_path(plan, None, value), value),
            "costliest": lambda: self.switch_off(value),
            "refit": lambda: self.switch_off(plan.off, refit=value),
        }
        self._guarded(actions[name])

    def _picked(self, card: str, row: int, column: int) -> None:
        shop, plan = self._ready(), self._plans[-1]
        feature = (
            shop.ranked[column] if card == "path" else repair.listed(shop, plan, self._feature)[row]
        )
        if card == "ranking" and column == 0:
            self._guarded(partial(self.switch_off, set(plan.off) ^ {feature}))
        else:
            self.open_feature(feature)

    def _show_progress(self) -> None:
        attempt = self._latest.attempt
        done, total = attempt.answer or (0, 0)
        what = self._last[1]
        self._progress.show(Progress(attempt.state, done, total, what, done / max(1, total)))
        if self._shop is None:
            self._grid.show(None, attempt.state, attempt.message)
        elif attempt.state != "working" or attempt.answer is None:
            self._draw(attempt.message)

    def _draw(self, complaint: str = "") -> None:
        with self._latest.lock:
            shop, plan, state = self._shop, self._plans[-1], self._latest.attempt.state
            if shop is None:
                return
            after, info = shop.behavior(plan), shop.material.info
            words = summary(plan, shop.before, after, self._trials(plan) is not None)
            used = shop.used(Plan()), shop.used(plan)
            cards = comparison(info.axis, shop.before, after, used, words)
            self._grid.show(cards, state, complaint)
            about = (shop, plan, self._feature)
            self._features.show([repair.ranking_card(*about), repair.path_card(*about)], state)
            self._controls.show(shop, plan, self._budget, len(self._plans) > 1, state == "working")
            self._keep_picture(partial(draw, cards), words)
        if self._feature is None:
            self._inspector.hide()
        else:
            row = min(plan.row, shop.heads.last_row)
            self._inspector.open(None, lambda: (partial(_lens, shop), False), self._feature, row)


def _lens(shop: RepairSearch, _: CancelCheck) -> FeatureReport:
    material = shop.material
    features, findings = material.features, material.brief.findings
    plain, means = features[material.info.reference], features[: findings.steps].mean(1)
    return FeatureReport(findings, material.source, material.feed, plain, means)


@passes_options_to(brief)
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
    return Repairer(brief(result, model, data, sweep, **options), None, background)
