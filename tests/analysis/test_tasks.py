"""What an analysis shows of an embedding or a segmenter is true of its task."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.result import findings_of
from invwidgets.views.analysis import analysis_cards
from invwidgets.views.packing import to_json
from invwidgets.views.pictures import stored_view
from invwidgets.views.scene import ViewOptions
from tests.checks.helpers import as_batch, full_check, in_data_order, transformed
from tests.engine.models import Centered, Discs, discs, things
from tests.helpers import blobs, card_of, cards_of, grid_of, of_features, quietly

DIM, NAMES = iw.brightness(values=[0.6, 0.9, 1]), ["ground", "disc"]
SEGMENTATION = iw.tasks.Segmentation(class_names=NAMES)


@pytest.fixture(scope="module")
def segmented():
    return quietly(Discs(), discs(), DIM, task=SEGMENTATION)


@pytest.fixture(scope="module")
def retrieved():
    return quietly(Centered(), things(), DIM, task="retrieval")


def cards(*results, **options):
    views = [stored_view(findings_of(each)) for each in results]
    return {card.name: card for card in analysis_cards(views, ViewOptions(**options))}


def test_each_classs_iou_is_that_of_plain_torch(segmented):
    (images, masks), table = discs(), segmented.table("classes").set_index(["class", "value"])
    for value, batch in zip(DIM.values, transformed(images, DIM), strict=True):
        answers = Discs()(batch).argmax(1).numpy()
        for code, name in enumerate(NAMES):
            ours, true = answers == code, masks == code
            iou = ((ours & true).sum((1, 2)) / (ours | true).sum((1, 2))).mean()
            assert table.score[name, value] == pytest.approx(iou, abs=1e-9)
    assert cards(segmented)["classes"].rows[0][::2] == ["disc", "0%"]


def test_a_segmenters_views_show_masks_and_its_own_score(segmented):
    shown, scores = cards(segmented), in_data_order(full_check(Discs(), discs(), DIM))
    assert segmented.classes == tuple(NAMES)
    np.testing.assert_allclose(segmented.behavior.accuracy, scores.mean(1))
    np.testing.assert_allclose(segmented.behavior.flip_rate, (scores[2] - scores >= 0.1).mean(1))
    assert [group.title for group in shown["images"].groups] == [
        "mask",
        "untransformed",
        "transformed",
    ]
    assert [name for name, _ in shown["images"].legend] == ["disc", "ground"]
    assert not {"verdict", "hubs"} & set(shown)
    words = json.dumps(to_json(list(shown.values()))) + repr(segmented)
    assert not [each for each in ("cluster", "stand-in", "reference model") if each in words]
    assert segmented.transfer()[2, 0] < segmented.transfer()[2, 2] - 0.2
    assert "misses the loss" in shown["cka"].notes[0]


@pytest.mark.parametrize(
    "sweep",
    [
        iw.rotation(values=[-90, 0, 90]),
        iw.translation(values=[0, 25]),
        iw.flip(),
        iw.rotation(values=[-20, 0, 30], interpolation="nearest", border="crop"),
        iw.scaling(values=[1, 1.5], interpolation="nearest"),
    ],
    ids=lambda sweep: sweep.name,
)
def test_pixels_move_with_the_mask(sweep):
    """The image is its mask in blocks, so a pixel that is followed rightly keeps its features."""
    masks = np.random.default_rng(0).integers(2, size=(60, 4, 4)).repeat(8, 1).repeat(8, 2)
    result = quietly(lambda x: torch.cat([1 - x, x], 1), (masks * 1.0, masks), sweep)
    assert result.cka().min() > 0.8 and result.transfer().min() > 0.94


def test_without_masks_the_untransformed_answers_label_the_pixels():
    result = quietly(Discs(), discs(60)[0], DIM, task=SEGMENTATION)
    assert result.classes == tuple(NAMES) and result.diagnosis.new_head > 0.3
    assert any("untransformed answer, which stands in" in note for note in result.notes)


def test_in_a_real_condition_only_pixels_that_keep_their_class_are_rows():
    images, masks = discs(60)
    other = iw.conditions({"mirrored": (images[..., ::-1].copy(), masks[..., ::-1].copy())})
    assert quietly(Discs(), (images, masks), other).transfer().min() > 0.95


@pytest.mark.parametrize("task", ["retrieval", "embedding"])
def test_the_fragile_images_are_those_that_the_task_loses(task):
    data = things() if task == "retrieval" else things()[0]
    sweep = iw.brightness(values=[0.3, 0.6, 1])
    result = quietly(Centered(), data, sweep, task=task)
    scores = in_data_order(full_check(Centered(), data, sweep, task=task))
    lost, table = scores < scores[2], result.table("images")
    assert lost.any() and set(table.query("fragile")["index"]) == set(np.flatnonzero(lost.any(0)))
    assert (
        table.flips.is_monotonic_decreasing and (table.flips == lost.sum(0)[table["index"]]).all()
    )
    shown = cards(result)
    assert [group.title for group in shown["fragile"].groups] == list(table.file[:6])
    assert shown["images"].summary[0] == str(lost[0].sum())
    assert ("classes" in shown) == ("transfer" in shown) == (task == "retrieval")
    others = [card for name, card in shown.items() if name not in ("layers", "notes")]
    assert "cluster" not in json.dumps(to_json(others))


def test_the_hubs_are_where_the_new_misses_land(retrieved):
    (images, labels), model, landed = things(), Centered(), []
    gallery = torch.nn.functional.normalize(model(as_batch(images)))
    nearest = [
        (model(batch) @ gallery.T).fill_diagonal_(-99).argmax(1).numpy()
        for batch in transformed(images, DIM)
    ]
    for each in nearest:
        landed += each[(labels[each] != labels) & (labels[nearest[2]] == labels)].tolist()
    counts, first = np.bincount(landed), cards(retrieved)["hubs"].groups[0]
    assert first.title == f"image {counts.argmax()}"
    assert first.details[0].startswith(f"{counts.max()} misses")


@pytest.mark.parametrize("name", ["segmented", "retrieved"])
def test_a_file_a_page_and_a_figure_keep_it_all(name, request, tmp_path):
    result = request.getfixturevalue(name)
    result.save(tmp_path / "result")
    loaded = iw.load(tmp_path / "result")
    assert to_json(list(cards(loaded).values())) == to_json(list(cards(result).values()))
    assert loaded.diagnosis == result.diagnosis and loaded.table("images").equals(
        result.table("images")
    )
    loaded.to_html(tmp_path / "page.html")
    titles = [axes.get_title() for axes in loaded.plot().axes]
    assert "Loss and cure" in titles and "Images: those that lose the most at 0.6×" in titles


@pytest.mark.parametrize(("name", "cure"), [("segmented", "refit"), ("retrieved", "adapt")])
def test_print_gives_the_loss_the_cause_and_the_cure_in_five_lines(name, cure, request):
    result = request.getfixturevalue(name)
    lines = repr(result).splitlines()
    assert len(lines) <= 5 and "at 0.6×" in lines[0] and f'action="{cure}"' in lines[-3]
    assert "verdict" not in repr(result).lower()
    with_cure, without = (curve.max() for curve in cards(result)["split"].curves)
    assert (without - with_cure) / 100 == pytest.approx(result.diagnosis.new_head, abs=0.011)


def test_the_diagnosis_is_about_the_models_own_head_at_any_layer(fashion):
    sweep = iw.rotation(-15, 15, 3)
    own = quietly("one-sided-rotation", fashion, sweep)
    layer = findings_of(own).info.layers[0].name
    inner = quietly("one-sided-rotation", fashion, sweep, layer=layer)
    assert inner.weights.shape != own.weights.shape and own.diagnosis.advice == "new head"
    assert (inner.diagnosis.advice, inner.diagnosis.interval) == (
        "new head",
        own.diagnosis.interval,
    )
    assert "analyze without layer=" in inner.diagnosis.summary
    at_layer = quietly(Discs(), discs(60), DIM, layer="smooth").diagnosis
    assert at_layer.new_head == quietly(Discs(), discs(60), DIM).diagnosis.new_head


def test_the_verdict_is_never_invariant_against_the_measurement_and_leads_only_without_a_head():
    base, labels = blobs(n=1200)
    features, answers = np.stack([base, base + 0.01]), np.stack([labels, labels])
    assert of_features(features, labels, [0, 1], predictions=answers).verdict.label == "invariant"
    answers[1, :120] = (labels[:120] + 1) % 3
    result = of_features(features, labels, [0, 1], predictions=answers)
    assert result.verdict.label == "inconclusive" and result.verdict.probability < 0.3
    assert "10 points of accuracy are lost" in result.verdict.reasons[0]
    assert "Verdict" not in repr(result)
    assert repr(of_features(features, labels, [0, 1])).startswith("Verdict: ")


def test_scales_hold_the_values_of_other_models_and_are_shared():
    base, labels = blobs(d=200)
    noise = np.random.default_rng(0).normal(size=base.shape) * (np.arange(200) < 20)
    mild, wild = (of_features(np.stack([base, base + k * noise]), labels, [0, 1]) for k in (1, 9))
    views = [stored_view(findings_of(each)) for each in (mild, wild)]
    for name in ("matrix", "cka", "transfer"):
        first, second = analysis_cards(views, ViewOptions(), [name])
        assert first.scale == second.scale
        assert (
            second.scale.low
            <= second.values.min()
            <= second.values.max()
            <= second.scale.high + 1e-9
        )
    assert cards(wild)["cka"].scale.low < 0.5
    layers, moved = cards(wild)["layers"], ((wild.weights[1, -1] - wild.weights[0, -1]) ** 2).sum(0)
    assert layers.features[0, 0].tolist() == np.argsort(-moved, kind="stable")[:48].tolist()
    assert "48 of 200 features whose weights move most" in layers.label


def test_the_explorer_shows_only_what_applies_and_its_button_opens_the_cure(explore):
    ex = explore(Centered(), things(), sweep=DIM, samples=240, task="retrieval")
    absent = ex.view("verdict")
    result = ex.wait()
    assert not cards_of(ex, "verdict") and "does not apply" in absent.status["message"]
    assert card_of(ex, "diagnosis")["button"] == "Add a linear map"
    grid_of(ex)._on_pick("diagnosis", 0, 0)
    repair = ex.children[-1].wait()
    assert repair.action == "adapt"
    assert repair.table().change[0] == pytest.approx(result.diagnosis.new_head, abs=0.1)


def test_a_segmenters_feature_opens_on_its_pixels(explore):
    ex = explore(Discs(), discs(60), sweep=DIM, samples=60, task=SEGMENTATION)
    ex.wait()
    ex.feature, ex.class_name = 0, "disc"
    ex.wait()
    assert card_of(ex, "activation")["subtitle"] == "Over 2,880 pixels"
    assert card_of(ex, "layers")["subtitle"] == "The weights of disc"


def test_the_sample_of_a_segmenters_result_of_version_3_opens():
    old = iw.load(Path(__file__).parents[1] / "samples" / "result-v3-segmenter.iw")
    found = old.diagnosis.lost, old.diagnosis.new_head
    assert found == pytest.approx((0.558925, 0.558925), abs=1e-6)
    assert old.table("images").fragile.sum() == 40
    assert [name for name, _ in cards(old)["images"].legend] == ["disc", "ground"]
