"""The one way in which widgets work in the background.

A widget has one `Worker`, with one thread, and a `LatestTask` for each thing that it computes. Work
is a generator of immutable outcomes. Tasks take turns at each `yield`, so that two of them advance
together without ever running at the same time. An `IdleTask` advances only while no other works.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
State: TypeAlias = Literal["working", "done", "cancelled", "error"]

_PROGRESS_SECONDS = 0.2  # between two reports that are shown
_IDLE_POLL_SECONDS = 0.25
_THREAD = "invwidgets"
# Urgent work may need what another task holds, so that never waits for long at a time.
_LONGEST_WAIT_SECONDS = 2.0
_no_urgent_work = threading.Event()
_no_urgent_work.set()

# Python waits for executors' threads before it runs `atexit`, so this takes the hook that they use.
_exiting = threading.Event()
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Progress:
    """How far a task is: `done` of `total`, counted in `unit`."""

    done: int
    total: int
    unit: str
    share: float | None = None  # of all the work, where that is not done / total
    seconds_left: float = 0


@dataclass(frozen=True)
class TaskStatus(Generic[T]):
    """A task at one moment. After a cancel or an error, it keeps the last outcome."""

    state: State
    outcome: T | None = None
    progress: Progress | None = None
    error: BaseException | None = None

    @property
    def message(self) -> str:
        """What went wrong; empty if nothing did."""
        return describe_error(self.error)


class Run:
    """One start of a task, as its work sees it."""

    def __init__(self, report: Callable[["Run", Progress], None], gives_way: bool = False) -> None:
        self.cancelled, self._gives_way = False, gives_way
        self.report: Callable[[Progress], None] = partial(report, self)

    def check_cancelled(self) -> None:
        """Raise `CancelledError` if the work is no longer wanted. It waits for urgent work."""
        if self._gives_way and threading.current_thread().name.startswith(_THREAD):
            _no_urgent_work.wait(_LONGEST_WAIT_SECONDS)
        if self.cancelled or _exiting.is_set():
            raise CancelledError


# It yields an outcome whenever it has a better one, or None only to let other tasks have a turn.
Work: TypeAlias = Callable[[Run], Iterator[T | None]]


class _Deferred(NamedTuple):
    step: Callable[[], bool]
    cancel: Callable[[], None]


class Worker:
    """A widget's one thread, and the one lock under which its tasks and drawings change.

    Without `background` there is no thread, and work runs in the call that starts it.
    """

    def __init__(self, background: bool) -> None:
        self.background = background
        self.changed = threading.Condition(threading.RLock())
        # With JupyterLab's subshells, foreground work can start on two threads.
        self.stepping = threading.RLock()
        self._executor = ThreadPoolExecutor(1, _THREAD)
        self._depth, self._deferred = 0, list[_Deferred]()

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Hold the lock. Foreground work that is started inside runs once it is released."""
        deferred: list[_Deferred] = []
        try:
            with self.changed:
                self._depth += 1
                try:
                    yield
                finally:
                    self._depth -= 1
                    if self._depth == 0:
                        deferred, self._deferred = self._deferred, []
                    self.changed.notify_all()
        finally:
            _run_in_foreground(deferred)

    def defer(self, step: Callable[[], bool], cancel: Callable[[], None]) -> None:
        """Inside `updating`, have `step` repeated on this thread afterwards, while it is true."""
        self._deferred.append(_Deferred(step, cancel))

    def submit(self, step: Callable[[], None]) -> None:
        """Have `step` run on the worker's thread, after those submitted before it."""
        with suppress(RuntimeError):  # The widget is closed, or Python is ending.
            self._executor.submit(step)

    def close(self) -> None:
        """Drop the steps that wait. The thread ends when the running one does."""
        self._executor.shutdown(wait=False, cancel_futures=True)


