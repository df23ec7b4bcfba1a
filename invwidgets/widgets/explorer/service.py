"""Answers the explorer's requests, and remembers what it has computed.

Planning happens on the thread of the request: it looks at the user's models as they are now, and
copies them. The work happens on the worker's thread, and touches only those copies.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.progressive import ProgressiveAnalysis
from invwidgets.analysis.sources import ModelSweep
from invwidgets.analysis.storage import load_findings, save_findings
from invwidgets.analysis.thumbnails import with_thumbnails
from invwidgets.checks.for_analysis import with_task_scores
from invwidgets.features.cache import WIDGET_MEMORY_BYTES, FeatureCache
from invwidgets.features.inputs import InputPipeline
from invwidgets.features.reader import FeatureReader
from invwidgets.layerwise.comparisons import DepthProfile, profiles
from invwidgets.layerwise.sides import LayerwiseInputs, ModelLayers
from invwidgets.models.wrapper import PreparedModel, prepare_model
from invwidgets.result import Result
from invwidgets.runtime.devices import resolve_device
from invwidgets.runtime.hashing import content_key
from invwidgets.runtime.limits import has_spare_memory, release_memory
from invwidgets.runtime.lru import LRUCache
from invwidgets.runtime.progress import CancelCheck
from invwidgets.transforms.sweep import Sweep
from invwidgets.views.cards import Picture
from invwidgets.views.feature import FeatureReport
from invwidgets.views.pictures import LivePictures, live_preview
from invwidgets.widgets.explorer.workspace import Request, Workspace
from invwidgets.widgets.tasks import IdleTask, LatestTask, Progress, Run

RESULT_BYTES = 80 * 2**20
# Work ahead stops once its results take this much, so that it never pushes out its own.
_AHEAD_BYTES = 0.7 * RESULT_BYTES
_IDLE_SECONDS = 0.5  # without a change, before it begins
_PICTURE_BYTES = 2**20  # about the most that an outcome keeps of thumbnails
# Wider features free so much on the way that it is worth handing back before the end.
_WIDE_FEATURES = 512


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    """What is known so far of the answer to one request."""

    request: Request
    sweep: Sweep
    inputs: InputPipeline | None = None
    preview: list[Picture] | None = None  # what the model sees
    findings: Findings | None = None  # the latest snapshot
    pictures: LivePictures | None = None  # of the images that it scores

    @property
    def complete(self) -> bool:
        """Whether `findings` is final."""
        return self.findings is not None and self.findings.verdict is not None

    def with_depth(self, profile: DepthProfile | None) -> "Outcome":
        """This outcome, with the finished depth `profile` in its findings if both are there."""
        if profile is None or self.findings is None or not self.complete:
            return self
        return replace(
            self, findings=replace(self.findings, depth=(profile.layers, profile.matrix))
        )

    @cached_property
    def result(self) -> Result:
        """The final findings as a result, with the thumbnails that only a result needs."""
        assert self.findings is not None and self.inputs is not None
        return Result(with_thumbnails(self.findings, self.inputs, self.sweep))


@dataclass(eq=False, kw_only=True)
class _Job:
    """The work on one request. Once it is planned, only the worker changes it."""

    key: Hashable | None  # None if some input cannot be known, so that nothing may be reused
    outcome: Outcome
    model: PreparedModel | None = None  # None if the outcome was found finished
    swept: ModelSweep | None = None  # once the model has made its trial pass
    analysis: ProgressiveAnalysis | None = None  # while it is unfinished


class AnalysisService:
    """One explorer's caches, and the work that fills them. Call it under the worker's lock."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._device = workspace, resolve_device(workspace.device)
        self.cache = FeatureCache(WIDGET_MEMORY_BYTES)
        self._finished: LRUCache[Outcome | DepthProfile] = LRUCache(RESULT_BYTES)
        self._models: dict[tuple[str, str], PreparedModel] = {}  # by name and content
        self._jobs: list[_Job] = []
        self._idle_job: _Job | None = None  # the one that was last worked on ahead

    def analyze(
        self, requests: list[Request], task: LatestTask[tuple[Outcome, ...]], keep_model: bool
    ) -> None:
        """Have `task` answer `requests`. With `keep_model`, the first one's features can open."""
        known = filter(None, [self._idle_job, *self._jobs])
        earlier = {job.key: job for job in known if job.key is not None}
        contents = {request.model: self._content(request.model) for request in requests}
        self._models = {key: m for key, m in self._models.items() if key in contents.items()}
        jobs: list[_Job] = []
        self._jobs = jobs
        for request in requests:
            sweep, content = self._workspace.sweep_of(request), contents[request.model]
            key = self._key(request, sweep, content)
            outcome = self._finished.get(key)
            if not isinstance(outcome, Outcome):
                outcome = Outcome(request=request, sweep=sweep)
            job = earlier.get(key) or _Job(key=key, outcome=outcome)
            if not job.outcome.complete or (keep_model and not jobs):
                job.model = job.model or self._prepared(request.model, content)
            jobs.append(job)
        outcomes, progress = _outcomes(jobs), _progress(jobs)
        if all(outcome.complete for outcome in outcomes):
            task.finish(outcomes, progress)
        else:
            shared = any(job.model and job.model.shared for job in jobs)
            work = partial(self._work, jobs)
            task.start(work, outcome=outcomes, progress=progress, foreground=shared)

    def work_ahead(self, requests: Iterable[Request], task: IdleTask) -> None:
        """Have `task` answer `requests` for built-in models, while there is room to keep them."""

        def work(run: Run) -> Iterator[None]:
            size = 0
            for job in filter(None, map(self._job_ahead, requests)):
                if size > _AHEAD_BYTES or not has_spare_memory():
                    return
                if not job.outcome.complete:
                    self._idle_job = job
                    # A cache of its own, or the features of the model on show would be dropped.
                    self._swept(job, FeatureCache())
                    for _ in self._work([job], run):
                        yield None
                    self._idle_job = None
                assert job.outcome.findings is not None
                size += job.outcome.findings.nbytes + _PICTURE_BYTES

        task.start(work, delay=_IDLE_SECONDS)

    def profile(self, request: Request, task: LatestTask[DepthProfile]) -> None:
        """Have `task` compute the depth profile for `request`."""
        workspace, content = self._workspace, self._content(request.model)
        data, sweep = workspace.datasets[request.data], workspace.sweep_of(request)
        key = self._key(request, sweep, content)
        key = key and (DepthProfile, key)
        if isinstance(finished := self._finished.get(key), DepthProfile):
            task.finish(finished)
            return
        model, options = self._prepared(request.model, content), workspace.extraction_of(request)
        inputs = LayerwiseInputs(
            images=data.images,
            order=data.order.indices,
            count=request.samples,
            sweep=sweep,
            measure=request.measure,
            device=self._device,
        )

        def work(run: Run) -> Iterator[DepthProfile]:
            side = ModelLayers(request.model, model, inputs, options, self.cache)
            for profile in profiles(side, inputs, run.check_cancelled):
                yield profile
            if key is not None:
                self._finished.put(key, profile, profile.matrix.nbytes + profile.indices.nbytes)

        task.start(work, foreground=model.shared)

    @property
    def model(self) -> PreparedModel | None:
        """The model behind the first request; None if its outcome was found without one."""
        return self._jobs[0].model if self._jobs else None

    def report_maker(self) -> Callable[[CancelCheck], FeatureReport]:
        """What makes the report on the first request's features, from the cache."""
        return partial(self._feature_report, self._jobs[0])

    def forget(self) -> None:
        """Have everything computed anew, from the image files on."""
        self.cache.refresh()
        self._finished.clear()
        self._models, self._jobs, self._idle_job = {}, [], None
        for dataset in self._workspace.datasets.values():
            dataset.images.forget_decoded()

    def _job_ahead(self, request: Request) -> _Job | None:
        """The job for a built-in model's `request`; None if its outcome could not be kept."""
        sweep = self._workspace.sweep_of(request)
        key = self._key(request, sweep, self._content(request.model))
        if key is None:
            return None
        if isinstance(outcome := self._finished.get(key), Outcome):
            return _Job(key=key, outcome=outcome)
        if self._idle_job and self._idle_job.key == key:
            return self._idle_job
        model = prepare_model(self._workspace.models[request.model], self._device)
        return _Job(key=key, outcome=Outcome(request=request, sweep=sweep), model=model)

    def _content(self, name: str) -> str | None:
        """Stands for the named model as it is now; None if that cannot be known."""
        return content_key(self._workspace.models[name])

    def _key(self, request: Request, sweep: Sweep, content: str | None) -> Hashable | None:
        """Stands for every input to the answer; None if one of them cannot be known."""
        functions = content_key([sweep.fn, self._workspace.extraction.preprocess])
        mapped = self._workspace.datasets[request.data].images.mapped
        if content is None or functions is None or mapped:
            return None
        return request, content, functions

    def _prepared(self, name: str, content: str | None) -> PreparedModel:
        if content is None:
            return prepare_model(self._workspace.models[name], self._device)
        if (name, content) not in self._models:
            self._models[name, content] = prepare_model(self._workspace.models[name], self._device)
        return self._models[name, content]

    def _work(self, jobs: list[_Job], run: Run) -> Iterator[tuple[Outcome, ...] | None]:
        for job in jobs:
            if job.outcome.complete:
                continue
            try:
                for changed in self._steps(job, jobs, run):
                    run.report(_progress(jobs))
                    yield _outcomes(jobs) if changed else None
            except BaseException as error:
                # Only a cancel leaves work in a state to go on from. Its features are still cached.
                if not isinstance(error, CancelledError | GeneratorExit):
                    job.swept = job.analysis = None
                raise
            finally:
                release_memory()

    def _steps(self, job: _Job, jobs: list[_Job], run: Run) -> Iterator[bool]:
        """Work on one job, yielding after each step whether its outcome has changed."""
        swept = self._swept(job)
        inputs, sweep = swept.reader.inputs, swept.sweep
        swept.progress.on_change = lambda: run.report(_progress(jobs))
        job.analysis = analysis = job.analysis or ProgressiveAnalysis(swept)
        if job.outcome.preview is None:
            preview = live_preview(inputs, sweep, swept.info, int(swept.reader.trial_indices[0]))
            job.outcome = replace(job.outcome, inputs=inputs, preview=preview)
            yield True
        key = swept.disk_key()
        stored = self.cache.disk.read(key, ".iw", load_findings) if key else None
        if stored:
            stored = replace(stored, info=replace(stored.info, layers=swept.info.layers))
        for snapshot in [stored] if stored else analysis.snapshots(run.check_cancelled):
            findings = snapshot
            if findings:
                if findings.verdict and not stored:
                    findings = with_task_scores(findings, swept, run.check_cancelled)
                pictures, before = job.outcome.pictures, job.outcome.findings
                if before is None or len(before.indices) != len(findings.indices):
                    pictures = LivePictures(inputs, sweep, findings.predictions.images)
                job.outcome = replace(job.outcome, findings=findings, pictures=pictures)
            if swept.info.width > _WIDE_FEATURES:
                release_memory()
            if not job.outcome.complete:
                yield findings is not None
        assert findings is not None
        job.analysis = None
        swept.reader.release_device_memory()
        if job.key is not None:
            self._finished.put(job.key, job.outcome, findings.nbytes + _PICTURE_BYTES)
        yield True
        if key and not stored:
            with suppress(ValueError):  # It is too large for a file.
                save = partial(save_findings, findings, packed=False)
                self.cache.disk.write(key, ".iw", findings.nbytes, save)

    def _swept(self, job: _Job, cache: FeatureCache | None = None) -> ModelSweep:
        if job.swept is None:
            assert job.model is not None
            workspace, request, sweep = self._workspace, job.outcome.request, job.outcome.sweep
            data, options = workspace.datasets[request.data], workspace.fit_options_of(request)
            reader = FeatureReader(
                job.model,
                data.images,
                workspace.extraction_of(request),
                cache or self.cache,
                order=data.order.indices,
                trial_sweep=sweep,
            )
            job.swept = ModelSweep(
                request.model, reader, sweep, data.order, request.samples, options
            )
        return job.swept

    def _feature_report(self, job: _Job, check_cancelled: CancelCheck) -> FeatureReport:
        assert job.outcome.findings is not None
        swept = self._swept(job)
        if swept.reader.model_has_changed():
            raise ValueError("The model has changed since this result. Call refresh().")
        return FeatureReport.read(job.outcome.findings, swept, check_cancelled)


def _outcomes(jobs: list[_Job]) -> tuple[Outcome, ...]:
    return tuple(job.outcome for job in jobs)


def _progress(jobs: list[_Job]) -> Progress:
    """How far all `jobs` are together."""
    done, share, seconds = 0, 0.0, 0.0
    total = sum(len(job.outcome.sweep) for job in jobs)
    for job in jobs:
        steps, analysis = len(job.outcome.sweep), job.analysis
        if job.outcome.complete:
            done, share = done + steps, share + steps / total
        elif analysis:
            tracker = analysis.model.progress
            if (decoded := tracker.decoded) is not None:
                return Progress(decoded, analysis.model.count, "images read")
            done += analysis.done
            share += min(1, tracker.done / tracker.total) * steps / total
            seconds += tracker.seconds_left or 0
        else:  # A pinned model that has not begun is taken to be as slow as the first.
            seconds += seconds / max(1e-3, 1 - share * len(jobs))
    return Progress(done, total, "values", share, seconds)
