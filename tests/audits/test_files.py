"""An audit as a file, a figure, and the answer of the command line."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import invwidgets as iw
from invwidgets.audits.reports import as_markdown
from invwidgets.cli import main
from invwidgets.models.builtin import load_builtin
from tests.audits.helpers import SUITE, audit, model_with

SAMPLES = Path(__file__).parents[1] / "samples"
MARKUP = "<b>|$x^$ @all"


@pytest.fixture(scope="module")
def varied(fashion):
    """An audit with every kind of row."""
    suite = [
        iw.translation(steps=3),
        iw.flip(),
        iw.hue(),
        iw.rotation(steps=3) * iw.scaling(steps=3),
        iw.Sweep(lambda *_: 1 / 0, [0, 1], MARKUP),
    ]
    return iw.audit("no-augmentation", fashion, suite, min_score=0.5, progress=False)


def test_a_saved_or_pickled_audit_is_the_same(varied, tmp_path):
    varied.save(tmp_path / "a")
    for copy in (iw.load(tmp_path / "a"), pickle.loads(pickle.dumps(varied))):
        assert repr(copy) == repr(varied)
        pd.testing.assert_frame_equal(copy.table(), varied.table())
        for name in ("untransformed", "translation", "rotation × scaling"):
            assert repr(copy[name]) == repr(varied[name])
            np.testing.assert_array_equal(copy[name].scores, varied[name].scores)
        copy.to_html(tmp_path / "copy.html")
        varied.to_html(tmp_path / "own.html")
        assert (tmp_path / "copy.html").read_bytes() == (tmp_path / "own.html").read_bytes()


def test_the_sample_of_version_1_opens_and_is_a_baseline(fashion):
    old = iw.load(SAMPLES / "audit-v1.iwa")
    assert (old.label, list(old)) == (
        "outside",
        ["rotation × flip", "translation", "bad", "untransformed", "hue"],
    )
    assert old["translation"].scores.shape == (3, 100)
    assert old["translation"].drop == pytest.approx(
        old["translation"].scores[1].mean() - old["translation"].scores.mean(1)
    )
    again = iw.audit(
        "no-augmentation", fashion, [iw.translation(-20, 20, 3)], old, max_drop=0.1, progress=False
    )
    assert again.label == "within"


def test_a_damaged_file_and_a_foreign_thumbnail_are_refused(varied, tmp_path):
    varied.save(tmp_path / "a")
    (tmp_path / "cut").write_bytes((tmp_path / "a").read_bytes()[:-100])
    with zipfile.ZipFile(tmp_path / "a") as old, zipfile.ZipFile(tmp_path / "edited", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"data:image/png;base64,", b"elsewhere/"))
    for name in ("cut", "edited"):
        with pytest.raises(ValueError, match="truncated or damaged"):
            iw.load(tmp_path / name)


def test_names_stay_text_in_the_figure_and_in_markdown(varied):
    figure = varied.plot()
    figure.draw_without_rendering()
    names = [text.get_text() for text in figure.axes[0].texts if text.get_position()[0] == 0]
    assert names == [name.replace("$", r"\$") for name in varied]
    assert MARKUP not in varied._repr_html_()
    rows = [
        line
        for line in as_markdown(varied._findings, varied._answers).splitlines()
        if line.startswith("|")
    ]
    assert {line.replace(r"\|", "").count("|") for line in rows} == {7, 9}  # and the slices'
    assert "| \\<b\\>\\|\\$x^\\$ @\u200ball | ⚠️ failed | ZeroDivisionError" in "\n".join(rows)


def test_every_row_can_be_drawn(varied):
    against = audit(model_with(0.5, 0.4, 0.0), baseline=model_with(0.5, 0.1, 0.0), min_score=0.5)
    for check in (
        varied["untransformed"],
        varied["rotation × scaling"],
        against["b"],
        against["untransformed"],
    ):
        check.plot().draw_without_rendering()
    ((new, old), gain, _, _) = (axes.lines[:2] for axes in against["b"].plot().axes)
    np.testing.assert_allclose(
        100 * (new.get_ydata() - old.get_ydata()), gain[0].get_ydata(), atol=1e-9
    )
    assert len(SUITE[1]) == len(new.get_ydata())


COMMAND = ["audit", "no-augmentation", "--samples", "400", "--quiet", "--transforms"]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["translation", "hue"], 1),
        (["gamma", "--max-drop", "0.1"], 0),
        (["gamma", "--max-drop", "0.005"], 3),
    ],
)
def test_the_command_has_exit_statuses_and_json(arguments, status, capsys):
    assert main([*COMMAND, *arguments, "--json"]) == status
    answer, sample = (
        json.loads(capsys.readouterr().out),
        json.loads((SAMPLES / "audit-answer-v1.json").read_text("utf-8")),
    )
    assert answer["label"] == {0: "within", 1: "outside", 3: "inconclusive"}[status]
    assert (answer.keys(), answer["transforms"][0].keys()) == (
        {*sample, "reference_images", "slices"},
        {*sample["transforms"][0], "worst_slice", "worst_slice_drop"},
    )


def test_the_command_writes_its_files_and_takes_each_kind_of_baseline(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    torch.save(load_builtin("full-rotation").state_dict(), "old.pt")
    first = ["audit", "full-rotation", *COMMAND[2:], "rotation"]
    main([*first, "--no-stop-early", "--out", "old", "--html", "a.html", "--markdown", "a.md"])
    assert Path("a.md").read_text("utf-8").startswith("### ❔ Audit of full-rotation: inconclusive")
    assert "Audit of full-rotation" in Path("a.html").read_text("utf-8")
    capsys.readouterr()
    tables = []
    for baseline in (
        ["--baseline", "old"],
        ["--baseline", "full-rotation"],
        ["--baseline-checkpoint", "old.pt"],
    ):
        main([*COMMAND, "rotation", "--no-stop-early", *baseline, "--markdown"])
        tables.append(
            [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
        )
    assert tables[0] == tables[1] == tables[2]
    assert "❌ worse" in tables[0][2]
    for outputs in (
        ["--baseline", "old", "--out", "old"],
        ["--out", "b", "--html", "b"],
        ["--json", "--markdown"],
    ):
        assert main([*first, *outputs]) == 2
    assert iw.load("old").label == "inconclusive"
