"""Answers the explorer's requests, and remembers what it has computed.

Planning happens on the thread of the request: it looks at the user's models as they are now, and
copies them. The work happens on the worker's thread, and touches only those copies.

An outcome is shown again at once only if all that it rests on is known. With any code of the
user's, the worker first runs a few images at each value, to see that nothing has changed.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.model_sweep import ModelSweep
from invwidgets.analysis.progressive import ProgressiveAnalysis
from invwidgets.analysis.storage import load_findings, save_findings
from invwidgets.analysis.thumbnails import with_thumbnails
from invwidgets.features.cache import WIDGET_MEMORY_BYTES, FeatureCache
from invwidgets.features.reader import Evidence
from invwidgets.layerwise.comparisons import DepthProfile, profiles
from invwidgets.layerwise.sides import LayerwiseInputs, ModelLayers
from invwidgets.modalities.base import Modality
from invwidgets.models.adapters import source_key
from invwidgets.models.adapters.base import Adapter
from invwidgets.result import Result
from invwidgets.runtime.limits import has_spare_memory, release_memory
from invwidgets.runtime.lru import LRUCache
from invwidgets.runtime.progress import CancelCheck
from invwidgets.study import Study, given_task, open_study
from invwidgets.tasks.base import Scorer
from invwidgets.tasks.items import ScoredItems
from invwidgets.transforms.sweep import Sweep, is_built_in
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
    inputs: Modality | None = None
    preview: list[Picture] | None = None  # what the model sees
    findings: Findings | None = None  # the latest snapshot
    pictures: LivePictures | None = None  # of the images that it scores
    evidence: Evidence | None = None  # once it is complete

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


class _Key(NamedTuple):
    request: Request
    source: str  # stands for all that the answer rests on; empty if there is code of the user's


@dataclass(eq=False, kw_only=True)
class _Job:
    """The work on one request. Once it is planned, only the worker changes it."""

    key: _Key | None  # None if some input cannot be tested, so that nothing may be reused
    outcome: Outcome
    study: Study | None = None  # None if the outcome was found finished
    earlier: "_Job | None" = None  # for the same request; it is taken over once it is confirmed
    swept: ModelSweep | None = None  # once the model has made its trial pass
    analysis: ProgressiveAnalysis | None = None  # while it is unfinished


class AnalysisService:
    """One explorer's caches, and the work that fills them. Call it under the worker's lock."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.cache = FeatureCache(WIDGET_MEMORY_BYTES)
        self._finished: LRUCache[Outcome | DepthProfile] = LRUCache(RESULT_BYTES)
        self._loaded: dict[str, tuple[str, Adapter]] = {}  # named models, with their sources
        self._jobs: list[_Job] = []
        self._idle_job: _Job | None = None  # the one that was last worked on ahead

    def analyze(
        self, requests: list[Request], task: LatestTask[tuple[Outcome, ...]], keep_model: bool
    ) -> None:
        """Have `task` answer `requests`. With `keep_model`, the first one's features can open."""
        begun = {job.key: job for job in (self._idle_job, *self._jobs) if job and job.key}
        names = {request.model for request in requests}
        self._loaded = {name: each for name, each in self._loaded.items() if name in names}
        jobs: list[_Job] = []
        self._jobs = jobs
        for request in requests:
            job = self._job(request, begun)
            if not job.outcome.complete or (keep_model and not jobs):
                job.study = job.study or self._study(request)
            jobs.append(job)
        outcomes, progress = _outcomes(jobs), _progress(jobs)
        if all(outcome.complete for outcome in outcomes):
            task.finish(outcomes, progress)
        else:
            shared = any(job.study and job.study.model.shared for job in jobs)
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
        sweep = self._workspace.sweep_of(request)
        known = self._key(request, sweep)
        key = (DepthProfile, known) if known and known.source else None
        if isinstance(finished := self._finished.get(key), DepthProfile):
            task.finish(finished)
            return
        study = self._study(replace(request, layer=None))
        inputs = LayerwiseInputs(
            images=study.data,
            order=study.order.indices,
            count=study.count,
            sweep=sweep,
            measure=request.measure,
            device=study.model.device,
        )

        def work(run: Run) -> Iterator[DepthProfile]:
            side = ModelLayers(study, inputs, self.cache)
            for done, profile in enumerate(profiles(side, inputs, run.check_cancelled), 1):
                run.report(Progress(done, len(sweep), "values of the depth profile"))
                yield profile
            if key is not None:
                self._finished.put(key, profile, profile.matrix.nbytes + profile.indices.nbytes)

        task.start(work, foreground=study.model.shared)

    @property
    def model(self) -> Adapter | None:
        """The model behind the first request; None if its outcome was found without one."""
        study = self._jobs[0].study if self._jobs else None
        return study.model if study else None

    def scorer_maker(self, request: Request) -> tuple[Callable[[CancelCheck], Scorer], bool]:
        """What sets up the task of `request` from the cache, and whether its model is shared."""
        study, sweep = self._study(request), self._workspace.sweep_of(request)

        def make(check_cancelled: CancelCheck) -> Scorer:
            swept = ModelSweep(study, sweep, self._workspace.fit_options_of(request), self.cache)
            indices, group_of = (
                swept.decode(swept.count, check_cancelled)[0].indices,
                study.order.group_of,
            )
            items = ScoredItems(
                swept.reader, sweep, indices, len(indices), group_of, check_cancelled
            )
            return study.task.scorer(items)

        return make, study.model.shared

    def report_maker(self) -> Callable[[CancelCheck], FeatureReport]:
        """What makes the report on the first request's features, from the cache."""
        return partial(self._feature_report, self._jobs[0])

    def forget(self) -> None:
        """Have everything computed anew, from the image files on."""
        self.cache.refresh()
        self._finished.clear()
        self._loaded, self._jobs, self._idle_job = {}, [], None
        datasets = self._workspace.datasets
        datasets.update({name: dataset.unread() for name, dataset in datasets.items()})

    def _job(self, request: Request, begun: dict[_Key, _Job]) -> _Job:
        """The job for `request`: one that is `begun` or finished, or else a new one."""
        sweep = self._workspace.sweep_of(request)
        key = self._key(request, sweep)
        earlier = begun.get(key) if key else None
        if earlier is None and isinstance(outcome := self._finished.get(key), Outcome):
            earlier = _Job(key=key, outcome=outcome)
        if earlier and key and key.source:
            return earlier
        earlier = earlier and (earlier.earlier or earlier)
        return _Job(key=key, outcome=Outcome(request=request, sweep=sweep), earlier=earlier)

    def _job_ahead(self, request: Request) -> _Job | None:
        """The job for a built-in model's `request`; None if it would have to be confirmed."""
        idle = self._idle_job
        job = self._job(request, {idle.key: idle} if idle and idle.key else {})
        if not (job.key and job.key.source):
            return None
        if not job.outcome.complete:
            job.study = job.study or self._study(request, keep_model=False)
        return job

    def _key(self, request: Request, sweep: Sweep) -> _Key | None:
        workspace, options = self._workspace, self._workspace.study_options
        task = given_task(options)
        if workspace.datasets[request.data].mapped or (task and task.runs_user_code):
            return None
        has_code = not is_built_in(sweep) or callable(options.preprocess)
        return _Key(request, "" if has_code else source_key(workspace.models[request.model]))

    def _study(self, request: Request, keep_model: bool = True) -> Study:
        """The study of `request`, with the model as it is now. A named one is loaded once."""
        workspace, name = self._workspace, request.model
        model, source = workspace.models[name], source_key(workspace.models[name])
        if name in self._loaded and self._loaded[name][0] == source:
            model = self._loaded[name][1]
        data, options = workspace.datasets[request.data], workspace.study_options_of(request)
        study = open_study(model, data, options, name, workspace.options.holdout)
        if source and keep_model:
            self._loaded[name] = source, study.model
        return study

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
        if self._takes_over(job, run.check_cancelled):
            yield True
            if job.outcome.complete:
                return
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
                pictures, before = job.outcome.pictures, job.outcome.findings
                if before is None or len(before.indices) != len(findings.indices):
                    scored = (
                        findings.predictions.images if findings.predictions else findings.indices
                    )
                    pictures = LivePictures(inputs, sweep, scored)
                evidence = swept.reader.evidence(sweep) if findings.verdict else None
                job.outcome = replace(
                    job.outcome, findings=findings, pictures=pictures, evidence=evidence
                )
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

    def _takes_over(self, job: _Job, check_cancelled: CancelCheck) -> bool:
        """Go on from the earlier job, if the model and the transform still give what they did."""
        if (earlier := job.earlier) is None:
            return False
        evidence, swept = earlier.outcome.evidence, earlier.swept
        evidence = evidence or (swept.reader.evidence(swept.sweep) if swept else None)
        reader, sweep = self._swept(job).reader, job.outcome.sweep
        holds = evidence is not None and reader.confirms(evidence, sweep, check_cancelled)
        job.earlier = None
        if holds:
            job.outcome = earlier.outcome
            if not job.outcome.complete:
                job.swept, job.analysis = swept, earlier.analysis
        return holds

    def _swept(self, job: _Job, cache: FeatureCache | None = None) -> ModelSweep:
        if job.swept is None:
            assert job.study is not None
            options = self._workspace.fit_options_of(job.outcome.request)
            swept = ModelSweep(job.study, job.outcome.sweep, options, cache or self.cache)
            swept.check_size()
            job.swept = swept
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
