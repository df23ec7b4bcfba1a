import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

import invwidgets as iw
from invwidgets.workshop.ratings.rating_set import ANSWERS, CONDITIONS, merged, parse_ratings
from invwidgets.workshop.ratings.ratings import Ratings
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
    both[0].back()
    with pytest.raises(ValueError, match="final"):
        both[0].answer("invariant")
    assert both[0]._buttons["back"].disabled and set(iw.load_ratings(".").table().answer) == {
        "variant"
    }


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
    Path("newer.json").write_text(SAMPLE.read_text().replace('"version": 1', '"version": 3'))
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


def test_the_sample_of_version_2_opens():
    """It too was written by a script. One rater in it has two ids."""
    table = iw.load_ratings(SAMPLE.with_name("ratings-v2.json"), SAMPLE).table()
    assert (len(table), table.rater.nunique()) == (3, 1)


def download(study):
    """What the browser saves, as it arrives again in an upload."""
    return {study._download.file: parse_ratings(study._file_content(), study._download.file)}


def after_a_restart():
    for path in Path().glob("*.json"):
        path.unlink()


def collected(*downloads):
    return Ratings(merged(*(file.ratings for each in downloads for file in each.values())))


def raters(*downloads):
    return collected(*downloads).table().rater.nunique()


def test_each_widgets_download_has_all_answers_and_the_raters_name():
    upper, lower = (iw.rating_study(None, condition, count=2) for condition in CONDITIONS)
    upper.answer("variant")
    lower._inputs.widgets["name"].value = "Zoë K."
    lower._mine.click()
    lower.answer("invariant")
    for text in (upper._download.text, upper._file_content()):
        answers = json.loads(text)["answers"]
        assert [each["name"] for each in answers] == ["Zoë K."] * 2
        assert len({each["rater"] for each in answers}) == 1
    assert upper._download.file == lower._download.file == "ratings-Zoë-K.json"
    assert "1 of 2" in repr(iw.rating_study(count=2))


@pytest.mark.parametrize(
    ("name", "button"), [("ann", "_merge"), ("ann", "_ask_and_resume"), (None, "_ask_and_resume")]
)
def test_a_rater_goes_on_from_their_download(name, button):
    early = download(rate("Ann", 0, stop=5))
    after_a_restart()
    study = iw.rating_study(name, "evidence", count=12)
    getattr(study, button)(early)
    assert "5 of 12" in repr(study)
    study.answer("variant")
    assert raters(early, download(study)) == 1
    assert study._download.file.lower() == "ratings-ann.json"


def test_answers_from_before_and_after_a_restart_count_as_one_rater():
    early = download(rate("Ann", 0, stop=5))
    after_a_restart()
    study = rate("Ann", 1, stop=2)
    handed_in = download(study)
    with pytest.raises(ValueError, match="under Resume"):
        study._merge(early)
    assert len(study.ratings) == 2
    with pytest.warns(UserWarning, match="2 raters are called 'ann'"):
        collected(early, handed_in).agreement()
    study._resume(early)
    assert "5 of 12" in repr(study)
    assert raters(early, handed_in, download(study)) == 1
    study._merge(early)
    assert len(study.ratings) == 5


def test_a_name_typed_otherwise_or_changed_keeps_the_rater():
    rate("Ann Lee", 0, stop=3)
    assert "3 of 12" in repr(iw.rating_study(" ann  LEE", "evidence", count=12))
    renamed = iw.rating_study("Annie", "evidence", count=12)
    question, button, _ = renamed._offer.children
    assert "ratings-Ann-Lee.json" in question.value and renamed._offer.layout.display is None
    button.click()
    renamed.answer("variant")
    table = iw.load_ratings(".").table()
    assert (len(table), table.rater.nunique(), set(table.name)) == (4, 1, {"Annie"})
    assert renamed._offer.layout.display == "none"


def test_other_people_stay_other_people():
    files = []
    for seed in range(2):
        files.append(next(iter(download(rate(None, seed, stop=2)).values())))
        after_a_restart()
    collector = iw.rating_study()
    with pytest.raises(ValueError, match="may be your own"):
        collector._merge({"one": files[0]})
    collector._merge(dict(enumerate(files)))
    assert collector.ratings.table().rater.nunique() == 2
    ann, bob = rate("Ann", 0, stop=2), rate("Bob", 1, stop=2)
    ann._ask_and_resume(download(bob))
    assert "the answers of 'Bob'" in ann._doubt.value and len(ann.ratings) == 2


