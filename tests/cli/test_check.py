"""The command `invwidgets check`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import invwidgets as iw
from invwidgets.cli import main
from tests.checks.helpers import check

SAMPLE = Path(__file__).parents[1] / "samples" / "check-v1.json"
QUICK = ("--steps", "3", "--quiet")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("flags", "status", "label"),
    [
        ([], 0, "within"),
        (["--min-score", "0.99"], 1, "outside"),
        (["--samples", "40"], 3, "inconclusive"),
    ],
)
def test_the_exit_status_follows_the_label(capsys, flags, status, label):
    arguments = ["check", "full-rotation", "--range", "-5", "5", "--max-drop", "0.05", *QUICK]
    assert main([*arguments, *flags]) == status
    assert capsys.readouterr().out.startswith(f"{label}: Right on")


def test_the_json_answer_is_the_checks_and_keeps_its_fields(capsys, folder):
    def fields(value):
        if isinstance(value, dict):
            return {name: fields(each) for name, each in value.items()}
        return fields(value[0]) if isinstance(value, list) and value else None

    arguments = ["check", "no-augmentation", str(folder), "--range", "-30", "30", "--top-k", "2"]
    assert main([*arguments, "--json", *QUICK]) == 1
    found = json.loads(capsys.readouterr().out)
    expected = check("no-augmentation", folder, iw.rotation(-30, 30, 3), top_k=2)
    assert found["check"]["reason"] == expected.reason
    drops = np.array([row["drop"] for row in found["values"]], float)
    np.testing.assert_array_equal(drops, expected.drop)
    scores = np.array([row.pop("score") for row in found["values"]], float)
    np.testing.assert_array_equal(scores, expected.mean_scores)
    assert found.pop("slices") == expected.slices.to_dict("records") != []
    assert (found.pop("reference_images"), found["check"].pop("max_slice_drop")) == (
        expected.reference_images,
        0.11,
    )
    assert fields(found) == fields(json.loads(SAMPLE.read_text("utf-8")))


def test_masks_and_a_score_come_from_files(capsys, fashion):
    for name, pixels in (("images", fashion[0][:40]), ("masks", fashion[0][:40] > 127)):
        Path(name).mkdir()
        for index, each in enumerate(pixels):
            Image.fromarray(each).save(f"{name}/{index}.png")
    Path("own.py").write_text(
        "model = lambda images: images[:, :1] - 0.5\n"
        "def same(outputs, reference, masks):\n"
        "    return ((outputs[:, 0] > 0) == masks).float().mean((1, 2))\n"
    )
    arguments = ["check", "own.py:model", "images", "--masks", "masks", "--no-stop-early", *QUICK]
    assert main([*arguments, "--transform", "brightness", "--range", "0.4", "1"]) == 1
    assert capsys.readouterr().out.startswith("outside: The class 1 loses 100 points at 0.4×")
    own = [*arguments, "--score", "own.py:same", "--max-drop", "0.5"]
    assert main(own) == 2 and "rotation moves things away" in capsys.readouterr().err
    assert main([*own, "--transform", "brightness"]) == 0
    assert capsys.readouterr().out.startswith("within: Scores 100 %")


def test_an_error_names_the_flag(capsys):
    assert main(["check", "no-augmentation", "--top-k", "10", *QUICK]) == 2
    assert "Lower top_k" in capsys.readouterr().err
    assert main(["check", "raw-pixels", *QUICK]) == 2
    assert "--task" in capsys.readouterr().err
