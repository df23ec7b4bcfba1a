"""How far the work is, in words and in the toolbar."""

from collections.abc import Callable
from dataclasses import dataclass

import ipywidgets as ipw

from invwidgets.widgets.inputs import styled

# A shorter wait is over before its estimate has been read.
_LEAST_SECONDS = 4


@dataclass(frozen=True)
class Progress:
    """What the toolbar shows."""

    state: str  # working, cancelled, done or error
    done: int
    total: int
    what: str
    share: float  # of all the work, from 0 to 1
    seconds_left: float = 0

    def __str__(self) -> str:
        left = f", {_about(self.seconds_left)} left" * (self.seconds_left >= _LEAST_SECONDS)
        return {
            "working": f"{self.done} of {self.total} {self.what}{left}",
            "cancelled": f"Cancelled at {self.done} of {self.total}",
            "done": f"{self.total} {self.what} done",
            "error": "Failed",
        }[self.state]


class ProgressBar:
    """The words, a bar, and a button that cancels or resumes."""

    def __init__(self, cancel: Callable[[], None], resume: Callable[[], None]) -> None:
        self._status = styled(ipw.Label("Starting…"), "iw-status")
        self._bar = styled(ipw.IntProgress(), "iw-progress")
        self._stop = styled(ipw.Button(description="Cancel", icon="times"), "iw-cancel")
        self._stop.on_click(lambda _: cancel() if self._stop.description == "Cancel" else resume())
        self.box = styled(ipw.Box([self._status, self._bar, self._stop]), "iw-going")

    def show(self, progress: Progress) -> None:
        """Agree with `progress`."""
        self._status.value, self._bar.value = str(progress), round(100 * progress.share)
        with self._stop.hold_sync():
            stoppable = progress.state in ("working", "done")
            self._stop.description = "Cancel" if stoppable else "Resume"
            self._stop.icon = "times" if stoppable else "play"
            self._stop.disabled = progress.state == "done"


def _about(seconds: float) -> str:
    if seconds < 90:
        return f"about {5 * round(seconds / 5)} s"
    return f"about {seconds / 60:.0f} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"
