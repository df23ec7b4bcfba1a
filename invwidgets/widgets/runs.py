"""The state of the work that answers the explorer's requests."""

import threading
from collections.abc import Hashable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from invwidgets.analysis.feed import Feed
from invwidgets.analysis.findings import Findings
from invwidgets.analysis.gallery import with_gallery
from invwidgets.models.custody import HeldModel
from invwidgets.reports.pictures import Pictures
from invwidgets.transforms.sweep import Sweep
from invwidgets.widgets.workspace import Request


@dataclass(eq=False)
class Job:
    """One model's part of a run."""

    request: Request
    sweep: Sweep
    content: Hashable  # the model's fingerprint
    model: HeldModel | None = None  # None when there is nothing left to compute
    findings: Findings | None = None
    feed: Feed | None = None
    pictures: Pictures | None = None
    preview: list[dict[str, Any]] | None = None
    decoded: int | None = None  # images, while they are being read
    done: int = 0  # transforms

    @cached_property
    def illustrated(self) -> Findings:
        """The final findings with their gallery, which only a Result needs."""
        assert self.findings is not None and self.feed is not None
        return with_gallery(self.findings, self.feed)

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
    def progress(self) -> tuple[int, int, str]:
        """How many are done, of how many, and of what."""
        for job in self.jobs:
            if job.decoded is not None:
                return job.decoded, job.request.samples, "images read"
        return sum(j.done for j in self.jobs), sum(len(j.sweep) for j in self.jobs), "transforms"

    def pause(self) -> None:
        """Stop the work if it is no longer wanted."""
        if self.cancelled.is_set():
            raise CancelledError
