"""What the notebook host around us can do."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from IPython.core.getipython import get_ipython


def kernel() -> Any:
    """The Jupyter kernel that we run in, or None."""
    return getattr(get_ipython(), "kernel", None)


def shows_background_work() -> bool:
    """Whether updates from a thread will be seen."""
    if "google.colab" in sys.modules or "marimo" in sys.modules:
        return False
    if kernel() is None:
        return True
    # A headless run has nobody to ask for input, and ends with its last cell.
    return bool(kernel().get_parent().get("content", {}).get("allow_stdin", True))


def after_cell(callback: Callable[[], None]) -> None:
    """Call `callback` once, on the main thread, when the running cell has shown its output."""
    events = kernel().shell.events

    def once() -> None:
        events.unregister("post_execute", once)
        callback()

    events.register("post_execute", once)


class Cells:
    """Knows whether the user's code is running. It must be made while a cell is."""

    def __init__(self) -> None:
        self.running = True
        for event, running in (("pre_run_cell", True), ("post_run_cell", False)):
            kernel().shell.events.register(event, partial(self._note, running))

    def _note(self, running: bool, _: object) -> None:
        self.running = running


@cache
def cells() -> Cells:
    """The kernel's one `Cells`."""
    return Cells()
