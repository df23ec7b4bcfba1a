"""`check` for classifiers, against plain torch, scikit-learn and `Result.check`."""

import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score
from torch import nn

import invwidgets as iw
from invwidgets.models.builtin import load_builtin
from invwidgets.models.heads import is_detection
from tests.checks.helpers import as_batch, check, full_check, in_data_order, transformed
from tests.helpers import coarse_pixels, quietly, seeded, small_net

TURN, SLIGHT = iw.rotation(-20, 20, 3), iw.brightness(0.99, 1.01, 3)


@pytest.fixture(scope="module")
def model():
    return load_builtin("no-augmentation")


@pytest.mark.parametrize("top_k", [1, 3])
@torch.no_grad()
def test_the_scores_are_scikit_learns_accuracy(model, fashion, top_k):
    answer = full_check(model, fashion, TURN, top_k=top_k)
    logits = [model(batch) for batch in transformed(fashion[0], TURN)]
    accuracy = np.array([top_k_accuracy_score(fashion[1], each, k=top_k) for each in logits])
    right = np.stack([(fashion[1] == each.topk(top_k)[1].numpy().T).any(0) for each in logits])
    np.testing.assert_array_equal(in_data_order(answer), right)
    np.testing.assert_allclose(answer.drop, accuracy[1] - accuracy, atol=1e-12)
    assert answer.reference_score == pytest.approx(accuracy[1])
    assert answer.worst_case == pytest.approx(right.all(0).mean())
    assert answer.task == "classification"


@torch.no_grad()
def test_without_labels_an_image_must_keep_its_prediction(model, fashion):
    answer = full_check(model, fashion[0], TURN, task="classification")
    predicted = np.stack([model(batch).argmax(1) for batch in transformed(fashion[0], TURN)])
    np.testing.assert_array_equal(in_data_order(answer), predicted == predicted[1])


@pytest.mark.parametrize(
    ("name", "sweep", "max_drop", "label"),
    [
        ("no-augmentation", iw.rotation(-20, 20, 5), 0.05, "outside"),
        ("full-rotation", iw.rotation(-5, 5, 3), 0.06, "within"),
        ("full-rotation", iw.rotation(2, 6, 2), 0.01, "inconclusive"),
    ],
)
@pytest.mark.parametrize("grouped", [False, True])
def test_scoring_everything_agrees_with_the_analysis(
    fashion, name, sweep, max_drop, label, grouped
):
    options = {"samples": 300, "groups": np.arange(400) // 2 if grouped else None}
    ours = full_check(name, fashion, sweep, max_drop, **options)
    theirs = quietly(name, fashion, sweep, lambdas=2, **options).check(max_drop)
    assert ours.label == theirs.label == label
    assert (ours.reason, ours.safe_range, ours.more_images) == (
        theirs.reason,
        theirs.safe_range,
        theirs.more_images,
    )
    np.testing.assert_allclose(ours.interval, theirs.interval, atol=1e-12)


def test_it_stops_early_and_says_only_what_it_has_shown(passes):
    sweep = iw.rotation(-30, 30, 31)
    answer = check("no-augmentation", None, sweep, cache=False)
    assert (answer.label, answer.safe_range, answer.worst_case) == ("outside", None, None)
    assert passes.images <= answer.passes <= passes.images + 10 < 300  # Trials count too.
    unseen = np.isnan(answer.scores).all(1)
    assert unseen.sum() > 25
    assert np.isnan(answer.drop[unseen]).all()
    assert {-30.0, 30.0} & set(answer.breaks_at)
    everything = full_check("no-augmentation", None, iw.rotation(-30, 30, 3))
    known = ~np.isnan(answer.scores[::15])
    np.testing.assert_array_equal(answer.scores[::15][known], everything.scores[known])


def test_the_safe_range_and_the_breaks_lie_around_the_identity():
    answer = full_check("one-sided-rotation", None, iw.rotation(-30, 10, 5), 0.05, samples=600)
    assert (answer.safe_range, answer.breaks_at) == ((0, 10), (-10, None))


def test_one_photo_of_each_class_and_more_features_than_a_fit_takes():
    images = np.random.default_rng(0).integers(0, 256, (60, 100, 100), np.uint8)
    matcher = nn.Sequential(nn.Flatten(), nn.Linear(100 * 100, 60, bias=False))
    matcher[1].weight.data = as_batch(images).flatten(1) - 0.5
    answer = check(matcher, (images, np.arange(60)))
    assert (answer.label, answer.reference_score) == ("outside", 1)


def test_an_early_failure_casts_no_doubt_on_a_floor_below_its_interval():
    answer = check("no-augmentation", None, iw.rotation(-15, 15, 5), 0.03, min_score=0.5)
    assert answer.label == "outside" and "floor" not in answer.reason


def test_a_floor_stops_a_weak_classifier(model, fashion):
    mostly_wrong = fashion[0], np.where(np.arange(400) % 4, np.roll(fashion[1], 1), fashion[1])
    assert check(model, mostly_wrong, SLIGHT, 0.05).label == "within"
    floored = check(model, mostly_wrong, SLIGHT, 0.05, min_score=0.8)
    assert floored.label == "outside"
    assert re.match(
        r"Right on \d\d % of 32 images\. That is below your floor of 80 %", floored.reason
    )
    assert check(model, fashion, SLIGHT, 0.05, min_score=0.8).label == "within"
    accuracy = full_check(model, fashion, SLIGHT).reference_score
    assert check(model, fashion, SLIGHT, 0.05, min_score=accuracy - 0.01).label == "inconclusive"


@pytest.mark.parametrize("stop_early", [True, False])
@pytest.mark.parametrize("top_k", [1, 3])
def test_a_model_with_nothing_to_lose_is_never_within(model, fashion, stop_early, top_k):
    shuffled = fashion[0], np.random.default_rng(0).permutation(fashion[1])
    options = {"stop_early": stop_early, "top_k": top_k, "task": "classification"}
    cases = {
        "chance": check(model, shuffled, SLIGHT, 0.2, **options),
        "same for every image": check(
            lambda images: torch.arange(10.0).expand(len(images), 10),
            fashion[0],
            TURN,
            0.2,
            **options,
        ),
        "changes no pixel": check(model, fashion, iw.hue(steps=3), 0.2, **options),
    }
    for cause, answer in cases.items():
        assert (answer.label, answer.safe_range) == ("inconclusive", None)
        assert cause in answer.reason


def test_outputs_of_unknown_meaning_are_asked_about(fashion):
    projector = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 64)))
    for unknown in (projector, coarse_pixels):
        with pytest.raises(ValueError, match=r'task="classification", "multilabel"'):
            check(unknown, fashion)


