import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.surveys.records import VERSION, write_records
from tests.helpers import assert_same, quietly, small_net

ROOT, SWEEP = Path(__file__).parents[2], iw.rotation(-10, 10, 3)


@contextmanager
def running(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    process = subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two workers, each a process. The address, and a way to add a worker."""
    home, here = tmp_path_factory.mktemp("dask"), ("--host", "127.0.0.1")
    file = home / "scheduler.json"
    shared = (
        "--scheduler-file",
        file,
        *here,
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    )
    worker = ("-m", "dask", "worker", *shared, "--nthreads", 1, "--no-nanny")
    with running("-m", "dask", "scheduler", *shared, "--port", 0):
        until(file.exists)
        with (
            running(*worker) as first,
            running(*worker) as second,
            Client(scheduler_file=file, set_as_default=False) as client,
        ):
            client.wait_for_workers(2, 120)
            yield client, {process.pid: process for process in (first, second)}


def surveyed(cluster, models, data=None, sweep=SWEEP, **options):
    options = {"samples": 200, "progress": False, "client": cluster[0]} | options
    return iw.survey(models, data, sweep, **options)


def test_it_gives_what_analyze_does_and_records_failures(cluster, fashion, tmp_path):
    net = small_net()

    def broken(_):
        raise SystemExit("out of order")

    models = {"a/../b": "no-augmentation", "=net": net, "broken": broken, "A/../b": "untrained"}
    about = {"=net": {"epochs": np.int64(3), "note": "<b>"}}
    with pytest.warns(UserWarning, match="1 of 4 models failed"):
        survey = surveyed(cluster, models, fashion, folder=tmp_path / "out", metadata=about)
    assert survey.failures == {"broken": "SystemExit: out of order"}
    assert net.training
    expected = quietly(net, fashion, SWEEP, samples=200)
    assert_same(survey.result("=net"), expected, atol=1e-4)
    np.testing.assert_allclose(survey.matrix("=net"), expected.matrix(), atol=0.003)
    row = survey.table().set_index("name").loc["=net"]
    assert (row.epochs, row.verdict) == (3, expected.verdict.label)
    assert row.accuracy == pytest.approx(expected.behavior.reference_accuracy)
    with pytest.raises(ValueError, match="out of order"):
        survey.result("broken")

    survey.save(tmp_path / "file")
    for place in ("file", "out"):
        loaded = iw.load_survey(tmp_path / place).table().sort_values("name", ignore_index=True)
        whole = survey.table().sort_values("name", ignore_index=True)
        pd.testing.assert_frame_equal(loaded, whole, check_like=True)
    survey.to_csv(tmp_path / "table.csv")
    assert '"\'=net"' in (tmp_path / "table.csv").read_text("utf-8")
    assert sorted(iw.gallery(survey).shown) == sorted(models)
    assert cluster[0].list_datasets() == ()


def test_only_new_and_changed_models_are_analyzed_again(cluster, folder, tmp_path):
    weights, out = tmp_path / "weights", tmp_path / "out"
    weights.mkdir()

    def save(name, shift):
        torch.save({k: v + shift for k, v in small_net().state_dict().items()}, weights / name)

    def written():
        survey = surveyed(cluster, weights, folder, architecture=small_net, folder=out, samples=100)
        assert not survey.failures
        return {path.name.split("-")[0]: path.stat().st_mtime_ns for path in out.glob("*.iw")}

    for name in ("a.pt", "b.pt", "c.pth"):
        save(name, 0)
    before = written()
    save("b.pt", 0.01)
    save("d.pt", 0)
    next(out.glob("c-*.iws")).write_bytes(b"PK\x03\x04 cut short")
    after = written()
    assert {name for name in after if after[name] != before.get(name)} == {"b", "c", "d"}
    with pytest.raises(ValueError, match="another sweep"):
        surveyed(cluster, ["untrained"], folder, iw.scaling(steps=3), folder=out, samples=100)


def test_the_command(cluster, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nets.py").write_text("from tests.helpers import small_net\nhalved = lambda x: x / 2\n")
    torch.save(small_net().state_dict(), "good.pt")
    Path("bad.pt").write_text("no weights")
    Path("about.csv").write_text("name,rate\ngood.pt,0.1\n")
    line = (
        "survey good.pt bad.pt untrained --architecture nets.py:small_net --out out --csv t.csv "
        "--metadata about.csv --preprocess nets.py:halved --steps 3 --samples 200 --quiet"
    )
    assert main([*line.split(), "--scheduler", cluster[0].scheduler.address]) == 1
    assert "bad.pt failed" in capsys.readouterr().out
    table = pd.read_csv("t.csv").set_index("name")
    assert table.verdict.eq("failed").to_dict() == {
        "good.pt": False,
        "bad.pt": True,
        "untrained": False,
    }
    assert table.rate["good.pt"] == 0.1


KILLED = """
import os, sys, time
from pathlib import Path
import invwidgets as iw
from tests.helpers import coarse_pixels

home = Path(sys.argv[1])

def model(number):
    def features(images):
        if len(images) > 2 and not hasattr(features, "begun"):
            features.begun = True
            with open(home / "starts", "a") as log:
                print(number, os.getpid(), file=log)
            while not (home / f"go-{number}").exists():
                time.sleep(0.02)
        return coarse_pixels(images) * (1 + number)
    return features

survey = iw.survey({n: model(n) for n in range(6)}, None, iw.rotation(steps=3), samples=200,
                   folder=home / "out", client=sys.argv[2], progress=False)
assert len(survey) == 6 and not survey.failures
"""


def test_killing_a_worker_and_then_the_survey_loses_nothing_and_repeats_nothing(cluster, tmp_path):
    """It comes last among those on the cluster, which it leaves with one worker."""
    client, workers = cluster
    command, log = ("-c", KILLED, tmp_path, client.scheduler.address), tmp_path / "starts"
    log.touch()

    def starts():
        return [tuple(map(int, line.split())) for line in log.read_text().splitlines()]

    def allow(numbers):
        for number in numbers:
            (tmp_path / f"go-{number}").touch()

    with running(*command):
        until(lambda: len(starts()) == 2)
        lost, pid = starts()[0]
        workers[pid].kill()
        allow([0, 1, 2])
        until(lambda: 3 in dict(starts()) and len(list(tmp_path.glob("out/*.iws"))) == 3)
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/*")}
    allow(range(6))
    with running(*command) as resumed:
        assert resumed.wait(120) == 0
    assert Counter(number for number, _ in starts()) == Counter([*range(6), lost])
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert sorted(iw.load_survey(tmp_path / "out").names) == list("012345")


UNGUARDED = """
import os, warnings
import invwidgets as iw

print("started")
before = dict(os.environ)
with warnings.catch_warnings(action="ignore"):
    survey = iw.survey({"crash": lambda images: os._exit(1), "fine": "no-augmentation"}, None,
                       iw.rotation(steps=3), samples=200, workers=1, progress=False)
assert list(survey.failures) == ["crash"] and "KilledWorker" in survey.failures["crash"]
assert survey.result("fine").verdict.label == "variant"
assert os.environ == before and __file__
"""


def test_local_workers_need_no_main_guard_and_survive_a_crash(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    with running(tmp_path / "script.py", stdout=subprocess.PIPE, text=True) as script:
        assert script.communicate(timeout=300)[0] == "started\n"
        assert script.returncode == 0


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
