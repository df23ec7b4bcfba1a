import argparse
import inspect
import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.cli.shared import add_study_arguments, sweep_from
from invwidgets.models.builtin import load_builtin
from invwidgets.transforms.builtin import SWEEPS
from tests.helpers import assert_same, quietly, small_net

QUICK = ("--steps", "3", "--quiet")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.slow
def test_a_run_prints_json_shows_progress_and_writes_its_files(folder, tmp_path):
    command = [sys.executable, "-m", "invwidgets", "analyze", "no-augmentation", folder]
    command += shlex.split("--transform rotation --range -25 25 --steps 3")
    command += shlex.split("--out result --html a.html --json")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "0/3" in done.stderr
    answer, expected = (
        json.loads(done.stdout),
        quietly("no-augmentation", folder, iw.rotation(-25, 25, 3)),
    )
    assert answer["verdict"] == {
        "label": expected.verdict.label,
        "reasons": list(expected.verdict.reasons),
        "probability": pytest.approx(expected.verdict.probability),
    }
    assert answer["verdict_method"] == expected.verdict.method
    assert answer["diagnosis"]["new_head"] == pytest.approx(expected.diagnosis.new_head)
    assert answer["check"]["reason"] == expected.check().reason
    np.testing.assert_allclose(
        [row["accuracy"] for row in answer["behavior"]], expected.behavior.accuracy
    )
    assert answer["fragile"][0]["file"] == expected.table("images")["file"][0]
    assert_same(iw.load("result"), expected)
    assert (tmp_path / "a.html").read_text("utf-8").startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("samples", "status", "label"), [("2000", 0, "within"), ("40", 3, "inconclusive")]
)
def test_the_exit_status_follows_the_check(capsys, samples, status, label):
    arguments = ["analyze", "full-rotation", "--range", "-5", "5", "--max-drop", "0.03", *QUICK]
    assert main([*arguments, "--samples", samples]) == status
    assert f"\n{label}: Right on" in capsys.readouterr().out


@pytest.mark.parametrize("transform", SWEEPS)
def test_a_sweep_gets_every_setting_that_its_function_takes(transform):
    values = {"steps": 3, "axis": "y", "border": "crop", "fill": 0.5, "interpolation": "nearest"}
    known = inspect.signature(SWEEPS[transform]).parameters
    settings = {name: value for name, value in (values | {"seed": 4}).items() if name in known}
    add_study_arguments(parser := argparse.ArgumentParser())
    flags = [f"--{name}={value}" for name, value in settings.items()]
    sweep = sweep_from(parser.parse_args(["--transform", transform, *flags]))
    expected = SWEEPS[transform](**settings)
    assert (sweep.fn, len(sweep)) == (expected.fn, len(expected))


def test_a_model_from_a_python_file_and_a_training_checkpoint(tmp_path, capsys):
    (tmp_path / "net.py").write_text(
        "from tests.helpers import small_net as build\nprint('chatter')\ndef halve(x): return x / 2"
    )
    model = small_net()
    model[4].weight.data.abs_()
    torch.save({"epoch": 3, "state_dict": torch.nn.DataParallel(model).state_dict()}, "last.ckpt")
    options = shlex.split("--checkpoint last.ckpt --preprocess net.py:halve --samples 200 --out a")
    options.append("--json")
    main(["analyze", "net.py:build", "--range", "-10", "10", *options, *QUICK])
    assert json.loads(capsys.readouterr().out)["settings"]["model"] == "net.py:build"
    assert_same(iw.load("a"), quietly(model, samples=200, preprocess=lambda x: x / 2))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_exported_models():
    model, example = load_builtin("no-augmentation"), (torch.zeros(2, 1, 28, 28),)
    torch.jit.trace(model, example).save("net.pt")
    shapes = [{0: torch.export.Dim("batch")}]
    torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes), "net.pt2")
    expected = quietly(model, sweep=iw.rotation(steps=3), samples=200).behavior.accuracy
    for file in ("net.pt", "net.pt2"):
        main(["analyze", file, "--samples", "200", "--out", "a", *QUICK])
        np.testing.assert_array_equal(iw.load("a").behavior.accuracy, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("no-augmentaton", "Did you mean 'no-augmentation'"),
        ("untrained nowhere", "nothing at nowhere"),
        ("untrained --range 5 -5", "reversed"),
        ("untrained --transform hue --border crop", "--border does not apply to hue"),
        ("untrained --axis y", "--axis does not apply to rotation"),
        ("untrained --out nowhere/result", "does not exist"),
        ("untrained --samples 9000", "--samples 9000, but"),
        ("weights.pt", "pass --checkpoint weights.pt"),
        ("untrained --checkpoint weights.pt", "does not fit the model"),
        ("untrained --checkpoint weights.pt --out weights.pt", "overwrite an input"),
        ("untrained --preprocess crash.py:fn --html crash.py", "overwrite an input"),
        ("crash.py:net", "ZeroDivisionError"),
    ],
)
def test_any_error_ends_with_status_2(tmp_path, capsys, arguments, message):
    torch.save(small_net().state_dict(), "weights.pt")
    (tmp_path / "crash.py").write_text("1 / 0")
    assert main(["analyze", *arguments.split(), *QUICK]) == 2
    captured = capsys.readouterr()
    assert message in captured.err
    assert captured.out == ""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="replaces the process")
def test_lab_copies_the_notebooks_and_keeps_a_users_changes(tmp_path):
    def lab():
        command = [sys.executable, "-m", "invwidgets", "lab", "mine", "--show-config-json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    settings, notebook = lab(), tmp_path / "mine" / "01-first-look.ipynb"
    assert settings["ServerApp"]["root_dir"] == str(notebook.parent)
    assert "iw.explore" in notebook.read_text("utf-8")
    notebook.write_text("mine")
    lab()
    assert notebook.read_text() == "mine"
