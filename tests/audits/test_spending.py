"""Passes go where they can change the answer, and work that is cut short goes on."""

import itertools
import re
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.audits.api import open_audit
from invwidgets.checks import progress
from invwidgets.cli import main
from invwidgets.runtime.progress import never_cancelled
from invwidgets.scores import pausing
from invwidgets.scores.audit import Stage
from scripts.replay import replay

RAW = {"layout": "raw", "task": "classification", "progress": False}
SETTINGS = {"shift": 0.0}


def margins(count, seed=0):
    """Items whose first number decides the class, and is shaken by the second."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    first = 2 * labels - 1 + random.normal(size=count)
    return np.column_stack([first, random.normal(size=count)]).astype(np.float32), labels


def by_sign(items):
    return torch.stack([-items[:, 0], items[:, 0] + SETTINGS["shift"]], 1)


def shaking(name, most):
    def shake(items, value):
        return items + value * items.flip(1)

    return iw.Sweep(shake, np.linspace(-most, most, 5), name, identity=0)


SUITE = [shaking("harsh", 3), shaking("mild", 0.25), shaking("faint", 0.001)]
DATA = margins(1000)


def audit(model=by_sign, data=DATA, suite=SUITE, **options):
    return iw.audit(model, data, suite, **RAW | options)


@pytest.fixture
def seconds(monkeypatch):
    """A clock on which each batch takes a second. Returns what makes a time limit of it."""
    ticks = itertools.count()
    monkeypatch.setattr(pausing, "monotonic", ticks.__next__)
    monkeypatch.setattr("invwidgets.options.monotonic", ticks.__next__)
    monkeypatch.setattr(pausing, "_paused", [])


def test_a_row_that_cannot_be_settled_stops_early_and_says_what_is_shown():
    early, full = (audit(suite=SUITE[1:], stop_early=each) for each in (True, False))
    for found in (early, full):
        assert found.table()["label"].tolist() == ["inconclusive", "within"]
    assert early["mild"].passes < 0.5 * full["mild"].passes
    bound = re.search(r"more than ([\d.]+) points; stop_early=False narrows", early.reason)[1]
    assert float(bound) == pytest.approx(100 * early["mild"].interval.max(), abs=0.5)
    assert "stop_early" not in full.reason


@pytest.mark.parametrize(("loss", "label"), [(0.0, "within"), (0.08, "outside")])
def test_what_all_images_would_settle_is_still_settled(loss, label):
    random, kept = np.random.default_rng(0), []
    for _ in range(40):
        reference = random.random(2000) < 0.8
        turns = random.random((9, 2000)) < np.where(reference, (0.03 + loss) / 0.8, 0.03 / 0.2)
        kept.append(replay(1.0 * reference, 1.0 * (reference ^ turns), 0.035).label == label)
    assert np.mean(kept) >= 0.9


def test_every_row_has_its_ends_before_any_has_more():
    run = open_audit(by_sign, DATA, SUITE, None, RAW)
    for _ in run.steps(0.01, never_cancelled):
        if run.stage > Stage.ENDS:
            break
        images = [row.findings.drops.images.tolist() for row in run.findings().rows]
    assert images == [[32, 0, 0, 0, 32]] * 3


def test_the_samples_that_it_names_can_show_the_limit_and_those_at_hand_cannot():
    def label(seed, **options):
        return iw.check(by_sign, margins(30_000, seed), shaking("mild", 0.1), **RAW, **options)

    found = label(1, samples=400)
    named = re.search(r"400 images can show .* points, not 1\. samples=(\d+) can", found.reason)
    assert 1000 < int(named[1]) < 6000
    assert sum(bool(label(seed, samples=int(named[1]))) for seed in range(8)) >= 4
    assert sum(bool(label(seed, samples=400)) for seed in range(8)) <= 2


def test_slow_work_prints_its_rows_as_they_come(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    audit(data=margins(20_000), samples=1000, progress=True)
    lines = [line.split("\r")[-1] for line in capsys.readouterr().err.split("\n")]
    assert sorted(line.split()[0] for line in lines[:3]) == ["faint", "harsh", "mild"]
    assert re.fullmatch(r"1,000 images can show .* samples=\d+ .* takes up to \d+ s\.", lines[3])
    assert any(re.match(r"faint +within +nothing", line) for line in lines[4:])
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1000)
    audit(progress=True)
    assert "faint" not in capsys.readouterr().err


def test_mean_scores_are_those_of_the_scored_images():
    found = iw.check(by_sign, DATA, SUITE[0], stop_early=False, **RAW)
    items, labels = map(torch.tensor, DATA)
    own = [
        (by_sign(SUITE[0].fn(items, v)).argmax(1) == labels).double().mean() for v in found.values
    ]
    np.testing.assert_allclose(found.mean_scores, own)


@pytest.mark.usefixtures("seconds")
class TestTimeLimit:
    @pytest.mark.parametrize("limit", [0.5, 12])
    def test_short_calls_add_up_to_the_whole_audit(self, limit):
        whole, calls = audit(), [audit(time_limit=limit)]
        assert "open" in calls[0].table()["label"].tolist() and not calls[0]
        while calls[-1].notes[0].startswith("The time ran out. The same call goes on"):
            calls.append(audit(time_limit=limit))
            assert len(calls) < 300
        assert calls[-1].notes[0].startswith("It went on from")
        assert len(calls) > 3 and calls[-1].reason == whole.reason
        for name in whole:
            np.testing.assert_array_equal(calls[-1][name].scores, whole[name].scores)

    def test_a_check_goes_on_too(self):
        def check(**options):
            return iw.check(by_sign, DATA, SUITE[2], **RAW, **options)

        first, second = check(time_limit=8), check(time_limit=8)
        assert (first.label, first.more_images) == ("inconclusive", None)
        assert np.isfinite(first.scores).sum() < np.isfinite(second.scores).sum()
        np.testing.assert_array_equal(check().scores, check().scores)

    @pytest.mark.parametrize(
        "what", ["weights", "global", "items", "labels", "sweep", "limit", "seed"]
    )
    def test_nothing_is_taken_over_once_something_has_changed(self, what, monkeypatch):
        layer, (items, labels), gain = nn.Linear(2, 2, bias=False), margins(1000), [1]
        layer.weight.data = torch.tensor([[-1.0, 0], [1, 0]])
        model = by_sign if what == "global" else layer
        suite = [iw.Sweep(lambda x, v: x + gain[0] * v * x.flip(1), [0, 0.3, 0.6], identity=0)]
        audit(model, (items, labels), suite, time_limit=10)
        options = {"limit": {"max_drop": 0.3}, "seed": {"seed": 1}}.get(what, {})
        if what == "weights":
            layer.weight.data[1, 1] = 0.5
        elif what == "global":
            monkeypatch.setitem(SETTINGS, "shift", 0.5)
        elif what == "items":
            items[:, 0] = np.where(np.abs(items[:, 0]) < 0.1, -items[:, 0], items[:, 0])
        elif what == "labels":
            labels[:100] = 0
        elif what == "sweep":
            gain[0] = 2
        second, fresh = (audit(model, (items, labels), suite, **options) for _ in range(2))
        np.testing.assert_array_equal(second["transform"].scores, fresh["transform"].scores)

    @pytest.mark.parametrize("where", ["attribute", "nested"])
    def test_nor_after_a_change_that_shows_on_few_items(self, where):
        nested = {"from": 99}

        class Rare(nn.Module):
            start = 99

            def forward(self, items):
                return by_sign(items) * (1 - 2.0 * (items[:, 1:] > min(self.start, nested["from"])))

        audit(model := Rare(), stop_early=False, time_limit=2)
        if where == "attribute":
            model.start = 2.7  # Three of the 1,000 items lie beyond it.
        else:
            nested["from"] = 1.5
        second, fresh = (audit(model, stop_early=False) for _ in range(2))
        np.testing.assert_array_equal(second["harsh"].scores, fresh["harsh"].scores)

    def test_an_audit_that_was_cut_short_is_no_baseline(self):
        with pytest.raises(ValueError, match="stopped early"):
            audit(baseline=audit(stop_early=False, time_limit=3))
        assert audit(baseline=audit(stop_early=False, time_limit=10**6))

    def test_ctrl_c_prints_what_is_known_and_the_next_call_goes_on(self, capsys):
        seen = []

        def model(items):
            seen.append(len(items))
            if len(seen) == 60:
                raise KeyboardInterrupt
            return by_sign(items)

        with pytest.raises(KeyboardInterrupt):
            audit(model, cache_key="1")
        assert re.search(r"harsh +outside.*It was interrupted", capsys.readouterr().out, re.S)
        before, second = sum(seen), audit(model, cache_key="1")
        assert second.reason == (whole := audit()).reason
        assert before > 1000 and sum(seen) < whole.passes + 400


@pytest.mark.parametrize("limit", [0, -1, "1 min", float("nan")])
def test_a_bad_time_limit_is_refused(limit):
    with pytest.raises((TypeError, ValueError), match="time_limit"):
        audit(time_limit=limit)


def test_the_command_takes_a_time_limit(capsys):
    assert main(["audit", "full-rotation", "--time-limit", "0.001", "--quiet"]) == 3
    assert "The time ran out" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It sends a signal")
def test_the_command_prints_its_rows_on_ctrl_c(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\nfrom invwidgets.models.builtin import load_builtin\n"
        "net = load_builtin('no-augmentation')\nmodel = lambda x: time.sleep(0.05) or net(x)"
    )
    command = [sys.executable, "-m", "invwidgets", "audit", f"{tmp_path}/slow.py:model"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job would not.
    with subprocess.Popen(command, preexec_fn=listen, **pipes) as process:
        next(line for line in process.stderr if "rotation" in line)
        process.send_signal(signal.SIGINT)
        printed = process.communicate()[0]
    assert process.returncode == 130
    assert re.search(r"rotation .* points.*interrupted.*--cache-key 1", printed, re.S)