class LatestTask(Generic[T]):
    """One thing that a widget computes. Each start cancels the one before it.

    Every method may be called from any thread.

    Args:
        on_change: Called under the worker's lock whenever `status` is to be shown.
        step_context: Makes the context in which each step of the work runs.
        outcome_seconds: An outcome that comes sooner after the last is shown only with the next.
        is_urgent: Whether the tasks of all other widgets wait while it works.
    """

    _working: ClassVar[set["LatestTask[Any]"]] = set()  # those of all widgets

    def __init__(
        self,
        worker: Worker,
        on_change: Callable[[], None],
        step_context: Callable[[], AbstractContextManager[object]] = nullcontext,
        outcome_seconds: float = 0,
        is_urgent: bool = False,
    ) -> None:
        self.is_urgent = is_urgent
        self.status: TaskStatus[T] = TaskStatus("done")
        self._worker, self._on_change, self._step_context = worker, on_change, step_context
        self._outcome_seconds, self._shown_at = outcome_seconds, 0.0
        self._run, self._closed = Run(self._report), False
        self._timer: threading.Timer | None = None

    def start(
        self,
        work: Work[T],
        *,
        outcome: T | None = None,
        progress: Progress | None = None,
        foreground: bool = False,
        delay: float = 0,
    ) -> None:
        """Start `work`, from an `outcome` and `progress` that are known already, if any.

        With `foreground` it must not run on another thread. In the background it first waits for
        `delay` seconds.
        """
        with self._worker.updating():
            if self._closed:
                return
            run = self._restart(TaskStatus("working", outcome, progress))
            steps, self._shown_at = _lazily(work, run), 0.0
            if foreground or not self._worker.background:
                self._worker.defer(partial(self._step, run, steps), self.cancel)
                return
            self._submit(run, steps, delay)

    def finish(self, outcome: T, progress: Progress | None = None) -> None:
        """Cancel any work, and be done with an `outcome` that took none."""
        with self._worker.updating():
            self._restart(TaskStatus("done", outcome, progress))

    def fail(self, error: BaseException) -> None:
        """Cancel any work, and end with `error`."""
        with self._worker.updating():
            self._restart(TaskStatus("error", error=error))

    def cancel(self) -> None:
        """Stop the work, and keep its last outcome."""
        with self._worker.updating():
            if self.status.state == "working":
                self._restart(replace(self.status, state="cancelled"))

    def wait(self, timeout: float | None = None) -> TaskStatus[T]:
        """The status once the latest start has ended and is shown. An interrupt cancels it."""
        started = monotonic()
        try:
            with self._worker.changed:
                while self.status.state == "working":
                    if timeout is not None and monotonic() - started > timeout:
                        raise TimeoutError(f"The analysis is still running after {timeout:g} s.")
                    self._worker.changed.wait(0.02)  # On Windows, a long wait ignores Ctrl-C.
                return self.status
        except KeyboardInterrupt:
            self.cancel()
            raise

    def result(self, timeout: float | None = None) -> T:
        """Wait for the final outcome, or raise what stopped the work."""
        status = self.wait(timeout)
        if status.error:
            raise status.error
        if status.state != "done" or status.outcome is None:
            raise CancelledError("The work was cancelled. Call refresh() to resume it.")
        return status.outcome

    def close(self) -> None:
        """Stop the work for good, and let go of its outcome."""
        with self._worker.updating():
            self._closed, self._on_change = True, lambda: None
            self._restart(TaskStatus("cancelled"))

    def _submit(self, run: Run, steps: Iterator[T | None], delay: float) -> None:
        submit = partial(self._worker.submit, partial(self._take_turn, run, steps))
        if delay:
            self._timer = threading.Timer(delay, submit)
            self._timer.daemon = True
            self._timer.start()
        else:
            submit()

    def _restart(self, status: TaskStatus[T]) -> Run:
        self._run.cancelled = True
        if self._timer:
            self._timer.cancel()
        self._run, self._timer = Run(self._report, not self.is_urgent), None
        run = self._run
        self._show(status)
        return run

    def _show(self, status: TaskStatus[T]) -> None:
        self.status, self._shown_at = status, monotonic()
        try:
            self._on_change()
        except Exception as error:  # On the worker's thread it would go unseen.
            self._run.cancelled = True
            self.status = replace(status, state="error", error=error)
            with suppress(Exception):  # If this fails too, `result` still raises the first.
                self._on_change()
        if self.status.state == "working":
            self._working.add(self)
        else:
            self._working.discard(self)
        is_wanted = any(each.is_urgent for each in self._working.copy())
        (_no_urgent_work.clear if is_wanted else _no_urgent_work.set)()

    def _take_turn(self, run: Run, steps: Iterator[T | None]) -> None:
        try:
            if self._step(run, steps):
                self._worker.submit(partial(self._take_turn, run, steps))
        except KeyboardInterrupt:  # No key reaches this thread, so the work itself raised it.
            if not run.cancelled:
                self.cancel()

    def _step(self, run: Run, steps: Iterator[T | None]) -> bool:
        """Advance the work to its next `yield`. Returns whether there is more to do."""
        outcome, error = None, None
        state: State = "working"
        try:
            run.check_cancelled()
            with self._worker.stepping, self._step_context():
                outcome = next(steps)
        except StopIteration:
            state = "done"
        except KeyboardInterrupt:
            raise
        except BaseException as raised:  # A model may raise anything, SystemExit included.
            state, error = "error", raised
        with self._worker.updating():
            if run.cancelled or _exiting.is_set():
                return False
            if state != "working":
                self._show(replace(self.status, state=state, error=error))
            elif outcome is not None:
                self.status = replace(self.status, outcome=outcome)
                if monotonic() - self._shown_at >= self._outcome_seconds:
                    self._show(self.status)
        return state == "working"

    def _report(self, run: Run, progress: Progress) -> None:
        with self._worker.updating():
            if run.cancelled or self.status.state != "working":
                return
            earlier, self.status = self.status.progress, replace(self.status, progress=progress)
            # A count of images read must not stand through the long forward pass that follows.
            new_unit = earlier is None or earlier.unit != progress.unit
            if new_unit or monotonic() - self._shown_at >= _PROGRESS_SECONDS:
                self._show(self.status)


