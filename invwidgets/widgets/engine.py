"""Answers the explorer's requests with the pipeline, and remembers what it has computed."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from invwidgets.analysis.feed import Feed
from invwidgets.analysis.model_source import ModelSource
from invwidgets.analysis.pipeline import Analysis
from invwidgets.analysis.store import Store
from invwidgets.models.custody import HeldModel, fingerprint, hold
from invwidgets.models.devices import resolve_device
from invwidgets.models.extractor import Block
from invwidgets.reports.pictures import LivePictures, live_preview
from invwidgets.widgets.runs import Job, Run
from invwidgets.widgets.workspace import Request, Workspace

FEATURE_BYTES = 96 * 2**20
FINDINGS_BYTES = 48 * 2**20
_PICTURE_BYTES = 2**20  # about the most that a job keeps of thumbnails

# Snapshots come at least this many seconds apart, and take at most this share of the time.
_SNAPSHOT_GAP, _SNAPSHOT_SHARE = 0.4, 0.12
_PROGRESS_GAP = 0.2
# Wider features free so much on the way that it is worth handing back before the end.
_WIDE = 512


class Engine:
    """The caches of one explorer, and the work that fills them."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._device = workspace, resolve_device(workspace.device)
        self._features: Store[Block] = Store(FEATURE_BYTES)
        self._finished: Store[Job] = Store(FINDINGS_BYTES)
        self._copies: dict[Hashable, HeldModel] = {}
        self._busy = threading.Lock()

    def plan(self, requests: list[Request]) -> Run:
        """Look up what is known, and copy the models that must run, as they are now."""
        jobs = []
        try:
            for request in requests:
                model = self._workspace.models[request.model]
                content = fingerprint(model)
                job = self._finished.get((request, content))
                if job is None:
                    held = self._copies.get(content) or hold(model, self._device)
                    job = Job(request, self._workspace.sweep_of(request), content, held)
                jobs.append(job)
        except Exception as error:  # It belongs in the widget, like those of the work itself.
            return Run([], error)
        held_now = ((job.content, job.model or self._copies.get(job.content)) for job in jobs)
        self._copies = {content: held for content, held in held_now if held}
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
        self._finished.clear()
        self._copies = {}

    def _work(self, job: Job, run: Run) -> Iterator[None]:
        if job.model is None:
            return
        run.pause()
        release_memory()
        workspace, request = self._workspace, job.request
        data = workspace.datasets[request.data]
        tap = replace(workspace.tap, layer=request.layer, skip_broken=data.skip_broken)
        fitting = replace(workspace.fitting, l1_ratio=request.l1_ratio)
        job.feed = feed = Feed(data.images, job.model, tap, job.sweep, self._device)
        about = (request.model, job.model, tap, feed, data.order, request.samples, fitting)
        source = ModelSource(*about, self._features, (job.content, request.data))
        job.preview = live_preview(feed, source.subject, source.first_image)
        yield
        reported = time.monotonic()
        for job.decoded in source.load():
            run.pause()
            if time.monotonic() > reported + _PROGRESS_GAP:
                reported = time.monotonic()
                yield
        job.decoded = None
        analysis = Analysis(source, fitting, self._device, run.pause)
        job.pictures = LivePictures(feed, analysis.scored_images)
        due = 0.0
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
        job.findings, job.model = analysis.snapshot(), None
        self._finished.put((request, job.content), job, job.findings.nbytes + _PICTURE_BYTES)
        yield


def release_memory() -> None:
    """Hand freed memory back to the system. glibc would keep hundreds of MB between our blocks."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
