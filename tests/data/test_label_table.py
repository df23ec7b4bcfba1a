"""Label tables as spreadsheets save them."""

import json
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from invwidgets.data.loading import load_data
from tests.data.helpers import analyzed, write_files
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
    "ids": CLEAN.replace("img/", "").replace(".jpg", "").replace("path", "id"),
    "paths without endings": CLEAN.replace(".jpg", ""),
    "lines with spaces": CLEAN.partition("\n")[2].replace(",", " "),
    "lines of ids": CLEAN.partition("\n")[2].replace(".jpg,", "   "),
    "index column": ",path,kind\n0,a.jpg,café\n1,b.jpg,dog\n2,c.jpg,dog\n3,d.jpg,café\n",
    "filtered index": ",path,kind\n7,a.jpg,café\n3,b.jpg,dog\n12,c.jpg,dog\n5,d.jpg,café\n",
    "row names of R": '"path","y"\n"1",a.jpg,café\n"2",b.jpg,dog\n"3",c.jpg,dog\n"4",d.jpg,café',
    "one-hot": "image,dog,café\na.jpg,0,1\nb.jpg,1,0\nc.jpg,1.0,0.0\nd.jpg,0,1\n",
    "one-hot with commas": "image;dog;café\na;0,0;1,0\nb;1,0;0,0\nc;1,0;0,0\nd;0,0;1,0\n",
    "crosses": "image,dog,café\na.jpg,,x\nb.jpg,x\nc.jpg,X,\nd.jpg,,x\n",
    "split column": "image,split,kind\na,train,café\nb,test,dog\nc,train,dog\nd,val,café\n",
    "column of masks": "image,mask,label\n" + CLEAN[11:].replace(".jpg,", ".jpg,m.png,"),
    "repeated header": CLEAN.replace("img/c", "path,label\nimg/c"),
    "no-break spaces": CLEAN.replace(",dog", ",dog\xa0"),
    "decomposed accents": CLEAN.replace("a.jpg,café", "a.jpg,cafe\u0301"),
    "other columns": "id,label,path\n4,café,img/d.jpg\n1,café,a.jpg\n2,dog,b.jpg\n3,dog,c.jpg\n",
}

