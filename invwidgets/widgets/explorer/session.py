"""Runs the explorer's requests, and keeps its views up to date with them."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial

from invwidgets.analysis.findings import AnalysisInfo, Findings
from invwidgets.models.recipes import summary as builtin_summary
from invwidgets.result import Result
from invwidgets.views.analysis import ModelView, ViewOptions, analysis_cards
from invwidgets.views.cards import Card
from invwidgets.widgets.base import StaticFallback
from invwidgets.widgets.explorer.engine import Engine, release_memory
from invwidgets.widgets.explorer.runs import Run
from invwidgets.widgets.explorer.workspace import Request, Workspace
from invwidgets.widgets.latest import wait_until_settled
from invwidgets.widgets.progress import Progress
from invwidgets.widgets.worker import Worker

# Drawing the still picture would slow the next move of a slider, so it waits for a lull.
_LULL_SECONDS = 3


@dataclass(frozen=True)
class Outlets:
    """Where a session shows things."""

    boards: Callable[..., None]
    progress: Callable[[Progress], None]
    info: Callable[[AnalysisInfo, str | None], None]  # also takes the chosen layer
    still: StaticFallback


class Session:
    """The latest request wins. Every method may be called from any thread."""

    def __init__(self, workspace: Workspace, outlets: Outlets, background: bool) -> None:
        self._workspace, self._outlets, self._background = workspace, outlets, background
        self._engine, self._worker = Engine(workspace), Worker(at_exit=self._abandon)
        self._lock = threading.RLock()
        self._run, self._requests = Run([]), list[Request]()
        self._view: ViewOptions | None = None
        self._drawn: tuple[object, ...] = ()
        self._cards: list[Card] | None = None
        self._drawing_error: Exception | None = None
        self._complaint = ""
        self._still_of: tuple[object, ...] = ()

    def update(self, choices: Callable[[], tuple[list[Request], ViewOptions]], again: bool) -> None:
        """Show the present `choices`, and start the work that they need; `again` even if old."""
        with self._lock:
            requests, self._view = choices()
            self._complaint = ""
            if requests == self._requests and not again:
                self._show(self._run)
                return
            if again and self._run.complete:
                self._engine.forget()
            self._abandon()
            self._requests, self._run = requests, self._engine.plan(requests)
            run = self._run
            if run.state != "working":
                self._settle(run)
                return
            self._show(run)
            if self._background and not any(job.model and job.model.borrowed for job in run.jobs):
                self._worker.submit(partial(self._execute, run))
                return
        self._execute(run)

    def complain(self, message: str) -> None:
        """Show why a control's value was refused."""
        with self._lock:
            self._complaint = message
            self._show(self._run)

    def cancel(self) -> None:
        """Stop the work, and keep showing what is done."""
        self._abandon()
        self._settle(self._run)

    def wait(self, timeout: float | None) -> Result:
        """The result of the latest request, once it has ended."""
        wait_until_settled(lambda: self._run.settled, timeout, self.cancel)
        run = self._run
        if error := run.error or self._drawing_error:
            raise error
        if not run.jobs[0].complete:
            raise CancelledError("The analysis was cancelled. Call refresh() to resume it.")
        return Result(run.jobs[0].illustrated)

    @property
    def finished(self) -> tuple[Request, Findings] | None:
        """The chosen model's request and findings, once those are complete."""
        job = next(iter(self._run.jobs), None)
        return (job.request, job.findings) if job and job.complete and job.findings else None

    def displayed(self) -> None:
        """Note that the still picture has a place to go."""
        with self._lock:
            self._show(self._run)

    def close(self) -> None:
        """Stop the work, and free the caches."""
        with self._lock:
            self._abandon()
            self._worker.close()
            self._engine.forget()
            self._view = None
            self._run.settled.set()
        release_memory()

    def _abandon(self) -> None:
        self._run.cancelled.set()

    def _execute(self, run: Run) -> None:
        try:
            self._engine.execute(run, partial(self._show, run))
        finally:
            self._settle(run)
            release_memory()

    def _settle(self, run: Run) -> None:
        try:
            self._show(run)
        finally:
            run.settled.set()

    def _show(self, run: Run) -> None:
        with self._lock:
            if run is not self._run or self._view is None:
                return
            found = [job.findings for job in run.jobs]
            stale = not found or found[0] is None
            if not stale and self._drawn != (*found, self._view):
                self._drawn, self._drawing_error = (*found, self._view), None
                try:
                    self._cards = self._snapshot(run, self._view)
                except Exception as error:  # From the user's divergence or transform.
                    self._drawing_error = error
            failure = run.error or (None if stale else self._drawing_error)
            message = f"{type(failure).__name__}: {failure}" if failure else self._complaint
            cards = None if stale or failure else self._cards
            preview = run.jobs[0].preview if run.jobs else None
            self._outlets.boards(cards, run.state, message, preview)
            self._outlets.progress(run.progress)
            if found and found[0]:
                self._outlets.info(found[0].info, run.jobs[0].request.layer)
                if run.complete and not failure:
                    self._plan_still(found[0], self._view)

    def _snapshot(self, run: Run, view: ViewOptions) -> list[Card]:
        shown: list[ModelView] = []
        for index, job in enumerate(run.jobs):
            if job.shown:
                findings, pictures = job.shown
                model = self._workspace.models[job.request.model]
                about = builtin_summary(model) if isinstance(model, str) else ""
                if job.request.layer is not None or not about:
                    about = f"{about}{'; ' if about else 'Features: '}{findings.info.layer}"
                shown.insert(0, ModelView(findings, about, index > 0, pictures))
        return analysis_cards(shown, view)

    def _plan_still(self, findings: Findings, view: ViewOptions) -> None:
        # Without a thread the picture is drawn at once, so only a new result is worth the wait.
        info = (findings, view.divergence, view.cell) if self._background else (findings,)
        if not self._outlets.still.displayed or info == self._still_of:
            return

        def redraw() -> None:
            self._outlets.still.draw(findings, view)
            self._still_of = info

        if self._background:
            self._worker.submit(redraw, _LULL_SECONDS)
        else:
            redraw()
