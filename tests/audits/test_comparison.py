"""A comparison says which model is better, where, and by how much."""

import json
from functools import cache

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.audits.summary import summary_of
from invwidgets.cli import main
from invwidgets.data.fashion import CLASS_NAMES, read_sample
from invwidgets.models.builtin import load_builtin

NEW, OLD = "full-rotation", "no-augmentation"
SUITE = [iw.rotation(-30, 30, 3), iw.brightness(values=[0.95, 1])]
OPTIONS = {"samples": 600, "progress": False}


@cache
def compared(model=NEW, baseline=OLD, **options):
    return iw.audit(model, None, SUITE, baseline, **OPTIONS | options)


def rows(audit):
    return audit.table().set_index("transform")


def answers(name, indices, angle):
    images = torch.tensor(read_sample()[0][indices, None]) / 255
    with torch.no_grad():
        return load_builtin(name)(SUITE[0].fn(images, angle)).argmax(1).numpy()


def test_a_gain_has_its_sign_its_interval_and_both_scores():
    audit = compared(stop_early=False)
    row, indices = rows(audit).loc["rotation"], audit["rotation"].indices
    angle, labels = float(row.compared_at[:-1].replace("−", "-")), read_sample()[1][indices]
    new, old = (np.mean(answers(name, indices, angle) == labels) for name in (NEW, OLD))
    assert (row.score, row.baseline_score, row.gain) == pytest.approx((new, old, new - old))
    assert row.comparison == "better" and 0.2 < row.gain_low < row.gain < row.gain_high
    assert f"better      +{100 * row.gain:.0f} (+" in str(audit)
    assert "nothing" not in str(audit) and "hold" not in str(audit)


def test_the_untransformed_gap_is_in_its_own_row_alone():
    table = rows(audit := compared(stop_early=False))
    assert table.comparison.to_dict() == {
        "untransformed": "undecided",
        "brightness": "undecided",
        "rotation": "better",
    }
    assert audit["rotation"].drop[1] == audit["untransformed"].drop[0] != 0
    assert "Right on" not in audit["rotation"].reason
    assert "Of 2 transforms, 1 is better and 1 is undecided." in audit.reason


def test_the_other_outcomes():
    assert rows(compared(OLD, NEW)).comparison["rotation"] == "worse"
    assert set(rows(compared(NEW, NEW)).comparison) == {"no worse"}
    assert set(rows(compared(NEW, NEW, samples=40)).comparison) == {"undecided"}
    assert "gain" not in iw.audit(NEW, None, SUITE, **OPTIONS).table()


def test_a_small_gain_is_followed_up_after_the_row_is_within():
    labels, random = np.arange(2000) % 2, np.random.default_rng(0)
    items = np.column_stack([labels, random.random(2000)]).astype(np.float32)

    def failing_on(share):
        return lambda x: torch.eye(2)[(x[:, 0].long() + (x[:, 1] < share)) % 2]

    same = iw.Sweep(lambda x, v: x + 1e-6 * v, [0, 1], identity=0)
    options = {"layout": "raw", "max_drop": 0.2, "progress": False, "task": "classification"}
    audit = iw.audit(failing_on(0.1), (items, labels), [same], failing_on(0.15), **options)
    assert set(rows(audit).comparison) == {"better"}


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_examples_have_both_answers_on_the_transformed_image(is_saved):
    baseline = iw.audit(NEW, None, SUITE, stop_early=False, **OPTIONS) if is_saved else NEW
    found = iw.audit(OLD, None, SUITE, baseline, **OPTIONS)["rotation"]._findings
    assert len(found.examples) == 6
    for example in found.examples:
        index, angle = int(example.name.split()[1]), SUITE[0].values[example.step]
        (picture,) = example.pictures
        wanted = [CLASS_NAMES[answers(name, [index], angle)[0]] for name in (NEW, OLD)]
        assert angle != 0 and picture.caption.split("\n") == wanted


def test_models_are_told_apart_by_name(tmp_path, capsys):
    def title(*models, **names):
        audit = iw.audit(models[0], None, SUITE[1:], models[1], samples=40, progress=False, **names)
        return audit._findings.model, audit._findings.baseline

    new, old = load_builtin(NEW), load_builtin(OLD)
    assert title(new, old, name="v2", baseline_name="v1") == ("v2", "v1")
    assert len(set(title(new, old))) == 2
    iw.audit(OLD, None, SUITE, samples=40, stop_early=False).save(tmp_path / "v1.iwa")
    assert title(NEW, tmp_path / "v1.iwa") == (NEW, f"{OLD} in v1.iwa")
    assert "v2 under" in str(iw.check(new, name="v2", samples=40))
    for name, model in (("new.pt", new), ("old.pt", old)):
        torch.save(model.state_dict(), tmp_path / name)
    files = ["--checkpoint", f"{tmp_path}/new.pt", "--baseline-checkpoint", f"{tmp_path}/old.pt"]
    main(["audit", NEW, *files, "--transforms", "gamma", "--samples", "40", "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert (printed["model"], printed["baseline"]) == ("new.pt", "old.pt")
    assert printed["transforms"][0]["comparison"] == "undecided"


def test_a_saved_comparison_reads_the_same(tmp_path):
    compared().save(tmp_path / "audit")
    assert str(iw.load(tmp_path / "audit")) == str(compared())


@pytest.mark.parametrize(
    ("audit", "starts"),
    [
        (
            lambda: compared(OLD, NEW),
            [
                f"{OLD} is worse than {NEW} in 1 of 3 tests, and better in none.",
                "Its score falls behind",
                f"Keep {NEW}",
            ],
        ),
        (
            lambda: compared(OLD, None),
            [
                f"{OLD} is not reliable under 1 of the 2",
                "The first to break it is rotation: at",
                "Keep such",
            ],
        ),
        (
            lambda: iw.audit(OLD, None, SUITE[1:], max_drop=0.1, **OPTIONS),
            [f"{OLD} is reliable", "Nothing was shown to break it", "Use it"],
        ),
        (
            lambda: iw.audit(OLD, None, SUITE[1:], samples=100, progress=False),
            ["It is not yet known", "Nothing was shown to break it", "Test it again on"],
        ),
    ],
)
def test_the_page_opens_with_the_answer_the_first_break_and_the_next_step(audit, starts, tmp_path):
    found = audit()
    sentences = summary_of(found._findings, found._answers)
    assert [each[: len(start)] for each, start in zip(sentences, starts, strict=True)] == starts
    found.to_html(tmp_path / "page.html")
    assert starts[2] in (tmp_path / "page.html").read_text("utf-8")
