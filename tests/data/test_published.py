"""Data sets in the layouts in which they are published are read, or the message has the line."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from invwidgets.data.loading import load_data

LABELS = np.arange(30) % 3
PIXELS = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), np.uint8)


def saved(folder, pattern):
    folder.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(folder / pattern.format(index), "PNG")
    return [pattern.format(index) for index in range(len(PIXELS))]


def labels_of(data, **options):
    labels = load_data(data, **options).labels
    return [labels.names[code] for code in labels.codes]


def test_a_roboflow_export(tmp_path):
    rows = [
        f"{name}, " + ", ".join(map(str, np.eye(3, dtype=int)[k]))
        for name, k in zip(saved(tmp_path, "{:02}.jpg"), LABELS, strict=True)
    ]
    (tmp_path / "_classes.csv").write_text("\n".join(["filename, a, b, c", *rows]))
    assert labels_of(tmp_path) == ["abc"[k] for k in LABELS]
    rows[4] = "04.jpg, 0, #DIV/0!, 1"
    (tmp_path / "_classes.csv").write_text("\n".join(["filename, a, b, c", *rows]))
    with pytest.raises(ValueError, match=r"Line 6 .* '#DIV/0!' under 'b'"):
        load_data(tmp_path)


def test_tiny_imagenet_and_any_other_table_without_a_header(tmp_path):
    names = saved(tmp_path / "images", "val_{:02}.JPEG")
    rows = [
        f"{name}\tn0000000{k}\t{at % 5}\t{at % 7}\t60\t62"
        for at, (name, k) in enumerate(zip(names, LABELS, strict=True))
    ]
    (tmp_path / "val_annotations.txt").write_text("\n".join(rows))
    assert labels_of(tmp_path) == [f"n0000000{k}" for k in LABELS]
    table = (tmp_path / "val_annotations.txt").rename(tmp_path / "list.txt")
    with pytest.raises(ValueError, match="label_column="):
        load_data(table)
    assert labels_of(table, label_column=1) == [f"n0000000{k}" for k in LABELS]


def test_label_column_overrides_the_usual_name(tmp_path):
    frame = pd.DataFrame({"file": saved(tmp_path, "{:02}.png"), "label": 0, "Fine Label": LABELS})
    frame.to_csv(tmp_path / "labels.csv")
    pictures = frame.assign(file=list(map(Image.fromarray, PIXELS)))
    for data in (tmp_path, pictures):
        assert labels_of(data, label_column="Fine Label") == list(map(str, LABELS))
        with pytest.raises(ValueError, match=r"label_column= names 'coarse'.*'Fine Label'"):
            load_data(data, label_column="coarse")


@pytest.mark.backbones
def test_a_parquet_file_of_the_hub(tmp_path):
    pytest.importorskip("pyarrow")

    def cell(pixels):
        Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
        return {"bytes": content.getvalue(), "path": None}

    pd.DataFrame({"image": map(cell, PIXELS), "label": LABELS}).to_parquet(
        tmp_path / "test.parquet"
    )
    assert labels_of(tmp_path / "test.parquet") == list(map(str, LABELS))
    with pytest.raises(ValueError, match=r"Pass one, such as .*test\.parquet"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    ("name", "cure"),
    [("instances.json", "not a COCO file"), ("data.yaml", "YOLO"), ("blood.npz", "test_images")],
)
def test_other_files_are_named_as_what_they_are(name, cure, tmp_path):
    saved(tmp_path / "images", "{}.png")
    (tmp_path / name).write_text(json.dumps({"annotations": []}))
    for data in (tmp_path / name, (tmp_path / "images", tmp_path / name)):
        with pytest.raises(ValueError, match=cure):
            load_data(data)


def test_classes_that_are_tuples_of_synonyms_go_by_their_ids_or_first_names():
    class Photos(list):
        classes = (("tench", "Tinca tinca"), ("crane",), ("crane",))

    photos = Photos(zip(map(Image.fromarray, PIXELS), LABELS.tolist(), strict=True))
    assert load_data(photos).labels.names == ("tench", "crane", "crane")
    photos.wnids = ["n01440764", "n02012849", "n03126707"]
    assert list(load_data(photos).labels.names) == photos.wnids
