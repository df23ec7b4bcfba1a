"""How long the first pictures take, in JupyterLab, from when a new kernel gets its first cell."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from playwright.sync_api import expect

import invwidgets as iw
from benchmarks.inputs import RESNET, resnet
from scripts.lab import PATIENCE, Lab, running_lab

_IMPORT = "import time; t = time.perf_counter(); import invwidgets; print(time.perf_counter() - t)"
_ONE_CORE = "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
_EXPLORE = "import invwidgets as iw\nex = iw.explore({})\nex"


def start() -> None:
    """The import, and the built-in explorer on one core."""
    laps = [float(subprocess.check_output([sys.executable, "-c", _IMPORT])) for _ in range(5)]
    print(f"import invwidgets: {max(laps):.3f} s at worst")
    with fresh_lab() as lab, lab.notebook(_ONE_CORE + _EXPLORE.format(""), height=900) as notebook:
        started = time.monotonic()
        expect(notebook.page.locator(".iw-name")).to_be_visible(timeout=PATIENCE)
        first = time.monotonic() - started
        notebook.finished()
        print(
            f"On one core: the first picture {first:.1f} s, all {time.monotonic() - started:.1f} s"
        )
    timed = _IMPORT.replace("invwidgets", "torch")
    laps = [float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(3)]
    print(f"import torch: {min(laps):.2f} s at best")


def drafts() -> None:
    """ResNet-50 on 500 images at 31 values; then a new kernel, which finds the cache."""
    resnet()
    with fresh_lab() as lab:
        for kernel in ("ResNet-50", "ResNet-50 in the next kernel"):
            with lab.notebook(_EXPLORE.format(f"'timm:{RESNET}'"), height=900) as notebook:
                started, times = time.monotonic(), []
                for view in ("cka", "matrix"):
                    expect(notebook.view(view).locator("canvas")).to_be_visible(timeout=PATIENCE)
                    times.append(time.monotonic() - started)
                status = notebook.page.locator(".iw-status").text_content()
                stop = "ex.cancel()\nwith ex._worker.stepping: print(time.time() - t)"
                cancel = float(notebook.run(f"import time; t = time.time()\n{stop}"))
            print(
                f"{kernel}: flips and CKA after {times[0]:.1f} s, the matrix after "
                f"{times[1]:.1f} s ({status}); at rest {cancel:.2f} s after a cancel",
                flush=True,
            )


@contextmanager
def fresh_lab() -> Iterator[Lab]:
    """JupyterLab with no features cached."""
    iw.analyze("untrained", samples=100, progress=False)  # Fills the compile cache.
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, INVWIDGETS_CACHE=f"{home}/cache"),
        running_lab(Path(home)) as lab,
    ):
        yield lab
