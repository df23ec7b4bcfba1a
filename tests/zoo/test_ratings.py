import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

import invwidgets as iw
from invwidgets.zoo.ratings import ANSWERS
from tests.helpers import grid_of

SAMPLE = Path(__file__).parents[1] / "samples" / "ratings-v1.json"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rate(name, seed, count=12, stop=None):
    """Answers by coin toss."""
    study = iw.rating_study(name, "evidence", count=count)
    for side in np.random.default_rng(seed).integers(2, size=stop or count):
        study.answer(ANSWERS[side])
    return study


def shown(study):
    return json.dumps(grid_of(study).cards)


def test_it_resumes_where_it_stopped_and_an_answer_can_be_changed():
    first = rate("first", 0, stop=5)
    resumed = iw.rating_study("first", "evidence", count=12)
    assert "5 of 12" in repr(resumed)
    assert shown(resumed) == shown(first)
    before = resumed.ratings.table()
    resumed.back()
    resumed.answer(ANSWERS[before.answer[4] == "invariant"])
    after = iw.load_ratings("ratings-first.json").table()
    assert (after.answer != before.answer).tolist() == [False] * 4 + [True]


def test_two_widgets_share_one_file():
    both = [iw.rating_study(None, condition, count=3) for condition in ("examples", "evidence")]
    for _ in range(3):
        for study in both:
            study.answer("variant")
    table = iw.load_ratings(".").table()
    assert (len(table), table.rater.nunique(), table.model.nunique()) == (6, 1, 3)
    with pytest.raises(ValueError, match="Every model"):
        both[0].answer("variant")


@pytest.mark.parametrize("condition", ["examples", "evidence"])
def test_the_order_is_seeded_and_nothing_gives_the_model_away(condition):
    orders = []
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        study, seen = iw.rating_study(name, condition, count=4, seed=seed), ""
        for _ in range(4):
            seen += shown(study)
            study.answer("variant")
        orders.append(study.ratings.table().model.tolist())
        assert not [
            w for w in (*orders[-1], "computed", "family", "accuracy", '"badge": "') if w in seen
        ]
    assert orders[0] == orders[1] != orders[2]


def test_agreement_of_two_and_of_a_class():
    for seed in range(4):
        rate(f"rater {seed}", seed)
    files = sorted(Path().glob("*.json"))
    everyone = iw.load_ratings(*files, files[0])
    table = everyone.table()
    wide = table.pivot(index="model", columns="name", values="answer")
    two, whole = (r.agreement().loc["evidence"] for r in (iw.load_ratings(*files[:2]), everyone))
    assert (two.statistic, whole.statistic, whole.raters) == ("Cohen", "Fleiss", 4)
    assert two.kappa == pytest.approx(cohen_kappa_score(wide["rater 0"], wide["rater 1"]))
    counts = aggregate_raters((wide == "variant").to_numpy(int))[0]
    assert whole.kappa == pytest.approx(fleiss_kappa(counts))
    assert whole.label_kappa == pytest.approx(cohen_kappa_score(table.answer, table.computed_label))
    assert whole.low < whole.kappa < whole.high
    everyone.save("merged")
    assert iw.load_ratings("merged").table().equals(table)


def test_files_that_are_not_this_raters_are_left_alone():
    rate("first", 0, stop=1)
    Path("notes.json").write_text("my notes")
    Path("newer.json").write_text(SAMPLE.read_text().replace('"version": 1', '"version": 2'))
    Path("damaged.json").write_text(SAMPLE.read_text().replace('"variant"', '"maybe"'))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for path, message in (
        ("ratings-first.json", "ratings of 'first'"),
        ("notes.json", "not a whole"),
        ("newer.json", "Upgrade"),
        ("damaged.json", "damaged"),
    ):
        with pytest.raises(ValueError, match=message):
            iw.rating_study("second", path=path)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_the_sample_of_version_1_opens():
    """It was written by a script, to pin the format. No person gave these answers."""
    table = iw.load_ratings(SAMPLE).table()
    assert table.answer.tolist() == ["variant", "invariant"]
    assert table.name.tolist() == ["format sample"] * 2
