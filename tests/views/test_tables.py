"""The tables that a result exports."""

import csv

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import invwidgets as iw
from invwidgets.data.fashion import CLASS_NAMES
from invwidgets.models.builtin import load_builtin
from invwidgets.views.tables import write_csv
from tests.helpers import coarse_pixels, quietly


@pytest.fixture(scope="module")
def result(folder):
    return quietly("no-augmentation", folder, lambdas=2)


def test_exported_tables_agree_with_the_result(result, folder):
    behavior, classes, images = map(result.table, ("behavior", "classes", "images"))
    np.testing.assert_array_equal(behavior["accuracy"], result.behavior.accuracy)
    for column in ("accuracy", "flip_rate"):
        totals = (classes[column] * classes["images"]).groupby(classes["value"]).sum()
        np.testing.assert_allclose(totals / 120, behavior[column])
    right = images["label"] == images["predicted"]
    by_class = classes.groupby("class")["reference_accuracy"].first()
    np.testing.assert_allclose(right.groupby(images["label"]).mean(), by_class)
    assert images["fragile"].is_monotonic_decreasing
    assert images["flips"][images["fragile"]].is_monotonic_decreasing
    assert images["fragile"].equals(right & (images["flips"] > 0))
    assert images["flips"].sum() == pytest.approx(120 * result.behavior.flip_rate.sum())
    assert all(
        (folder / file).parent.name == label for file, label in images[["file", "label"]].values
    )
    matrix = result.table("matrix").pivot(index="row", columns="column", values="transfer")
    np.testing.assert_array_equal(matrix, result.transfer())


def test_the_most_fragile_image_flips_where_the_table_says(result, folder):
    worst = result.table("images").iloc[0]
    image = torch.tensor(np.asarray(Image.open(folder / worst["file"])))[None, None] / 255
    for angle, name in ((0, worst["predicted"]), (worst["first_flip"], worst["flips_to"])):
        predicted = load_builtin("no-augmentation")(iw.rotation().fn(image, angle)).argmax()
        assert CLASS_NAMES[predicted].replace("/", "-") == name
    assert worst["predicted"] != worst["flips_to"]


def test_names_stay_text_in_a_csv_file(fashion, tmp_path):
    names = ["=1+1", "+x", "-x", "@SUM(A1)", "\t=x", "007", 'a,"b"\nc', "日本", " =x", "plain"]
    result = quietly(
        coarse_pixels, (fashion[0], np.array(names)[fashion[1]]), samples=60, lambdas=2
    )
    assert set(result.table("classes")["class"]) == set(names)
    result.to_csv(tmp_path / "a.csv", "classes")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    guarded = {f"'{name}" for name in [*names[:5], " =x"]}
    assert {row[0] for row in rows} == guarded | {*names[5:8], "plain"}
    assert {row[1] for row in rows} == {-10, 0, 10}


def test_headers_stay_text_in_a_csv_file(tmp_path):
    headers = ["=1+1", "+x", "-x", "@SUM(A1)", "\t=x", "plain"]
    write_csv(pd.DataFrame([[-1] * 6], ["=index"], headers), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        header, row = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == [*(f"'{name}" for name in headers[:5]), "plain"]
    assert row == [-1] * 6
