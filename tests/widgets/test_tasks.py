"""The task runner behind every widget."""

import subprocess
import sys
import threading
from concurrent.futures import CancelledError

import pytest

from invwidgets.widgets.tasks import LatestTask, Progress, Worker


@pytest.fixture
def worker():
    opened = Worker(background=True)
    yield opened
    opened.close()


def watched(worker):
    """A task, and the (state, outcome) of each status that it shows."""
    shown = []
    task = LatestTask(worker, lambda: shown.append((task.status.state, task.status.outcome)))
    return task, shown


class Held:
    """Work that yields "early", and then waits to be let go before it yields "late"."""

    def __init__(self):
        self.arrived, self.go, self.ended = threading.Event(), threading.Event(), threading.Event()

    def __call__(self, run):
        yield "early"
        self.arrived.set()
        assert self.go.wait(30)
        run.report(Progress(1, 2, "late steps"))
        self.ended.set()
        yield "late"


def test_the_latest_start_wins_and_those_between_never_run(worker):
    (task, shown), held, ran = watched(worker), Held(), []
    task.start(held)
    assert held.arrived.wait(30)
    for number in range(20):
        task.start(lambda _, number=number: iter([ran.append(number) or number]))
    held.go.set()
    assert (task.result(30), ran, task.status.progress) == (19, [19], None)
    assert held.ended.is_set()
    assert {outcome for _, outcome in shown} == {None, "early", 19}


def test_a_cancel_keeps_the_last_outcome(worker):
    (task, shown), held = watched(worker), Held()
    task.start(held)
    assert held.arrived.wait(30)
    with pytest.raises(TimeoutError):
        task.wait(0.01)
    task.cancel()
    held.go.set()
    assert held.ended.wait(30)
    with pytest.raises(CancelledError):
        task.result()
    assert shown[-1] == ("cancelled", "early")


def test_two_tasks_take_turns_on_one_thread(worker):
    turns, tasks = [], [watched(worker)[0] for _ in "ab"]

    def work(name):
        for _ in range(3):
            turns.append((name, threading.current_thread()))
            yield name

    with worker.stepping:  # Neither can run before both are started.
        tasks[0].start(lambda _: work("a"))
        tasks[1].start(lambda _: work("b"))
    assert [task.result(30) for task in tasks] == ["a", "b"]
    names, threads = zip(*turns, strict=True)
    assert "".join(names) == "ababab"
    assert len(set(threads) - {threading.current_thread()}) == len(set(threads)) == 1


@pytest.mark.parametrize("kind", [ZeroDivisionError, SystemExit, RecursionError])
def test_after_an_error_the_next_start_runs(worker, kind):
    task, shown = watched(worker)

    def failing(_):
        yield "partial"
        raise kind("no luck")

    task.start(failing)
    with pytest.raises(kind):
        task.result(30)
    assert (shown[-1], task.status.message) == (("error", "partial"), f"{kind.__name__}: no luck")
    task.start(lambda _: iter(["fine"]))
    assert task.result(30) == "fine"


def test_an_error_in_drawing_is_the_tasks_error(worker):
    def draw():
        if task.status.outcome == "undrawable":
            raise ValueError("cannot draw")

    task = LatestTask(worker, draw)
    task.start(lambda _: iter(["undrawable", "never reached"]))
    with pytest.raises(ValueError, match="cannot draw"):
        task.result(30)
    task.start(lambda _: iter(["fine"]))
    assert task.result(30) == "fine"


@pytest.mark.parametrize("background", [False, True])
def test_foreground_work_runs_at_once_and_an_interrupt_cancels_it(background):
    task, shown = watched(Worker(background))

    def interrupted(_):
        yield threading.current_thread()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        task.start(interrupted, foreground=background)
    assert shown[-1] == ("cancelled", threading.current_thread())


def test_a_closed_task_starts_nothing(worker):
    task, shown = watched(worker)
    task.close()
    task.start(lambda _: iter(["too late"]))
    assert (task.wait(30).state, shown) == ("cancelled", [])


def test_python_ends_without_waiting_for_the_work():
    script = """
import itertools, threading
from invwidgets.widgets.tasks import LatestTask, Worker

running = threading.Event()

def endless(run):
    for _ in itertools.count():
        running.set()
        run.check_cancelled()
    yield

LatestTask(Worker(True), lambda: None).start(endless)
running.wait()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
