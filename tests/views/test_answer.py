"""The measured answer comes first, in the same words everywhere, and nothing contradicts it."""

import re
from html import unescape

import numpy as np
import pytest
import torch
from scipy import ndimage

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.metrics import reference
from invwidgets.views.analysis import VIEWS
from invwidgets.workshop.zoo.catalog import zoo_records
from scripts.repository.packing import zoo_percentiles
from tests.helpers import card_of, coarse_pixels, drifting, grid_of, of_features, quietly, unpack

SWEEP = iw.rotation(-15, 15, 5)


@pytest.fixture(scope="module")
def result():
    return quietly("one-sided-rotation", None, SWEEP, samples=400)


@pytest.fixture
def view():
    opened = []
    yield lambda *args, **options: opened.append(iw.explore(*args, **options)) or opened[-1]
    for viewer in opened:
        viewer.close()


def test_every_form_leads_with_the_same_measured_sentence(result, view, tmp_path, capsys):
    sentence, check = str(result).splitlines()[0], result.check()
    assert f"loses {100 * check.drop.max():.0f} points at −15° (" in sentence
    assert sentence.endswith("outside the limit of 1 point.")
    assert " ".join(result.plot().get_suptitle().split("\n")) == sentence
    assert f"<div><p><strong>{sentence}</strong>" in unescape(
        result._repr_mimebundle_()["text/html"]
    )
    result.to_html(tmp_path / "page.html")
    assert f"<h1>{sentence}</h1>" in unescape((tmp_path / "page.html").read_text("utf-8"))
    assert card_of(view(result), "headline")["lines"][0]["text"] == sentence
    main(["analyze", "one-sided-rotation", "--steps", "5", "--samples", "400", "--quiet"])
    assert capsys.readouterr().out.splitlines()[0] == sentence


def test_there_is_one_badge_and_the_worst_cell_is_selected(result, view):
    viewer = view(result)
    badges = [badge for card in grid_of(viewer).cards for badge in card.get("badges", ())]
    assert [badge["text"] for badge in badges] == ["outside 1 pt"]
    assert card_of(viewer, "matrix")["cell"] == [2, 0]
    np.testing.assert_allclose(
        unpack(card_of(viewer, "loss")["curves"][0])[:, 0], 100 * result.check().drop
    )
    viewer.max_drop = 0.6
    assert card_of(viewer, "headline")["badges"][0]["label"] == "within"


def test_invariant_is_said_only_where_the_measurement_agrees(view):
    features, labels, values = drifting(drift=0, n=900)
    predicted = np.tile(labels, (5, 1))
    holding = of_features(features, labels, values, predictions=predicted)
    predicted[4] = 0
    failing = of_features(features, labels, values, predictions=predicted)
    assert (holding.verdict.label, failing.verdict.label) == ("invariant", "inconclusive")
    for result, is_said in ((holding, True), (failing, False)):
        shown = [{**card, "help": ""} for card in grid_of(view(result)).cards]
        for text in (repr(result.verdict), result._repr_mimebundle_()["text/html"], str(shown)):
            assert bool(re.search(r"\binvariant\b", text)) == is_said


def test_a_survey_shows_a_verdict_that_the_head_contradicts_as_disputed():
    table = iw.load_survey().table().query("verdict == 'invariant'")
    disputed = table[table.worst_accuracy < 0.95 * table.accuracy].name.tolist()
    assert disputed and f"{len(disputed)} disputed" in repr(iw.load_survey())
    gallery = iw.gallery(selected=disputed[0])
    assert card_of(gallery, "verdict")["badges"][0]["text"] == "disputed"
    gallery.filters = {"verdict": "invariant"}
    assert set(gallery.shown) == set(table.name) - set(disputed)
    gallery.close()


@pytest.mark.parametrize("task", ["embedding", "segmentation"])
def test_an_embedding_or_a_segmenter_gets_its_own_tasks_answer(fashion, explore, task, tmp_path):
    model, data, score = coarse_pixels, (fashion[0][:80], fashion[1][:80]), "recall"
    if task == "segmentation":
        field = ndimage.gaussian_filter(
            np.random.default_rng(0).normal(size=(80, 28, 28)), (0, 3, 3)
        )
        data, score = (np.uint8(200 * (field > 0)), np.uint8(field > 0)), "mean IoU"

        def model(images):
            smeared = torch.nn.functional.avg_pool2d(images, (1, 9), 1, (0, 4))
            return torch.cat([0.4 - smeared, smeared - 0.4], 1)

    options = {"sweep": iw.rotation(-30, 30, 3), "task": task, "samples": 80}
    expected = iw.check(model, data, **options, stop_early=False, progress=False)
    result = quietly(model, data, **options)
    result.save(tmp_path / "result")
    assert expected.drop.max() > 0.01
    for each in (result, explore(model, data, **options).wait(), iw.load(tmp_path / "result")):
        np.testing.assert_allclose(each.check().drop, expected.drop, atol=1e-6)
        assert f"% {score} on 80 images, which is" in str(each).splitlines()[0]
        assert each.diagnosis.lost == pytest.approx(expected.drop.max(), abs=1e-6)


def test_the_criteria_are_placed_among_the_reference_models(result, view):
    assert reference.percentiles() == zoo_percentiles()
    worst = [record.summary.matrices["response"].values[15].max() for record in zoo_records()]
    share = 100 * np.mean(np.array(worst) < result.matrix()[2].max())
    (shown,) = re.findall(r"More change than (\d+) %", card_of(view(result), "matrix")["subtitle"])
    assert int(shown) == pytest.approx(share, abs=1.5)
    assert reference.rank_in_words("cka", 0) == "less change than 99 % of the reference models"


def test_the_fine_scale_is_the_same_for_every_model_and_narrower(result, view):
    viewer = view(result, state={"fixed_scale": "fine"})
    ends = [
        [card_of(viewer, name)["scale"][end] for end in ("low", "high")]
        for name in ("matrix", "cka")
    ]
    assert ends == [[0, 0.2], [0.9, 1]]


def test_a_saved_result_lists_only_images_that_it_has_and_says_what_it_lacks(result, view):
    viewer, said = view(result), 0
    for name in (None, *result.classes):
        viewer.class_name = name
        for card in (card_of(viewer, "fragile"), card_of(viewer, "images")):
            assert all(each["url"] for group in card["groups"] for each in group["pictures"])
            if len(card["groups"]) < min(6, int(card["summary"][0])):
                assert "keeps few pictures" in card["notes"][0]["text"]
                said += 1
    assert said
    assert {"split", "diagnosis"} < set(VIEWS)


@pytest.mark.parametrize("name", ["net", "a model with a very long name " * 4])
def test_no_text_of_the_figure_is_cut_or_lies_on_another(name):
    sweep = iw.brightness(0.125, 1.875, 7)
    explorer = iw.explore({name: "no-augmentation"}, sweep=sweep, samples=100, background=False)
    figure = explorer.wait().plot()
    explorer.close()
    figure.draw_without_rendering()
    texts = list(figure.texts)
    for axes in (each for panel in figure.axes for each in (panel, *panel.child_axes)):
        texts.append(axes.title)
        for axis in (axes.xaxis, axes.yaxis) if axes.axison else ():
            texts += [axis.label, *(tick.label1 for tick in axis._update_ticks())]
    boxes = [
        (t.get_text(), t.get_window_extent()) for t in texts if t.get_text() and t.get_visible()
    ]
    for index, (words, box) in enumerate(boxes):
        assert figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1), words
        assert not [other for other, there in boxes[:index] if box.padded(-1).overlaps(there)], (
            words
        )
