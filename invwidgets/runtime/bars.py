"""Progress bars that leave nothing behind, in a terminal or in a saved notebook."""

import sys
from typing import Any


class _Output:
    """A notebook's output that holds the bar's last line. A widget would outlast its kernel."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._handle, self._is_shown = DisplayHandle(), False

    def write(self, text: str) -> None:
        if "\r" not in text:
            return
        line = text.rpartition("\r")[2].strip()
        show = self._handle.update if self._is_shown else self._handle.display
        if line or self._is_shown:
            show({"text/plain": line} if line else {}, raw=True)
            self._is_shown = True

    def flush(self) -> None:
        """Each line has been sent already."""


def in_notebook() -> bool:
    """Whether we run in a Jupyter kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def progress_bar(*arguments: Any, shown: bool, **options: Any) -> Any:
    """A tqdm bar with those `arguments` and `options`, which goes once it is closed."""
    from tqdm import tqdm

    if shown and in_notebook():
        options |= {"file": _Output(), "ncols": 90, "ascii": False, "position": 0}
    return tqdm(*arguments, leave=False, disable=not shown, **options)
