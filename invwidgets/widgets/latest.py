"""Work that yields ever better answers, of which only the latest request's are wanted."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Generic, TypeVar

from invwidgets.runtime.devices import within_cores
from invwidgets.runtime.progress import CancelCheck
from invwidgets.widgets.worker import Worker

T = TypeVar("T")

_GAP_SECONDS = 0.15


@dataclass(eq=False)
class Attempt(Generic[T]):
    """One request's work."""

    answer: T | None = None
    error: BaseException | None = None
    state: str = "working"  # or done, cancelled or error
    settled: threading.Event = field(default_factory=threading.Event)

    def check_cancelled(self) -> None:
        """Stop the work if it is no longer wanted."""
        if self.state == "cancelled":
            raise CancelledError

    @property
    def message(self) -> str:
        """What went wrong, if anything."""
        return f"{type(self.error).__name__}: {self.error}" if self.error else ""


class Latest(Generic[T]):
    """Calls `show` whenever `attempt` has changed. Every method may be called from any thread."""

    def __init__(self, show: Callable[[], None], background: bool) -> None:
        self.attempt: Attempt[T] = Attempt()
        self._show, self._background = show, background
        self._worker, self.lock = Worker(at_exit=self._abandon), threading.RLock()

    def start(self, work: Callable[[CancelCheck], Iterator[T]], here: bool = False) -> None:
        """Replace the running work. With `here`, it must not run on another thread."""
        with self.lock:
            self._abandon()
            self.attempt = attempt = Attempt[T]()
            self._show()
        if self._background and not here:
            self._worker.submit(partial(self._run, attempt, work))
        else:
            self._run(attempt, work)

    def cancel(self) -> None:
        """Stop the work, and keep its last answer."""
        with self.lock:
            self._abandon()
            self._show()

    def wait(self, timeout: float | None) -> T:
        """The last answer of the latest request."""
        wait_until_settled(lambda: self.attempt.settled, timeout, self.cancel)
        attempt = self.attempt
        if attempt.error:
            raise attempt.error
        if attempt.state != "done" or attempt.answer is None:
            raise CancelledError("The work was cancelled. Call refresh() to resume it.")
        return attempt.answer

    def close(self) -> None:
        """Stop the work and the thread."""
        with self.lock:
            self._abandon()
            self._show = lambda: None
        self._worker.close()

    def _abandon(self) -> None:
        if self.attempt.state == "working":
            self.attempt.state = "cancelled"
            self.attempt.settled.set()

    def _run(self, attempt: Attempt[T], work: Callable[[CancelCheck], Iterator[T]]) -> None:
        due, ending = 0.0, "done"
        try:
            with within_cores():
                attempt.check_cancelled()
                for answer in work(attempt.check_cancelled):
                    attempt.answer = answer
                    if monotonic() >= due:
                        self._report(attempt)
                        due = monotonic() + _GAP_SECONDS
        except KeyboardInterrupt:
            ending = "cancelled"
            raise
        except BaseException as error:  # A model may raise anything, SystemExit included.
            if attempt.state == "working":
                attempt.error, ending = error, "error"
        finally:
            with self.lock:
                attempt.state = ending if attempt.state == "working" else attempt.state
                self._report(attempt)
            attempt.settled.set()

    def _report(self, attempt: Attempt[T]) -> None:
        with self.lock:
            if attempt is self.attempt:
                self._show()


def wait_until_settled(
    latest: Callable[[], threading.Event], timeout: float | None, cancel: Callable[[], None]
) -> None:
    """Wait for the event of whichever request is the `latest`. An interrupt cancels it."""
    started = monotonic()
    try:
        while not ((settled := latest()).wait(0.02) and settled is latest()):
            if timeout is not None and monotonic() - started > timeout:
                raise TimeoutError(f"The analysis is still running after {timeout:g} s.")
    except KeyboardInterrupt:
        cancel()
        raise