class IdleTask(LatestTask[None]):
    """Work that nobody has asked for yet. Of all widgets' idle tasks, only the latest goes on.

    It waits while any other task works, and while `is_busy()`, which stands for the user's code.
    """

    _latest: ClassVar[Run | None] = None

    def __init__(
        self,
        worker: Worker,
        step_context: Callable[[], AbstractContextManager[object]],
        is_busy: Callable[[], bool],
    ) -> None:
        super().__init__(worker, lambda: None, step_context)
        self._is_busy = is_busy

    def _restart(self, status: TaskStatus[None]) -> Run:
        run = super()._restart(status)
        if status.state == "working":
            IdleTask._latest = run
        return run

    def _take_turn(self, run: Run, steps: Iterator[None]) -> None:
        with self._worker.updating():
            if run is not IdleTask._latest and not run.cancelled:
                self.cancel()
            if run.cancelled:
                return
            others = (task for task in self._working.copy() if not isinstance(task, IdleTask))
            if any(others) or self._is_busy():
                self._submit(run, steps, _IDLE_POLL_SECONDS)
                return
        super()._take_turn(run, steps)


def describe_error(error: BaseException | None) -> str:
    """An error as a widget shows it; empty for None."""
    return "" if error is None else f"{type(error).__name__}: {error}"


def _lazily(work: Work[T], run: Run) -> Iterator[T | None]:
    """The steps of `work`, of which nothing runs until the first is taken."""
    yield from work(run)


def _run_in_foreground(deferred: list[_Deferred]) -> None:
    try:
        for work in deferred:
            while work.step():
                pass
    except KeyboardInterrupt:
        for work in deferred:
            work.cancel()
        raise
