import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import invwidgets as iw

ROOT, SWEEP = Path(__file__).parents[2], iw.rotation(-10, 10, 3)


@contextmanager
def running(*arguments, variables=None, **options):
    """A Python process that is killed at the end."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"} | (variables or {})
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition):
    """Wait for another process to make `condition()` true."""
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
