"""One background thread, on which the latest task wins."""

import atexit
import threading
import time
from collections.abc import Callable

_IDLE_SECONDS = 30


class Worker:
    """Runs tasks one at a time. A task that has not begun is replaced by the next."""

    def __init__(self, at_exit: Callable[[], None]) -> None:
        self._at_exit = at_exit
        self._changed = threading.Condition()
        self._task: Callable[[], None] | None = None
        self._due = 0.0
        self._thread: threading.Thread | None = None
        self._closed = False

    def submit(self, task: Callable[[], None], delay: float = 0) -> None:
        """Run `task` after `delay` seconds, unless another comes first. It must not raise."""
        with self._changed:
            if self._closed:
                return
            self._task, self._due = task, time.monotonic() + delay
            if self._thread is None:
                self._thread = threading.Thread(target=self._loop, name="invwidgets", daemon=True)
                # Python aborts if it shuts down while a daemon thread is inside torch.
                atexit.register(self._finish)
                self._thread.start()
            self._changed.notify()

    def close(self) -> None:
        """Drop the waiting task. The thread ends when the running one does."""
        with self._changed:
            self._closed, self._task = True, None
            self._changed.notify()

    def _finish(self) -> None:
        thread = self._thread
        self._at_exit()
        self.close()
        if thread:
            thread.join(10)

    def _loop(self) -> None:
        while task := self._next():
            task()
            del task

    def _next(self) -> Callable[[], None] | None:
        with self._changed:
            while self._changed.wait_for(lambda: self._task or self._closed, _IDLE_SECONDS):
                if self._closed:
                    break
                if (remaining := self._due - time.monotonic()) <= 0:
                    task, self._task = self._task, None
                    return task
                self._changed.wait(remaining)
            self._thread = None
            atexit.unregister(self._finish)
            return None
