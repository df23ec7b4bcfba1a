"""Label tables as spreadsheets save them, and the tables that a result exports."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import invwidgets as iw
from invwidgets.data.fashion import CLASS_NAMES
from invwidgets.data.loading import load_images
from invwidgets.models.builtin import load_builtin
from tests.helpers import assert_same, coarse_pixels, quietly

CLEAN = "path,label\nimg/a.jpg,café\nimg/b.jpg,dog\nimg/c.jpg,dog\nimg/d.jpg,café\n"

SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "title row": "Camera 2, May\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "header case": CLEAN.replace("path,label", " File Name , LABEL "),
    "path case": CLEAN.replace("img/a.jpg", "IMG/A.JPG"),
    "label case": CLEAN.replace("c.jpg,dog", "c.jpg, Dog "),
    "backslashes": CLEAN.replace("img/", "C:\\Users\\me\\img\\"),
    "line ends": CLEAN.replace("\n", "\r\n"),
    "empty cells": CLEAN.replace("\n", ",,\n") + ",,,\n",
    "no header": CLEAN.partition("\n")[2],
    "other columns": "id,label,path\n4,café,img/d.jpg\n1,café,a.jpg\n2,dog,b.jpg\n3,dog,c.jpg\n",
}

REFUSED = {
    "Line 3 of .* has no label": CLEAN.replace("b.jpg,dog", "b.jpg,").encode(),
    "Line 6 of .* names no image": (CLEAN + "Total,4\n").encode(),
    "labels img/a.jpg as 'café' and as 'dog'": (CLEAN + "img/a.jpg,dog\n").encode(),
    "which column": b"path,one,two\na.jpg,x,y\nb.jpg,y,x\n",
    "Save it as CSV UTF-8": CLEAN.encode("cp1252"),
    "No row": b"",
}


@pytest.fixture
def table(tmp_path):
    (tmp_path / "img").mkdir()
    for name in "abcd":
        (tmp_path / "img" / f"{name}.jpg").touch()
    return tmp_path / "table.csv"


@pytest.mark.parametrize("variant", SAME)
def test_variants_read_like_the_clean_table(table, variant):
    table.write_bytes(SAME[variant].encode())
    images = load_images(table)
    assert images.names == [f"img/{name}.jpg" for name in "abcd"]
    assert images.labels.names == ("café", "dog")
    assert images.labels.codes.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("message", REFUSED)
def test_other_tables_name_the_cause(table, message):
    table.write_bytes(REFUSED[message])
    with pytest.raises(ValueError, match=message):
        load_images(table)


def test_a_table_gives_the_result_of_class_folders_and_keeps_its_groups_together(folder, tmp_path):
    paths = sorted(shutil.copytree(folder, tmp_path / "img").glob("*/*.png"))
    names = [path.relative_to(tmp_path).as_posix() for path in paths]
    rows = pd.DataFrame({"path": names, "label": [path.parent.name for path in paths]})
    rows.sample(frac=1, random_state=0).to_csv(tmp_path / "a.csv", index=False)
    assert_same(quietly(coarse_pixels, tmp_path / "a.csv"), quietly(coarse_pixels, folder))

    groups = np.arange(len(rows)) // 3
    rows.assign(group=groups).to_csv(tmp_path / "a.csv", index=False)
    result = quietly(coarse_pixels, tmp_path / "a.csv")
    taken = groups[result.indices]
    assert not set(taken[result.held_out]) & set(taken[~result.held_out])

    paths[0].unlink()
    with pytest.raises(ValueError, match=rf"{names[0]} \(No such file"):
        quietly(coarse_pixels, tmp_path / "a.csv")


def test_exported_tables_agree_with_the_result(folder):
    result = quietly("no-augmentation", folder)
    behavior, classes, images = map(result.table, ("behavior", "classes", "images"))
    np.testing.assert_array_equal(behavior["accuracy"], result.behavior.accuracy)
    for column in ("accuracy", "flip_rate"):
        totals = (classes[column] * classes["images"]).groupby(classes["value"]).sum()
        np.testing.assert_allclose(totals / 120, behavior[column])
    right = images["label"] == images["predicted"]
    by_class = classes.groupby("class")["reference_accuracy"].first()
    np.testing.assert_allclose(right.groupby(images["label"]).mean(), by_class)
    assert images["flips"].is_monotonic_decreasing
    assert images["flips"].sum() == pytest.approx(120 * result.behavior.flip_rate.sum())
    assert all(
        (folder / file).parent.name == label for file, label in images[["file", "label"]].values
    )
    matrix = result.table("matrix").pivot(index="row", columns="column", values="transfer")
    np.testing.assert_array_equal(matrix, result.transfer())


def test_the_most_fragile_image_flips_where_the_table_says(folder):
    result = quietly("no-augmentation", folder)
    worst = result.table("images").iloc[0]
    image = torch.tensor(np.asarray(Image.open(folder / worst["file"])))[None, None] / 255
    for angle, name in ((0, worst["predicted"]), (worst["first_flip"], worst["flips_to"])):
        said = load_builtin("no-augmentation")(iw.rotation().fn(image, angle)).argmax()
        assert CLASS_NAMES[said].replace("/", "-") == name
    assert worst["predicted"] != worst["flips_to"]


def test_names_stay_text_in_a_csv_file(fashion, tmp_path):
    names = ["=1+1", "+x", "-x", "@SUM(A1)", "\t=x", "007", 'a,"b"\nc', "日本", " =x", "plain"]
    result = quietly(coarse_pixels, (fashion[0], np.array(names)[fashion[1]]))
    assert set(result.table("classes")["class"]) == set(names)
    result.to_csv(tmp_path / "a.csv", "classes")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    guarded = {f"'{name}" for name in [*names[:5], " =x"]}
    assert {row[0] for row in rows} == guarded | {*names[5:8], "plain"}
    assert {row[1] for row in rows} == {-10, 0, 10}


def test_a_group_is_the_same_however_it_is_written(table):
    table.write_text("path,label,group\na.jpg,x,7\nb.jpg,y,7.0\nc.jpg,x,8\nd.jpg,y,8\n")
    assert load_images(table).groups == ["7", "7", "8", "8"]