def test_a_file_without_a_name_does_not_stop_the_collector():
    files = download(rate(None, 0, stop=2)) | download(rate("Ann", 1, stop=2))
    after_a_restart()
    collector = iw.rating_study()
    collector._merge(files)
    assert collector.ratings.table().rater.nunique() == 2


def test_merging_ones_own_unfinished_file_gives_nothing_away():
    early = download(rate("Ann", 0, count=3))
    after_a_restart()
    study = iw.rating_study(count=3)
    study._merge(early)
    assert "under Resume" in shown(study) and " of 3" not in shown(study)
    study._resume(early)
    for _ in range(3):
        study.answer("variant")
    finished = download(study)
    assert raters(early, finished) == 1
    after_a_restart()
    collector = iw.rating_study(count=3)
    collector._merge(finished)
    assert " of 3" in shown(collector)


@pytest.mark.parametrize("neighbor", [None, "Ann", "Bob"])
def test_resume_asks_before_it_joins_two_raters_and_loses_no_answer(neighbor):
    theirs = download(rate(neighbor, 0))
    after_a_restart()
    study = rate("Ann", 1)
    mine = study.ratings.table().answer.tolist()
    study._ask_and_resume(theirs)
    assert study._offer.layout.display is None and study.ratings.table().answer.tolist() == mine
    study._not_mine.click()
    assert study._offer.layout.display == "none" and raters(theirs, download(study)) == 2
    study._ask_and_resume(theirs)
    study._mine.click()
    assert raters(theirs, download(study)) == 1
    (backup,) = Path().glob("*.backup")
    kept = iw.load_ratings(backup).table()
    assert (len(kept), kept.rater.nunique()) == (24, 2)


def test_a_second_person_who_types_their_name_gets_rounds_of_their_own():
    first, second = (iw.rating_study(None, condition, count=3) for condition in CONDITIONS)
    first._choose("name", "Ann")
    first.answer("variant")
    second._choose("name", "Bob")
    assert "0 of 3" in repr(first) and "ratings-Bob.json" in repr(second)
    first.answer("invariant")
    table = iw.load_ratings(".").table()
    assert dict(zip(table.name, table.answer, strict=True)) == {
        "Ann": "variant",
        "Bob": "invariant",
    }
    first._choose("name", "ann")
    assert "1 of 3 rated, saved in ratings.json" in repr(first)


@pytest.mark.parametrize(("button", "people"), [("_mine", 1), ("_not_mine", 2)])
def test_a_name_typed_after_nameless_answers_takes_them_only_on_request(button, people):
    study = rate(None, 0, stop=3)
    study._choose("name", "Bob")
    assert "0 of 12" in repr(study) and "ratings.json" in study._doubt.value
    getattr(study, button).click()
    study.answer("variant")
    table = iw.load_ratings(".").table()
    assert (len(table), table.rater.nunique()) == (4, people)
    assert (table.name == "Bob").sum() == (4 if people == 1 else 1)


def test_the_labels_stay_hidden_until_both_rounds_are_finished():
    other = download(rate("other", 0, count=3))
    first, second = (iw.rating_study("me", condition, count=3) for condition in CONDITIONS)
    first._merge(other)
    first._results.value = False
    for study in (first, second):
        for _ in range(3):
            if study is second:
                assert "right answers" not in grid_of(first).cards[0]["header"]
                assert first.ratings.agreement().right.isna().all()
                assert first.ratings.table().computed_label.isna().all()
            study.answer("variant")
    right = (first.ratings.table().query("name == 'me'").computed_label == "variant").sum() // 2
    card = grid_of(first).cards[0]
    assert card["rows"][0][card["header"].index("right answers")] == f"{right} of 3"
    assert first.ratings.agreement().right.notna().all()


def test_a_program_that_runs_one_round_still_gets_its_figures():
    study = rate("program", 0, count=3)
    assert study.ratings.agreement().right.notna().all()
    assert "hidden" in shown(study)
