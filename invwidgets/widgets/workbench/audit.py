"""The audit, live: rows fill in as passes are spent, and the limit is a slider."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from time import monotonic
from typing import Any

import ipywidgets as ipw
import traitlets

from invwidgets.audits.answers import RowAnswer
from invwidgets.audits.cards import audit_cards
from invwidgets.audits.result import Audit
from invwidgets.metrics.names import MAX_DROPS
from invwidgets.options import check_max_drop
from invwidgets.scores.audit import AuditRun, Stage
from invwidgets.scores.findings import AuditFindings
from invwidgets.validation import one_of
from invwidgets.views.cards import Card
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.inputs import in_points, styled
from invwidgets.widgets.progress import ProgressBar
from invwidgets.widgets.tasks import LatestTask, Progress, Run, TaskStatus
from invwidgets.widgets.traits import Trait, optional, text

_SNAPSHOT_SECONDS = 0.3
_UNFINISHED = "The audit was not finished. Run this cell to see it."
_BUTTONS = {
    "image": ("See one image", "picture-o"),
    "why": ("Why?", "search"),
    "cure": ("Repair this", "wrench"),
}
_UNITS = {
    Stage.BREAKS: "settled; finding where they break",
    Stage.CONTROLS: "settled; running the controls",
    Stage.SAFE_RANGES: "settled; widening the safe ranges",
}


class AuditPanel(CardWidget):
    """Its work starts with `refresh`.

    Args:
        go: Takes the step of the workbench that a button under the open row asks for.
        open_image: Takes a click on a picture.
        on_change: Called whenever it has drawn.
    """

    max_drop = Trait(lambda _, value: check_max_drop(value), help="The loss that is allowed.")
    transform = Trait(optional(text), help="The name of the row that is open, or None.")

    def __init__(
        self,
        audit: AuditRun,
        background: bool,
        go: Callable[[str], None],
        open_image: Callable[[str, Any], None],
        on_change: Callable[[], None],
    ) -> None:
        self._run, self._on_change, self._is_paused = audit, on_change, False
        super().__init__(background, open_image)
        self._task: LatestTask[AuditFindings] = self._new_task(self._draw)
        # Each is made anew only when its arguments change, so that no cards are sent twice.
        self._judged, self._cards = lru_cache(1)(_judged), lru_cache(1)(_cards)
        self._inputs.add("max_drop", ipw.SelectionSlider(options=[MAX_DROPS[0]]))
        self.buttons = {
            step: styled(ipw.Button(description=caption, icon=icon), "iw-steady-button")
            for step, (caption, icon) in _BUTTONS.items()
        }
        for step, button in self.buttons.items():
            button.on_click(lambda _, step=step: go(step))
        self._progress = ProgressBar(self.cancel, self.refresh)
        toolbar = styled(ipw.Box([self._progress.box]), "iw-toolbar")
        self._lay_out(styled(ipw.Box([self._inputs.row("max_drop"), toolbar]), "iw-one-row"))
        self._next = styled(ipw.Box(list(self.buttons.values())), "iw-toolbar", "iw-next")
        self.children = [*self.children, self._next]
        self.add_class("iw-audit")
        self.max_drop = self._run.asked.max_drop
        self.observe(self._changed, ["max_drop", "transform"])

    @property
    def status(self) -> TaskStatus[AuditFindings]:
        """That of its work."""
        return self._task.status

    @property
    def answers(self) -> list[RowAnswer]:
        """Those of the rows so far, worst first."""
        findings = self._task.status.outcome
        return self._judged(findings, self.max_drop)._answers if findings else []

    def pause(self) -> None:
        """Stop any work until `go_on`."""
        self._is_paused = self._task.status.state == "working"
        self.cancel()

    def go_on(self) -> None:
        """Resume what `pause` has stopped."""
        if self._is_paused:
            self._is_paused = False
            self.refresh()

    def wait(self, timeout: float | None = None) -> Audit:
        """The finished audit, with its safe ranges; or raise what stopped it."""
        self._check_open()
        return self._judged(self._task.result(timeout), self.max_drop)

    def cancel(self) -> None:
        """Stop the work. What is known stays on show."""
        self._task.cancel()

    def refresh(self) -> None:
        """Resume after `cancel` or an error. No image is scored twice."""
        self._check_open()
        audit, max_drop, status = self._run, self.max_drop, self._task.status

        def work(run: Run) -> Iterator[AuditFindings | None]:
            shown_at = -_SNAPSHOT_SECONDS
            for _ in audit.steps(max_drop, run.check_cancelled, safe_ranges=True):
                if monotonic() - shown_at < _SNAPSHOT_SECONDS:
                    yield None
                    continue
                findings, shown_at = audit.findings(), monotonic()
                run.report(_progress(findings, audit.stage))
                yield findings
            findings = audit.findings()
            run.report(_progress(findings, Stage.LABELS))
            yield findings

        foreground = any(study.model.shared for study in audit.studies)
        self._task.start(
            work, outcome=status.outcome, progress=status.progress, foreground=foreground
        )

    @traitlets.validate("transform")
    def _valid_transform(self, proposal: Any) -> str | None:
        names = ["untransformed"] * self._run.has_untransformed_row
        names += [sweep.name for sweep in self._run.suite]
        return None if proposal.value is None else one_of("transform", proposal.value, names)

    def _changed(self, change: Any) -> None:
        with self._worker.updating():
            if change.name == "max_drop" and self._task.status.state in ("working", "done"):
                self.refresh()
            else:
                self._draw()

    def _picked(self, card: str, row: int, column: int) -> None:
        if card == "transforms" and (findings := self._task.status.outcome):
            name = findings.rows[row].name
            self.transform = None if name == self.transform else name

    def _draw(self) -> None:
        status, cards = self._task.status, None
        if status.outcome:
            audit = self._judged(status.outcome, self.max_drop)
            cards = self._cards(audit, self.transform)
            if status.state != "working":
                self._fallback.follow(audit.plot, repr(audit), audit._findings)
        if cards is None or status.state == "working":
            self._fallback.withdraw(status.message or _UNFINISHED)
        self._inputs.show("max_drop", self.max_drop, in_points({*MAX_DROPS, self.max_drop}))
        self._grid.show(cards, status.state, status.message)
        self._progress.show(status)
        self._show_buttons()
        self._on_change()

    def _show_buttons(self) -> None:
        rows = [each.row for each in self.answers if each.row.name == self.transform]
        found = rows[0].findings if rows and self.transform != "untransformed" else None
        self._next.layout.display = None if found else "none"
        is_grid = bool(found and found.limits.axis.factors)
        self.buttons["why"].disabled = is_grid
        self.buttons["why"].tooltip = "The explorer takes one transform, not a grid" * is_grid

    def _release(self) -> None:
        self._drop("_run", "_on_change", "_judged", "_cards")


def _judged(findings: AuditFindings, max_drop: float) -> Audit:
    return Audit(findings.at_limit(max_drop))


def _cards(audit: Audit, selected: str | None) -> list[Card]:
    cards = audit_cards(audit._findings, audit._answers, selected)
    return [each for each in cards if each.name != "preview"]  # That is a step of its own.


def _progress(findings: AuditFindings, stage: Stage) -> Progress:
    rows = [row for row in findings.rows if not row.inapplicable and row.name != "untransformed"]
    done = sum(bool(row.error) or row.settled_at == findings.max_drop for row in rows)
    return Progress(done, max(1, len(rows)), _UNITS.get(stage, "transforms"))