def test_a_detector_is_pointed_to_its_task(fashion):
    def detector(images):
        return [{"boxes": torch.zeros(0, 4), "scores": torch.zeros(0)} for _ in images]

    for task in ("classification", "embedding", "segmentation"):
        with pytest.raises(ValueError, match=r'detector.*task="detection"'):
            check(detector, fashion[0], task=task)


def test_a_broken_image_is_named_or_makes_way(model, folder, tmp_path):
    photos = shutil.copytree(folder, tmp_path / "photos")
    expected = full_check(model, photos)
    files = sorted(photos.glob("*/*.png"))
    broken = expected.indices[[1, 50, 119]]
    for index in broken:
        files[index].write_bytes(b"no picture")
    with pytest.raises(ValueError, match=files[broken[0]].name):
        full_check(model, photos)
    answer, kept = full_check(model, photos, skip_broken=True), ~np.isin(expected.indices, broken)
    np.testing.assert_array_equal(answer.indices, expected.indices[kept])
    np.testing.assert_array_equal(answer.scores, expected.scores[:, kept])
    assert all(files[index].name in " ".join(answer.notes) for index in broken)


def test_the_users_model_arrays_and_random_state_stay_as_they_were(fashion):
    net, images = small_net(), as_batch(fashion[0])
    before = {name: value.clone() for name, value in net.state_dict().items()}
    state = torch.get_rng_state()
    check(net, (images, fashion[1]), iw.Sweep(lambda batch, value: batch.mul_(value), [0.5, 1]))
    assert net.training
    torch.testing.assert_close(dict(net.state_dict()), before, rtol=0, atol=0)
    assert images.equal(as_batch(fashion[0]))
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 10}, "Lower top_k"),
        ({"top_k": 0}, "top_k"),
        ({"min_score": 80}, "80 % is 0.8"),
        ({"max_drop": 1}, "One point is 0.01"),
        ({"task": "embeding"}, "Did you mean 'embedding'"),
        ({"false_accept": 0.1}, "false_accept does not apply"),
        ({"task": "embedding", "min_score": 0.5}, "1 by definition"),
        ({"task": "embedding", "score": len}, "not both"),
        ({"score": "accuracy"}, "score must be fn"),
        ({"samples": 401}, "only 400 images"),
        ({"samples": 1}, "Too few"),
        ({"stop_early": "no"}, "True or False"),
        ({"lambdas": 3}, "lambdas"),
    ],
)
def test_bad_options(fashion, passes, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        check("no-augmentation", fashion, **options)
    assert passes.images == 0


def test_classes_of_one_image_do_not_make_a_right_order_look_wrong():
    labels = np.arange(300)
    answers = np.where(labels % 4, labels, np.roll(labels, 4))

    def model(items):
        return torch.eye(300)[items.long()]

    same = iw.Sweep(lambda items, value: items + value, [0, 0.1], identity=0)
    found = check(model, (answers * 1.0, labels), same, layout="raw", stop_early=False)
    assert found.reference_score == 0.75


def test_results_whose_boxes_are_none_are_no_detections():
    assert not is_detection([SimpleNamespace(boxes=None, probs=torch.ones(3))])
    assert is_detection([SimpleNamespace(boxes=torch.ones(0, 4), probs=None)])
