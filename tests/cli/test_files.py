"""The command keeps its answer and its status when files fail, and leaves their names alone."""

import os
import stat
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.models.builtin import load_builtin

OPTIONS = ["full-rotation", "--samples", "200", "--quiet"]
AUDIT = ["audit", *OPTIONS, "--transforms", "gamma"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "command",
    [AUDIT, ["analyze", *OPTIONS, "--steps", "3", "--no-cache"]],
    ids=["audit", "analyze"],
)
def test_a_failed_write_comes_after_the_answer_and_names_its_file(command, capsys):
    with patch("os.fsync", side_effect=OSError(28, "No space left on device")):
        assert main([*command, "--html", "page.html"]) == 2
    printed = capsys.readouterr()
    assert "Right on" in printed.out and "No space left on device: 'page.html'" in printed.err


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="It needs a device that is always full")
@pytest.mark.parametrize("flags", [[], ["-u"]], ids=["buffered", "unbuffered"])
def test_a_full_log_is_an_error_and_no_answer(flags):
    with open("/dev/full", "w") as log:
        command = [sys.executable, *flags, "-m", "invwidgets", *AUDIT, "--max-drop", "0.5"]
        assert subprocess.run(command, stdout=log, stderr=log).returncode == 2


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="It needs named pipes")
def test_a_pipe_is_written_into():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        main([*AUDIT, "--markdown", "pipe"])
        assert b"| gamma |" in reader.read()
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


@pytest.mark.parametrize("name", ["epoch=3-score=0.93.ckpt", "size=3.pt", "seed=1"])
def test_names_that_look_like_keywords_stay_as_they_are(name, capsys):
    torch.save(load_builtin("full-rotation").state_dict(), name)
    main([*AUDIT, "--checkpoint", name])
    assert name in capsys.readouterr().out
    assert main(["check", "full-rotation", f"runs/{name}/val"]) == 2
    assert f"runs/{name}/val" in capsys.readouterr().err


def test_a_truncated_baseline_is_called_that(tmp_path, capsys):
    main([*AUDIT, "--no-stop-early", "--out", "release"])
    (tmp_path / "release").write_bytes((tmp_path / "release").read_bytes()[:1000])
    assert main([*AUDIT, "--baseline", "release"]) == 2
    assert "truncated" in capsys.readouterr().err


def test_a_name_that_is_not_utf_8_is_drawn():
    sweep = iw.Sweep(iw.rotation().fn, [0, 40], os.fsdecode(b"caf\xe9"), identity=0)
    assert "<img" in iw.check("no-augmentation", None, sweep, progress=False)._repr_html_()
