"""Ctrl-C and closed pipes, in real processes."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.surveys.helpers import running, until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")

PIPED = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
# A shell starts a background job, as this may be, with Ctrl-C ignored.
AS_IN_A_TERMINAL = {
    "start_new_session": True,
    "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
}

IN_AN_IMPORT = """
import signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == "numpy":
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                {reaction}

sys.meta_path.insert(0, Finder())
sys.argv[1:] = ["analyze", "untrained"]
from invwidgets.cli import main
sys.exit(main())
"""


@pytest.mark.parametrize("reaction", ["raise", "raise ImportError", "print('Oh'); sys.exit(1)"])
def test_ctrl_c_in_the_first_import_gives_one_line(reaction):
    with running("-c", IN_AN_IMPORT.format(reaction=reaction), **PIPED, **AS_IN_A_TERMINAL) as cli:
        assert cli.communicate(timeout=120) == ("", "interrupted\n")
        assert cli.returncode == 130


WAITING = """
import pathlib, threading

def model(images):
    pathlib.Path(__file__).with_name("begun").touch()
    threading.Event().wait()
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["while workers start", "while a model runs"])
def test_ctrl_c_stops_a_survey_and_its_workers_with_one_line(tmp_path, moment):
    (tmp_path / "waiting.py").write_text(WAITING)
    arguments = ("survey", "waiting.py:model", "--out", "out", "--workers", 1, "--quiet")
    with running("-m", "invwidgets", *arguments, cwd=tmp_path, **PIPED, **AS_IN_A_TERMINAL) as cli:
        children = psutil.Process(cli.pid).children
        if moment == "while a model runs":
            until((tmp_path / "begun").exists)
        else:
            until(lambda: any("spawn_main" in " ".join(child.cmdline()) for child in children()))
        os.killpg(cli.pid, signal.SIGINT)
        # The pipes end only when the workers, which share them, have ended too.
        assert cli.communicate(timeout=120) == ("", "interrupted\n")
        assert cli.returncode == 130


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--help", 0),
        pytest.param(
            "analyze untrained --steps 3 --samples 40 --quiet --json", 3, marks=pytest.mark.slow
        ),
    ],
)
def test_a_closed_pipe_is_silent_and_keeps_the_status(arguments, status):
    reader, writer = os.pipe()
    os.close(reader)
    command = ("-m", "invwidgets", *arguments.split())
    with running(*command, **PIPED | {"stdout": writer}) as cli:
        os.close(writer)
        assert cli.communicate(timeout=300)[1] == ""
        assert cli.returncode == status