REFUSED = {
    "Line 3 of .* has no label": CLEAN.replace("b.jpg,dog", "b.jpg,").encode(),
    "Line 6 of .* names no image": (CLEAN + "Total,4\n").encode(),
    "labels img/a.jpg as 'café' and as 'dog'": (CLEAN + "img/a.jpg,dog\n").encode(),
    "which column": b"path,one,two\na.jpg,x,y\nb.jpg,y,x\n",
    "Save it as CSV UTF-8": CLEAN.encode("cp1252"),
    "No row": b"",
    "Line 3 .* several labels, 'dog;café'": CLEAN.replace("b.jpg,dog", "b.jpg,dog;café").encode(),
    "Line 3 .* several labels, 'dog café'": CLEAN.replace("b.jpg,dog", "b.jpg,dog café").encode(),
    "Line 3 .* several labels, 'dog, c": CLEAN.replace("b.jpg,dog", 'b.jpg,"dog, café"').encode(),
    "Line 2 .* several labels, '0 1'": b"id,label\na,0 1\nb,1\nc,0\nd,1\n",
    "Line 3 .* more cells than": CLEAN.replace("b.jpg,dog", "b.jpg,dog,café").encode(),
    "Line 3 .* marks 2 of the one-hot": b"image,x,y\na,0,1\nb,1,1\nc,1,0\n",
    "Line 4 .* marks 0 of the one-hot": b"image,x,y\na,0,1\nb,1,0\nc,0,0\n",
    "Line 4 .* has 'check' for a label": b"id,label\na,0\nb,1\nc,check\nd,1\n",
    "Line 4 .* names no image file": b"id,label\na,0\nb,1\ngone,0\nd,1\n",
    "Line 3 .* no group, but 'NA'": b"id,label,group\na,0,1\nb,1,NA\n",
    "is not UTF-8": CLEAN.encode("utf-16"),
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
    images = load_data(table)
    assert images.names == [f"img/{name}.jpg" for name in "abcd"]
    assert images.labels.names == ("café", "dog")
    assert images.labels.codes.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("message", REFUSED)
def test_other_tables_name_the_cause(table, message):
    table.write_bytes(REFUSED[message])
    with pytest.raises(ValueError, match=message):
        load_data(table)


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
    assert load_data(table).groups == ["7", "7", "8", "8"]


def test_the_folder_is_walked_only_if_a_path_is_not_as_written(table, monkeypatch):
    walks, walk = [], os.walk
    monkeypatch.setattr(
        os, "walk", lambda *args, **kwargs: walks.append(1) or walk(*args, **kwargs)
    )
    table.write_text(CLEAN, "utf-8")
    names = load_data(table).names
    assert not walks
    table.write_text(SAME["path case"], "utf-8")
    assert load_data(table).names == names
    assert len(walks) == 1


@pytest.mark.parametrize("others", [("0", "1"), ("cat", "dog")])
@pytest.mark.parametrize(
    "cell",
    ["NA", "N/A", "NaN", "null", "#N/A", "#DIV/0!", "#NAME?", "#WERT!", "Err:502", "?", "#####"],
)
def test_a_missing_value_is_refused_by_line(table, cell, others):
    table.write_text(
        "path,label\na.jpg,{0}\nb.jpg,{1}\nc.jpg,{2}\nd.jpg,{0}\n".format(*others, cell)
    )
    with pytest.raises(ValueError, match=rf"Line 4 of .* {re.escape(repr(cell))}"):
        load_data(table)


@pytest.mark.parametrize(
    "names",
    [
        ("hot dog", "dog"),
        ("tench, Tinca tinca", "shark"),
        ("None", "Mild"),
        ("+", "-"),
        ("car", "train"),
        ("T-shirt/top", "Bag"),
    ],
)
def test_odd_class_names_stay_classes(table, names):
    table.write_text(
        'path,kind\na.jpg,"{0}"\nb.jpg,"{1}"\nc.jpg,"{0}"\nd.jpg,"{1}"\n'.format(*names)
    )
    assert load_data(table).labels.names == tuple(sorted(names))


@pytest.mark.parametrize("header", ["image,split", "image,Subset", "image,part"])
def test_splits_are_no_labels(table, header):
    table.write_text(f"{header}\na.jpg,train\nb.jpg,val\nc.jpg,test\nd.jpg,train\n")
    images = load_data(table)
    assert images.labels is None
    assert "splits, test, train, val, are no classes" in images.notes[0]


def test_numbered_files_are_told_from_numbered_rows_and_labels(tmp_path):
    write_files(tmp_path, [f"train/{number:03}.png" for number in range(6)])
    # A spreadsheet has dropped the leading zeros.
    for text in (
        "id,label\n4,0\n2,1\n5,1\n",
        "label,id\n0,4\n1,2\n1,5\n",
        ",id,y\n0,4,0\n1,2,1\n2,5,1",
    ):
        (tmp_path / "train.csv").write_text(text)
        images = load_data(tmp_path / "train.csv")
        assert images.names == ["train/002.png", "train/004.png", "train/005.png"]
        assert images.labels.codes.tolist() == [1, 0, 1]


def test_an_id_of_two_files_is_refused(table):
    (table.parent / "img" / "b.png").touch()
    table.write_text(SAME["ids"], "utf-8")
    with pytest.raises(ValueError, match=r"b could be img/b\.jpg or img/b\.png"):
        load_data(table)


def test_metadata_jsonl_labels_its_folder_and_names_what_is_ignored(table):
    rows = [
        {"file_name": f"img/{name}.jpg", "label": label, "text": "a, b"}
        for name, label in zip("dcb", (3, 5, 3), strict=True)
    ]
    file = table.with_name("metadata.jsonl")
    file.write_text("\r\n".join(map(json.dumps, rows)), "utf-8-sig")
    images = load_data(table.parent)
    assert images.labels.classes[images.labels.codes].tolist() == [3, 5, 3]
    assert images.notes == (
        "The labels come from metadata.jsonl. It leaves out 1 images.",
        "Columns that are ignored: 'text'. To judge the slices of one, name it in by=.",
    )
    file.write_text(json.dumps(rows[0] | {"label": [3, 5]}))
    with pytest.raises(ValueError, match=r"Line 1 .* several labels"):
        load_data(table.parent)


def test_a_data_frame_and_its_columns_give_the_result_of_lists(folder):
    paths = sorted(folder.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    expected = analyzed(coarse_pixels, (paths, labels))
    # As after a filter, the index is not the position.
    frame = pd.DataFrame({"path": map(str, paths), "label": labels}, index=range(500, 380, -1))
    for data in (
        frame,
        (frame.path, frame.label.astype("category")),
        (frame.path.to_numpy(), frame[["label"]]),
        (frame.path, pd.get_dummies(frame.label)),
        frame.assign(path=[Image.open(path) for path in paths]),
    ):
        result = analyzed(coarse_pixels, data)
        assert result.classes == expected.classes
        assert_same(result, expected)
    frame.loc[497, "label"] = None
    for data in (frame, (frame.path, frame.label)):
        with pytest.raises(ValueError, match=r"Row 3 .* no label|missing value .* at index 3"):
            load_data(data)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.jpg,5E+00\nb.jpg,1.0E+01\n",
        "a.jpg 5.000000000000000000e+00\nb.jpg 10.000000\n",
        "Width,Roi.X1,ClassId,Path\n31,7,5,img/a.jpg\n40,6,10,img/b.jpg\n",
        "5 img/a.jpg\n10 img/b.jpg\n",
        "0,1\na,5\nb,10\n",
    ],
)
def test_numbers_are_labels_however_they_are_written(table, text):
    table.write_text(text)
    images = load_data(table)
    assert (images.names, images.labels.classes.tolist()) == (["img/a.jpg", "img/b.jpg"], [5, 10])


def test_a_first_row_whose_file_is_missing_is_no_header(table):
    table.write_text("gone,0\na,0\nb,1\n")
    with pytest.raises(ValueError, match=r"Line 1 of .* names no image file"):
        load_data(table)
