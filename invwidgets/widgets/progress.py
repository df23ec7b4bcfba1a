"""How far the work is, in words."""

from dataclasses import dataclass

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


def _about(seconds: float) -> str:
    if seconds < 90:
        return f"about {5 * round(seconds / 5)} s"
    return f"about {seconds / 60:.0f} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"
