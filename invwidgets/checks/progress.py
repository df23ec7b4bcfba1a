"""What a check or an audit prints while it runs: a bar with the time left, and early news."""

import sys
from time import monotonic
from types import TracebackType
from typing import Any, Self

from invwidgets.runtime.bars import in_notebook, progress_bar
from invwidgets.scores.findings import CheckFindings
from invwidgets.scores.pausing import Run
from invwidgets.scores.resolution import resolution_of
from invwidgets.wording import duration

# Work that is over by then prints nothing but its answer.
QUIET_SECONDS = 1.0


class Reporter:
    """Reports on a `run` that ends at the `deadline` at the latest, unless it is `hidden`."""

    def __init__(self, run: Run[Any], title: str, deadline: float, hidden: bool) -> None:
        self._run, self._deadline, self._hidden = run, deadline, hidden
        self._bar = progress_bar(desc=title, unit=" passes", shown=not hidden)
        self._start: tuple[float, int] | None = None  # the time and the passes, once set up
        self._has_foretold = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._bar.close()

    @property
    def is_due(self) -> bool:
        """Whether the work is slow enough for news."""
        has_waited = self._start is not None and monotonic() - self._start[0] >= QUIET_SECONDS
        return has_waited and not self._hidden

    @property
    def time_left(self) -> str:
        """In words; empty until it is known."""
        if not (self.is_due and (seconds := self._seconds_for(self._run.passes_left or 0))):
            return ""
        return f"up to {duration(min(seconds, self._deadline - monotonic()))} left"

    def update(self) -> None:
        """Move the bar."""
        if self._start is None and self._run.passes_left is not None:
            self._start = monotonic(), self._run.passes
        if not self._hidden and self._bar.update(self._run.passes - self._bar.n):
            self._bar.set_postfix_str(self.time_left, refresh=False)

    def say(self, line: str) -> None:
        """Print a line above the bar. A notebook has only the bar, since it draws the answer."""
        if not in_notebook():
            self._bar.write(line, sys.stderr)

    @property
    def wants_forecast(self) -> bool:
        """Whether `foretell` has yet to be called."""
        return self.is_due and not self._has_foretold

    def foretell(self, findings: list[CheckFindings]) -> None:
        """Say what these images can show, if that is less than was asked."""
        self._has_foretold, resolution = True, resolution_of(findings)
        if resolution:
            steps = sum(int(each.limits.tested.sum()) for each in findings) * len(self._run.studies)
            seconds = self._seconds_for(resolution.samples * steps)
            time = f" That takes up to {duration(seconds)}." if seconds else ""
            self._bar.write(resolution.sentence + time, sys.stderr)

    def _seconds_for(self, passes: int) -> float:
        started, before = self._start or (0, self._run.passes)
        done = self._run.passes - before
        return passes * (monotonic() - started) / done if done else 0
