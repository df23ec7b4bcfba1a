import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.surveys.records import VERSION, write_records
from tests.helpers import assert_same, quietly, small_net
from tests.surveys.helpers import ROOT, SWEEP


def test_it_gives_what_analyze_does_and_records_failures(surveyed, client, fashion, tmp_path):
    net = small_net()

    def broken(_):
        raise SystemExit("out of order")

    models = {"a/../b": "no-augmentation", "=net": net, "broken": broken, "A/../b": "untrained"}
    metadata = {"=net": {"epochs": np.int64(3), "note": "<b>", "=key": 1}}
    with pytest.warns(UserWarning, match="1 of 4 models failed"):
        survey = surveyed(models, fashion, folder=tmp_path / "out", metadata=metadata)
    assert survey.failures == {"broken": "SystemExit: out of order"}
    assert net.training
    expected = quietly(net, fashion, SWEEP, samples=60, lambdas=3)
    assert_same(survey.result("=net"), expected, atol=1e-4)
    np.testing.assert_allclose(survey.matrix("=net"), expected.matrix(), atol=0.003)
    row = survey.table().set_index("name").loc["=net"]
    assert (row.epochs, row.verdict) == (3, expected.verdict.label)
    assert row.accuracy == pytest.approx(expected.behavior.reference_accuracy, abs=1e-6)
    with pytest.raises(ValueError, match="out of order"):
        survey.result("broken")

    survey.save(tmp_path / "file")
    for place in ("file", "out"):
        loaded = iw.load_survey(tmp_path / place).table().sort_values("name", ignore_index=True)
        whole = survey.table().sort_values("name", ignore_index=True)
        pd.testing.assert_frame_equal(loaded, whole, check_like=True)
    survey.to_csv(tmp_path / "table.csv")
    text = (tmp_path / "table.csv").read_text("utf-8")
    assert '"\'=net"' in text and '"\'=key"' in text
    assert sorted(iw.gallery(survey).shown) == sorted(models)
    assert not client.list_datasets()


def test_the_command(client, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("nets.py").write_text("from tests.helpers import small_net\nhalved = lambda x: x / 2\n")
    torch.save(small_net().state_dict(), "good.pt")
    Path("bad.pt").write_text("no weights")
    Path("metadata.csv").write_text("name,rate\ngood.pt,0.1\n")
    line = (
        "survey good.pt bad.pt untrained --architecture nets.py:small_net --out out --csv t.csv "
        "--metadata metadata.csv --preprocess nets.py:halved --steps 3 --samples 60 --quiet"
    )
    assert main([*line.split(), "--scheduler", client.scheduler.address]) == 1
    assert "bad.pt failed" in capsys.readouterr().out
    table = pd.read_csv("t.csv").set_index("name")
    assert table.verdict.eq("failed").to_dict() == {
        "good.pt": False,
        "bad.pt": True,
        "untrained": False,
    }
    assert table.rate["good.pt"] == 0.1


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "no model"),
        ([3], {}, "model must be"),
        (small_net().state_dict(), {}, "state dict"),
        (["untrained"], {"l1_ratio": 0}, "l1_ratio"),
        (["untrained"], {"sample": 3}, "samples"),
        (["untrained"], {"samples": 10**6}, "only 3000"),
        (["untrained"], {"metadata": {"other": {"a": 1}}}, "names none"),
        (["untrained"], {"metadata": {"untrained": {"verdict": 1}}}, "Rename"),
        (["untrained"], {"workers": 2, "client": "tcp://127.0.0.1:1"}, "only one"),
    ],
)
def test_bad_input_is_refused_before_any_work(models, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        iw.survey(models, **options)


def test_the_sample_of_version_1_opens():
    survey = iw.load_survey(ROOT / "tests" / "samples" / "survey-v1.iws")
    assert survey.names == ["plain", "broken"]
    assert survey.verdict("plain").label == "variant"
    assert survey.matrix("plain", "cka").shape == (3, 3)
    assert survey.table().epochs[0] == 6
    assert "no model file" in survey.failures["broken"]


def test_foreign_and_newer_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="not an invwidgets survey"):
        iw.load_survey(ROOT / "tests" / "samples" / "result-v1.iw")
    with pytest.raises(ValueError, match="holds no survey"):
        iw.load_survey(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("invwidgets.surveys.records.VERSION", VERSION + 1)
        write_records(tmp_path / "newer", [])
    with pytest.raises(ValueError, match="Upgrade"):
        iw.load_survey(tmp_path / "newer")
