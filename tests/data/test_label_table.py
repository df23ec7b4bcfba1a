"""Label tables as spreadsheets save them."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

from invwidgets.data.loading import load_images
from tests.data.helpers import analyzed
from tests.helpers import assert_same, coarse_pixels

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
    assert_same(analyzed(coarse_pixels, tmp_path / "a.csv"), analyzed(coarse_pixels, folder))

    groups = np.arange(len(rows)) // 3
    rows.assign(group=groups).to_csv(tmp_path / "a.csv", index=False)
    result = analyzed(coarse_pixels, tmp_path / "a.csv")
    taken = groups[result.indices]
    assert not set(taken[result.held_out]) & set(taken[~result.held_out])

    paths[0].unlink()
    with pytest.raises(ValueError, match=rf"{names[0]} \(No such file"):
        analyzed(coarse_pixels, tmp_path / "a.csv")


def test_a_group_is_the_same_however_it_is_written(table):
    table.write_text("path,label,group\na.jpg,x,7\nb.jpg,y,7.0\nc.jpg,x,8\nd.jpg,y,8\n")
    assert load_images(table).groups == ["7", "7", "8", "8"]


def test_the_folder_is_walked_only_if_a_path_is_not_as_written(table, monkeypatch):
    walks, walk = [], os.walk
    monkeypatch.setattr(
        os, "walk", lambda *args, **kwargs: walks.append(1) or walk(*args, **kwargs)
    )
    table.write_text(CLEAN, "utf-8")
    names = load_images(table).names
    assert not walks
    table.write_text(SAME["path case"], "utf-8")
    assert load_images(table).names == names
    assert len(walks) == 1
