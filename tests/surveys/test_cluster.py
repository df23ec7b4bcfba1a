"""Surveys on worker processes, which are killed or crash."""

import subprocess
from collections import Counter

import pytest
from distributed import Client

import invwidgets as iw
from tests.surveys.helpers import running, until

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two workers, each a process. Gives a client, and the workers by pid."""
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

survey = iw.survey({n: model(n) for n in range(6)}, None, iw.rotation(steps=3), samples=60,
                   lambdas=2, cache_key="files only pace it",
                   folder=home / "out", client=sys.argv[2], progress=False)
assert len(survey) == 6 and not survey.failures
"""


def test_killing_a_worker_and_then_the_survey_loses_nothing_and_repeats_nothing(cluster, tmp_path):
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
                       iw.rotation(steps=3), samples=200, lambdas=3, workers=1,
                       progress=False)
assert list(survey.failures) == ["crash"] and "KilledWorker" in survey.failures["crash"]
assert survey.result("fine").verdict.label == "variant"
assert os.environ == before and __file__
"""


def test_local_workers_need_no_main_guard_and_survive_a_crash(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    settings = {
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0",
        # As on a busy machine, a restart takes longer than Dask would wait for it.
        "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "10ms",
    }
    with running(
        tmp_path / "script.py", variables=settings, stdout=subprocess.PIPE, text=True
    ) as script:
        assert script.communicate(timeout=300)[0] == "started\n"
        assert script.returncode == 0
