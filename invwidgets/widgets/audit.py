"""The audit, live: rows fill in as passes are spent, and the limit is a slider."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from time import monotonic
from typing import Any, Unpack

import ipywidgets as ipw
import traitlets

from invwidgets.audits.api import AuditKeywords, audit, open_audit
from invwidgets.audits.cards import audit_cards
from invwidgets.audits.result import Audit
from invwidgets.metrics.names import MAX_DROPS
from invwidgets.models.adapters import Model
from invwidgets.options import check_max_drop
from invwidgets.scores.audit import AuditRun, Stage
from invwidgets.scores.findings import AuditFindings
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, takes_options
from invwidgets.views.cards import Card
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.explore import explore
from invwidgets.widgets.inputs import in_points, styled
from invwidgets.widgets.progress import ProgressBar
from invwidgets.widgets.tasks import LatestTask, Progress, Run, describe_error
from invwidgets.widgets.traits import Trait, optional, text

_SNAPSHOT_SECONDS = 0.3
_UNITS = {
    Stage.ENDS: "transforms",
    Stage.LABELS: "transforms",
    Stage.BREAKS: "settled; finding where they break",
    Stage.CONTROLS: "settled; running the controls",
    Stage.SAFE_RANGES: "settled; widening the safe ranges",
}


class AuditExplorer(CardWidget):
    """Make one with `explore_audit`. Traits: `max_drop`, `transform`."""

    max_drop = Trait(lambda _, value: check_max_drop(value), help="The loss that is allowed.")
    transform = Trait(optional(text), help="The name of the row that is open, or None.")

    def __init__(self, audit: AuditRun, samples: int | None, background: bool | None) -> None:
        self._run, self._samples = audit, samples
        super().__init__(background)
        self._task: LatestTask[AuditFindings] = self._new_task(self._draw)
        # Each is made anew only when its arguments change, so that no cards are sent twice.
        self._judged, self._cards = lru_cache(1)(_judged), lru_cache(1)(_cards)
        self._opened: tuple[str, ipw.Widget] | None = None  # an explorer, and its transform
        self._inputs.add("max_drop", ipw.SelectionSlider(options=[MAX_DROPS[0]]))
        self._why = styled(ipw.Button(icon="search"), "iw-why", "iw-steady-button")
        self._why.on_click(lambda _: self._toggle_explorer())
        self._progress = ProgressBar(self.cancel, self.refresh)
        toolbar = styled(ipw.Box([self._progress.box]), "iw-toolbar")
        self._lay_out(styled(ipw.Box([self._inputs.row("max_drop"), toolbar]), "iw-one-row"))
        self._below = ipw.VBox()
        self.children = [*self.children, styled(ipw.Box([self._why]), "iw-toolbar"), self._below]
        self.add_class("iw-audit")
        self.max_drop, self._alert = self._run.asked.max_drop, ""
        self.observe(self._changed, ["max_drop", "transform"])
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

    def __repr__(self) -> str:
        subject = "" if self._closed else f": {self._run.studies[0].name}"
        return f"<invwidgets audit{subject}>"

    @traitlets.validate("transform")
    def _valid_transform(self, proposal: Any) -> str | None:
        names = ["untransformed"] * self._run.has_untransformed_row
        names += [sweep.name for sweep in self._run.suite]
        return None if proposal.value is None else one_of("transform", proposal.value, names)

    def _changed(self, change: Any) -> None:
        with self._worker.updating():
            self._alert = ""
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
        self._inputs.show("max_drop", self.max_drop, in_points({*MAX_DROPS, self.max_drop}))
        self._grid.show(cards, status.state, status.message or self._alert)
        self._progress.show(status)
        self._show_why()

    def _show_why(self) -> None:
        is_open = self._opened is not None and self.transform in (None, self._opened[0])
        refusal = "" if is_open else self._why_no_explorer()
        with self._why.hold_sync():
            self._why.description = "Close the explorer" if is_open else "Why? Open the explorer"
            self._why.tooltip = refusal or f"The features under {self.transform}"
            self._why.disabled = bool(refusal)
        self._why.layout.display = None if self.transform or is_open else "none"

    def _why_no_explorer(self) -> str:
        """Why the explorer cannot show the row that is open; empty if it can."""
        findings = self._task.status.outcome
        rows = [row for row in findings.rows if row.name == self.transform] if findings else []
        if not rows or rows[0].findings is None or self.transform == "untransformed":
            return "This row has no sweep to explore"
        if rows[0].findings.limits.axis.factors:
            return "The explorer takes one transform, and not a grid"
        return ""

    def _toggle_explorer(self) -> None:
        """Open the explorer on the chosen row's sweep, or close it if that is open already."""
        opened, self._opened, self._below.children = self._opened, None, []
        if opened:
            opened[1].close()
        name, self._alert = self.transform, ""
        if name and not (opened and opened[0] == name) and not self._why_no_explorer():
            try:
                explorer = self._explorer(next(s for s in self._run.suite if s.name == name))
            except (TypeError, ValueError) as error:
                self._alert = f"The explorer cannot open. {describe_error(error)}"
            else:
                self._opened = name, explorer
                self._below.children = [styled(explorer, "iw-opened")]
        with self._worker.updating():
            self._draw()

    def _explorer(self, sweep: Sweep) -> ipw.Widget:
        study = self._run.studies[0]
        return explore(
            {study.name: study.model},
            study.data.unread(),
            sweep,
            state={"max_drop": self.max_drop},
            background=self._worker.background,
            **vars(replace(study.options, samples=self._samples)),
        )

    def _release(self) -> None:
        self._opened = None
        self._drop("_run", "_judged", "_cards")


def _judged(findings: AuditFindings, max_drop: float) -> Audit:
    return Audit(findings.at_limit(max_drop))


def _cards(audit: Audit, selected: str | None) -> list[Card]:
    return audit_cards(audit._findings, audit._answers, selected)


def _progress(findings: AuditFindings, stage: Stage) -> Progress:
    rows = [row for row in findings.rows if not row.inapplicable and row.name != "untransformed"]
    done = sum(bool(row.error) or row.settled_at == findings.max_drop for row in rows)
    return Progress(done, max(1, len(rows)), _UNITS[stage])


@takes_options(audit)  # type: ignore[has-type]
def explore_audit(
    model: Model = "no-augmentation",
    data: Any = None,
    sweeps: Sweep | Sequence[Sweep] | Mapping[str, Sweep] | None = None,
    baseline: Model | Audit | None = None,
    *,
    name: str | None = None,
    baseline_name: str | None = None,
    background: bool | None = None,
    **options: Unpack[AuditKeywords],
) -> AuditExplorer:
    """`audit` as a widget. Once the labels are settled, it goes on to the safe ranges.

    `background` is as in `explore`.
    """
    if "time_limit" in options:
        raise TypeError("The widget has Cancel and Resume in place of time_limit=. Leave it out.")
    running = open_audit(
        model, data, sweeps, baseline, options, (name, baseline_name), private=True
    )
    return AuditExplorer(running, options.get("samples"), background)
