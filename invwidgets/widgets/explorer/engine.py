"""Answers the explorer's requests with the pipeline, and remembers what it has computed."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError
from dataclasses import replace

from invwidgets.analysis.model_source import ModelSource
from invwidgets.analysis.progressive import ProgressiveAnalysis
from invwidgets.features.inputs import InputPipeline
from invwidgets.features.reader import Recall
from invwidgets.models.extractor import FeatureBatch
from invwidgets.models.wrapper import PreparedModel, prepare_model
from invwidgets.runtime.devices import resolve_device, within_cores
from invwidgets.runtime.hashing import fingerprint
from invwidgets.runtime.lru import LRUCache
from invwidgets.views.pictures import LivePictures, live_preview
from invwidgets.widgets.explorer.runs import Job, Run
from invwidgets.widgets.explorer.workspace import Request, Workspace

FEATURE_BYTES = 64 * 2**20
FINDINGS_BYTES = 48 * 2**20
_PICTURE_BYTES = 2**20  # about the most that a job keeps of thumbnails

_PROGRESS_GAP = 0.2
# Wider features free so much on the way that it is worth handing back before the end.
_WIDE = 512


class Engine:
    """The caches of one explorer, and the work that fills them."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._device = workspace, resolve_device(workspace.device)
        self._features: LRUCache[FeatureBatch] = LRUCache(FEATURE_BYTES)
        self._finished: LRUCache[Job] = LRUCache(FINDINGS_BYTES)
        self._copies: dict[Hashable, PreparedModel] = {}
        self._unfinished: dict[Hashable, Job] = {}
        self._anew = False
        self._busy = threading.Lock()

    def plan(self, requests: list[Request]) -> Run:
        """Look up what is known, and copy the models that must run, as they are now."""
        jobs = []
        try:
            for request in requests:
                model = self._workspace.models[request.model]
                content = fingerprint(model)
                key = (request, content)
                job = self._finished.get(key) or self._unfinished.get(key)
                if job is None:
                    held = self._copies.get(content) or prepare_model(model, self._device)
                    job = Job(request, self._workspace.sweep_of(request), content, held, self._anew)
                jobs.append(job)
        except Exception as error:  # It belongs in the widget, like those of the work itself.
            return Run([], error)
        held_now = ((job.content, job.model or self._copies.get(job.content)) for job in jobs)
        self._copies = {content: held for content, held in held_now if held}
        self._unfinished = {(job.request, job.content): job for job in jobs if not job.complete}
        self._anew = False
        return Run(jobs)

    def execute(self, run: Run, report: Callable[[], None]) -> None:
        """Work on `run` until it is complete, fails or is cancelled; `report` after each step."""
        try:
            with self._busy, within_cores():
                for job in run.jobs:
                    if not job.complete:
                        self._work(job, run, report)
        except KeyboardInterrupt:
            run.cancelled.set()
            raise
        except BaseException as error:  # A model may raise anything, SystemExit included.
            if not run.cancelled.is_set():
                run.error = error

    def forget(self) -> None:
        """Empty the caches in memory, and have the next plan pass over the one on disk."""
        self._features.clear()
        self._finished.clear()
        self._copies, self._unfinished, self._anew = {}, {}, True

    def _work(self, job: Job, run: Run, report: Callable[[], None]) -> None:
        run.check_cancelled()
        release_memory()
        job.work = work = job.work or self._prepare(job)
        assert job.feed is not None
        report()
        reported, reading = time.monotonic(), False

        def check_cancelled() -> None:
            nonlocal reported, reading
            run.check_cancelled()
            # A count of images read must not stand through the forward pass that follows.
            read = reading and work.source.meter.decoded is None
            if read or time.monotonic() > reported + _PROGRESS_GAP:
                reading = work.source.meter.decoded is not None
                report()
                if work.source.info.width > _WIDE:
                    release_memory()
                reported = time.monotonic()

        kept = work.source.kept()
        kept = None if job.anew else kept
        try:
            for findings in [kept] if kept else work.snapshots(check_cancelled):
                if job.shown and len(job.shown[0].indices) == len(findings.indices):
                    job.shown = findings, job.shown[1]
                else:
                    job.shown = findings, LivePictures(job.feed, findings.predictions.images)
                if not job.complete:
                    report()
        except BaseException as error:
            # Only a pause leaves the work in a state to go on from. Its features are still cached.
            if not isinstance(error, CancelledError):
                job.work = None
            raise
        job.model = job.work = None
        self._finished.put((job.request, job.content), job, findings.nbytes + _PICTURE_BYTES)
        report()
        if not kept:
            work.source.keep(findings)

    def _prepare(self, job: Job) -> ProgressiveAnalysis:
        workspace, request = self._workspace, job.request
        data = workspace.datasets[request.data]
        tap = workspace.tap_of(request)
        fitting = replace(workspace.fitting, l1_ratio=request.l1_ratio, measure=request.measure)
        assert job.model is not None
        job.feed = feed = InputPipeline(data.images, job.model, tap, job.sweep, self._device)
        about = (request.model, job.model, tap, feed, data.order, request.samples, fitting)
        source = ModelSource(*about, Recall(self._features, (job.content, request.data), job.anew))
        job.preview = live_preview(feed, source.info, source.first_image)
        return ProgressiveAnalysis(source, fitting, self._device)


def release_memory() -> None:
    """Hand freed memory back to the system. glibc would keep hundreds of MB between our blocks."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
