"""The state of the work that answers the explorer's requests."""

import threading
from collections.abc import Hashable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import cached_property

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.progressive import ProgressiveAnalysis
from invwidgets.analysis.thumbnails import with_thumbnails
from invwidgets.features.inputs import InputPipeline
from invwidgets.models.wrapper import PreparedModel
from invwidgets.transforms.sweep import Sweep
from invwidgets.views.cards import Picture
from invwidgets.views.pictures import Pictures
from invwidgets.widgets.explorer.workspace import Request
from invwidgets.widgets.progress import Progress


@dataclass(eq=False)
class Job:
    """One model's part of a run."""

    request: Request
    sweep: Sweep
    content: Hashable  # the model's fingerprint
    model: PreparedModel | None = None  # None when there is nothing left to compute
    anew: bool = False  # whether to pass over the cache on disk
    feed: InputPipeline | None = None
    work: ProgressiveAnalysis | None = None  # from when it starts until it is complete
    preview: list[Picture] | None = None
    shown: tuple[Findings, Pictures] | None = None  # set as one, because other threads read it

    @property
    def findings(self) -> Findings | None:
        """The latest snapshot."""
        return self.shown[0] if self.shown else None

    @cached_property
    def illustrated(self) -> Findings:
        """The final findings with their gallery, which only a Result needs."""
        assert self.findings is not None and self.feed is not None
        return with_thumbnails(self.findings, self.feed)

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

    @property
    def progress(self) -> Progress:
        """How far all jobs are together."""
        done, share, seconds = 0, 0.0, 0.0
        total, state = sum(len(job.sweep) for job in self.jobs), self.state
        for job in self.jobs:
            if job.complete:
                done, share = done + len(job.sweep), share + len(job.sweep) / total
            elif work := job.work:
                meter, images = work.source.meter, job.request.samples
                if (read := meter.decoded) is not None:
                    return Progress(state, read, images, "images read", read / images)
                done += work.done
                share += min(1, meter.done / meter.total) * len(job.sweep) / total
                seconds += meter.seconds_left or 0
            else:  # A pinned model that has not begun is taken to be as slow as the first.
                seconds += seconds / max(1e-3, 1 - share * len(self.jobs))
        return Progress(state, done, total, "transforms", share, seconds)

    def check_cancelled(self) -> None:
        """Stop the work if it is no longer wanted."""
        if self.cancelled.is_set():
            raise CancelledError
