"""How far a task is, in words and in the toolbar."""

from collections.abc import Callable
from typing import Any

import ipywidgets as ipw

from invwidgets.widgets.inputs import styled
from invwidgets.widgets.tasks import Progress, State, TaskStatus
from invwidgets.wording import duration

# A shorter wait is over before its estimate has been read.
_LEAST_SECONDS = 4


class ProgressBar:
    """A task's progress in words, a bar, and buttons that cancel and resume it.

    The two buttons have places of their own, so that a double click on one cannot press the other.
    """

    def __init__(self, cancel: Callable[[], None], resume: Callable[[], None]) -> None:
        self._label = styled(ipw.Label("Starting…"), "iw-status")
        self._bar = styled(ipw.IntProgress(), "iw-progress")
        self._cancel = styled(ipw.Button(description="Cancel", icon="times"), "iw-cancel")
        self._resume = styled(ipw.Button(description="Resume", icon="play"), "iw-resume")
        self._resume.disabled = True
        self._cancel.on_click(lambda _: cancel())
        # A second click can arrive before the browser hears that the work goes on.
        self._resume.on_click(lambda button: None if button.disabled else resume())
        parts = [self._label, self._resume, self._bar, self._cancel]
        self.box = styled(ipw.Box(parts), "iw-going")

    def show(self, status: TaskStatus[Any]) -> None:
        """Agree with `status`."""
        progress, share = status.progress, 0.0
        if progress:
            share = progress.done / progress.total if progress.share is None else progress.share
        self._label.value = describe_progress(status.state, progress)
        self._bar.value = 100 if status.state == "done" else round(100 * share)
        self._cancel.disabled = status.state != "working"
        self._resume.disabled = status.state not in ("cancelled", "error")


def describe_progress(state: State, progress: Progress | None) -> str:
    """A task's state in a few words, such as "3 of 31 values, about 45 s left"."""
    if state == "error":
        return "Failed"
    if progress is None:
        return {"working": "Starting…", "cancelled": "Cancelled", "done": "Done"}[state]
    if state == "cancelled":
        return f"Cancelled at {progress.done} of {progress.total}"
    if state == "done":
        return "Done" if progress.total == 1 else f"{progress.total} {progress.unit} done"
    unit = progress.unit.removesuffix("s") if progress.total == 1 else progress.unit
    words = f"{progress.done} of {progress.total} {unit}"
    if progress.seconds_left < _LEAST_SECONDS:
        return words
    return f"{words}, about {duration(progress.seconds_left)} left"
