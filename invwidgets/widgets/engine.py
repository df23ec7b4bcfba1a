"""Answers the explorer's requests with the pipeline, and remembers what it has computed."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.pipeline import Analysis
from invwidgets.analysis.sources import ModelSource
from invwidgets.analysis.store import Store
from invwidgets.models.custody import HeldModel, fingerprint, hold
from invwidgets.models.devices import resolve_device
from invwidgets.models.extractor import Block
from invwidgets.transforms.sweep import Sweep
from invwidgets.widgets.workspace import Request, Workspace

FEATURE_BYTES = 128 * 2**20
FINDINGS_BYTES = 48 * 2**20

# Snapshots come at least this many seconds apart, and take at most this share of the time.
_SNAPSHOT_GAP, _SNAPSHOT_SHARE = 0.4, 0.12
_PROGRESS_GAP = 0.2
# Wider features free so much on the way that it is worth handing back before the end.
_WIDE = 512


@dataclass(eq=False)
class Job:
    """One model's part of a run."""

    request: Request
    sweep: Sweep
    content: Hashable  # the model's fingerprint
    model: HeldModel | None = None  # None when there is nothing left to compute
    findings: Findings | None = None
    done: int = 0  # transforms

    @property
    def complete(self) -> bool:
        """Whether `findings` is final."""
        return self.findings is not None and self.findings.verdict is not None


@dataclass(eq=False)
class Run:
    """The answer to one state of the controls: the chosen model's job, then the pinned one's."""

    jobs: list[Job]
    error: BaseException | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    settled: threading.Event = field(default_factory=threading.Event)  # ended, and shown

    @property
    def complete(self) -> bool:
        """Whether every job is."""
        return self.error is None and all(job.complete for job in self.jobs)

    @property
    def state(self) -> str:
        """One of done, error, cancelled and working."""
        if self.complete:
            return "done"
        return "error" if self.error else "cancelled" if self.cancelled.is_set() else "working"

    def pause(self) -> None:
        """Stop the work if it is no longer wanted."""
        if self.cancelled.is_set():
            raise CancelledError


class Engine:
    """The caches of one explorer, and the work that fills them."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._device = workspace, resolve_device(workspace.device)
        self._features: Store[Block] = Store(FEATURE_BYTES)
        self._findings: Store[Findings] = Store(FINDINGS_BYTES)
        self._copies: dict[Hashable, HeldModel] = {}
        self._busy = threading.Lock()

    def plan(self, requests: list[Request]) -> Run:
        """Look up what is known, and copy the models that must run, as they are now."""
        jobs = []
        try:
            for request in requests:
                model = self._workspace.models[request.model]
                sweep = self._workspace.sweep(request.transform, request.range, request.steps)
                job = Job(request, sweep, fingerprint(model))
                job.findings = self._findings.get((request, job.content))
                if job.findings:
                    job.done = len(sweep)
                else:
                    job.model = self._copies.get(job.content) or hold(model, self._device)
                jobs.append(job)
        except Exception as error:  # It belongs in the widget, like those of the work itself.
            return Run([], error)
        self._copies = {job.content: job.model for job in jobs if job.model}
        return Run(jobs)

    def execute(self, run: Run, report: Callable[[], None]) -> None:
        """Work on `run` until it is complete, fails or is cancelled; `report` after each step."""
        try:
            with self._busy:
                for job in run.jobs:
                    for _ in self._work(job, run):
                        report()
        except KeyboardInterrupt:
            run.cancelled.set()
            raise
        except BaseException as error:  # A model may raise anything, SystemExit included.
            if not run.cancelled.is_set():
                run.error = error

    def forget(self) -> None:
        """Empty the caches."""
        self._features.clear()
        self._findings.clear()
        self._copies = {}

    def _work(self, job: Job, run: Run) -> Iterator[None]:
        if job.model is None:
            return
        run.pause()
        workspace, request = self._workspace, job.request
        source = ModelSource(
            request.model,
            job.model,
            replace(workspace.tap, layer=request.layer),
            workspace.data,
            workspace.sample(request.samples),
            job.sweep,
            self._device,
            self._features,
            job.content,
        )
        fitting = replace(workspace.fitting, l1_ratio=request.l1_ratio)
        analysis = Analysis(source, fitting, self._device, run.pause)
        due = reported = 0.0
        for job.done in analysis.steps():
            started = time.monotonic()
            # The first picture waits for the reference and both ends.
            if job.done < 3 or job.done == len(job.sweep) or started < due:
                if started > reported + _PROGRESS_GAP:
                    reported = started
                    yield
                continue
            job.findings = analysis.snapshot()
            yield
            if job.findings.subject.width > _WIDE:
                release_memory()
            due = started + max(_SNAPSHOT_GAP, (time.monotonic() - started) / _SNAPSHOT_SHARE)
        findings = analysis.snapshot()
        self._findings.put((request, job.content), findings, findings.nbytes)
        job.findings, job.model = findings, None
        yield


def release_memory() -> None:
    """Hand freed memory back to the system. glibc would keep hundreds of MB between our blocks."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
