"""Models of several labels and of numbers, against scikit-learn and plain NumPy."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score, recall_score

import invwidgets as iw
from invwidgets.cli import main
from tests.checks.helpers import full_check, in_data_order

DIM, NAMES = iw.brightness(values=[0.8, 1]), ["red", "green", "blue"]
RANDOM = np.random.default_rng(0)
PRESENT = RANDOM.random((300, 3)) < [0.5, 0.4, 0.2]
LEVELS = np.where(
    PRESENT,
    RANDOM.uniform([0.6, 0.5, 0.45], [1, 1, 0.62], (300, 3)),
    RANDOM.uniform(0, 0.52, (300, 3)),
)
IMAGES = (255 * LEVELS).round().astype(np.uint8)[:, None, None].repeat(6, 1).repeat(6, 2)
MEANS = IMAGES[:, 0, 0] / 255


def tagger(images):
    return 20 * (images.mean((2, 3)) - 0.5)


def tagged(data, model=tagger, **options):
    return full_check(model, data, DIM, **{"task": "multilabel", **options})


@pytest.mark.parametrize("threshold", [0.5, 0.8])
@pytest.mark.parametrize(
    "model", [tagger, lambda x: tagger(x).sigmoid()], ids=["logits", "probabilities"]
)
def test_the_scores_are_each_images_f1_and_the_slices_each_labels_recall(model, threshold):
    found = tagged(
        (IMAGES, PRESENT), model, task=iw.tasks.MultiLabel(threshold), head_classes=NAMES
    )
    given = 1 / (1 + np.exp(-20 * (0.8 * MEANS - 0.5))) > threshold
    f1s = [
        f1_score(truth, answer, zero_division=1)
        for truth, answer in zip(PRESENT, given, strict=True)
    ]
    np.testing.assert_allclose(in_data_order(found)[0], f1s)
    recalls = dict(zip(NAMES, recall_score(PRESENT, given, average=None), strict=True))
    assert found.slices.set_index("slice").score.to_dict() == pytest.approx(recalls)
    assert found.label == "outside"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("tagged")
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(root / f"{index:03}.png")
    return root, [f"{index:03}.png" for index in range(len(IMAGES))]


def test_every_form_of_several_labels_gives_the_same(files):
    (root, paths), wanted = files, tagged((IMAGES, PRESENT)).scores
    lists = [[name for name, has in zip(NAMES, row, strict=True) if has] for row in PRESENT]
    columns = pd.DataFrame(PRESENT * 1, columns=NAMES)
    columns.assign(file=paths).to_csv(root / "columns.csv", index=False, sep=";")
    pd.DataFrame({"file": paths, "tags": map("|".join, lists)}).to_csv(
        root / "cells.csv", index=False
    )
    rows = [
        {"image": Image.fromarray(i), **dict(zip(NAMES, p, strict=True))}
        for i, p in zip(IMAGES, PRESENT, strict=True)
    ]
    for data, options in (
        ((IMAGES, torch.tensor(PRESENT).float()), {}),
        ((IMAGES, [np.flatnonzero(row).tolist() for row in PRESENT]), {}),
        ((IMAGES, columns), {}),
        ((IMAGES, columns[NAMES[::-1]]), {"head_classes": NAMES}),
        ((IMAGES, lists), {"head_classes": NAMES}),
        (root / "columns.csv", {}),
        (root / "cells.csv", {"head_classes": NAMES}),
        (rows, {"label_column": NAMES}),
    ):
        np.testing.assert_array_equal(tagged(data, **options).scores, wanted)
    for data in ((IMAGES, PRESENT), (IMAGES, lists), root / "columns.csv"):
        with pytest.raises(ValueError, match='task="multilabel"'):
            full_check(tagger, data, DIM)


def test_without_targets_an_image_must_keep_all_of_its_labels():
    before, after = MEANS > 0.5, 0.8 * MEANS > 0.5
    kept = in_data_order(tagged(IMAGES))[0] == 1
    np.testing.assert_array_equal(kept, (before == after).all(1))


def test_logits_that_first_looked_like_probabilities_are_refused_with_their_cure():
    def timid(images):
        return torch.where(images.mean() < 0.33, 9, 1) * images.mean((2, 3)) ** 2

    dark = iw.brightness(values=[0.7, 1])
    with pytest.raises(ValueError, match=r"taken for probabilities.*output=torch\.sigmoid"):
        full_check(timid, IMAGES, dark, task="multilabel")
    assert (
        full_check(timid, IMAGES, dark, task=iw.tasks.MultiLabel(output=torch.sigmoid)).passes > 600
    )


def angle(images):
    return 100 * (images[:, 0] - images[:, 1]).mean((1, 2))


ANGLES = 100 * (MEANS[:, 0] - MEANS[:, 1]) + RANDOM.normal(0, 2, 300)


def test_a_regression_scores_whether_each_number_is_near_its_target(files, capsys, monkeypatch):
    task, (root, paths) = iw.tasks.Regression(5), files
    found = full_check(angle, (IMAGES, ANGLES), DIM, task=task)
    estimates = np.array([[0.8], [1]]) * 100 * (MEANS[:, 0] - MEANS[:, 1])
    np.testing.assert_array_equal(in_data_order(found), abs(estimates - ANGLES) <= 5)
    assert found.reason.startswith(
        f"Within 5 on {100 * found.reference_score:.0f} % of 300 images."
    )
    alone = full_check(angle, IMAGES, DIM, task=task)
    np.testing.assert_array_equal(in_data_order(alone)[0], abs(estimates[0] - estimates[1]) <= 5)

    pd.DataFrame({"file": paths, "site": 1, "angle": ANGLES}).to_csv(
        root / "angles.csv", sep=";", decimal=","
    )
    tabled = full_check(angle, root / "angles.csv", DIM, task=task, label_column="angle")
    np.testing.assert_array_equal(tabled.scores, found.scores)
    monkeypatch.syspath_prepend(root)
    command = [
        "check",
        f"{__file__}:angle",
        str(root / "angles.csv"),
        "--label-column",
        "angle",
        "--quiet",
    ]
    command += ["--transform", "brightness", "--values", "0.8", "1", "--task", "regression"]
    assert main(command) == 2
    assert "Pass --task regression --tolerance ERROR." in capsys.readouterr().err
    assert main([*command, "--tolerance", "5"]) == 1


def test_a_tolerance_that_any_answer_meets_is_never_within():
    found = full_check(angle, (IMAGES, ANGLES), DIM, 0.1, task=iw.tasks.Regression(500))
    assert found.label == "inconclusive" and "chance" in found.reason


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        (ANGLES, {}, r"Regression\(tolerance=ERROR\)"),
        (
            np.where(np.arange(300) == 7, np.nan, ANGLES),
            {"task": iw.tasks.Regression(1)},
            "image 7 is missing",
        ),
        (MEANS, {"task": iw.tasks.Regression(1)}, "1 number for an image, and its target has 3"),
        (["young"] * 300, {"task": iw.tasks.Regression(1)}, "must be numbers"),
    ],
)
def test_bad_numbers_name_their_cure(targets, options, message):
    with pytest.raises(ValueError, match=message):
        full_check(angle, (IMAGES, targets), DIM, **options)


@pytest.mark.parametrize("as_tags", [False, True])
def test_outputs_in_another_order_are_stopped_with_the_order_that_fits(as_tags):
    random = np.random.default_rng(0)
    truth = random.random((200, 4)) < [0.5, 0.4, 0.3, 0.2]
    images = np.broadcast_to(0.2 + 0.6 * truth[:, None, None, [0, 3, 2, 1]], (200, 1, 4, 4))
    names = np.array(["a", "b", "c", "d"] if as_tags else ["0", "1", "2", "3"])
    data = images, [names[row].tolist() for row in truth] if as_tags else truth

    def run(**options):
        dim, model = iw.brightness(values=[0.9, 1]), lambda x: 30 * (x[:, 0, 0] - 0.5)
        return iw.check(model, data, dim, task="multilabel", layout="NCHW", **options)

    order = names[[0, 3, 2, 1]].tolist()
    with pytest.raises(ValueError, match=re.escape(f"100 % with head_classes={json.dumps(order)}")):
        run()
    assert run(head_classes=order).reference_score == 1
