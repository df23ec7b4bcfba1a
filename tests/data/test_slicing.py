"""`by=` in every form gives the same slices."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from invwidgets.data.loading import load_data
from invwidgets.data.slicing import slicing_of

COUNT = 12
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, 8, 8, 3), np.uint8)
LABELS, CAMERAS = np.arange(COUNT) % 2, ["left", "right", "rear"] * 4


def slices(data, by, **options):
    found = load_data(data, by=by, **options)
    assert found.labels.codes.tolist() == LABELS.tolist()
    return {each.by: [each.names[code] for code in each.codes] for each in found.slicings}


def named(values):
    found = slicing_of("x", values, len(values))
    return list(found.names), np.bincount(found.codes).tolist()


@pytest.fixture
def frame(tmp_path):
    paths = [str(tmp_path / f"{camera}_{at:02}.png") for at, camera in enumerate(CAMERAS)]
    for path, pixels in zip(paths, PIXELS, strict=True):
        Image.fromarray(pixels).save(path)
    return pd.DataFrame({"path": paths, "animal": LABELS, "camera": CAMERAS})


def test_a_column_of_a_frame_a_dataset_or_a_loader(frame):
    rows = [
        {"image": torch.tensor(pixels).permute(2, 0, 1), "label": int(label), "camera": camera}
        for pixels, label, camera in zip(PIXELS, LABELS, CAMERAS, strict=True)
    ]
    pictures = pd.DataFrame(rows).assign(image=list(map(Image.fromarray, PIXELS)))
    for data in (frame, rows, DataLoader(rows, batch_size=5), pictures):
        assert slices(data, "camera") == {"camera": CAMERAS}
    texts = pd.DataFrame({"text": frame.path, "label": LABELS, "camera": CAMERAS})
    for data in (texts, texts.to_dict("records")):
        assert slices(data, "camera", layout="raw") == {"camera": CAMERAS}


def test_a_tables_column_follows_its_files_and_an_array_that_might_not_is_refused(frame, tmp_path):
    frame.assign(path=[path.rpartition("/")[2] for path in frame.path]).to_csv(
        table := tmp_path / "table.csv", sep=";", encoding="utf-8-sig"
    )
    for by in ("Camera", lambda path: path.name.partition("_")[0]):
        found = load_data(table, by={"camera": by, "same": "camera"})
        cameras = [found.slicings[0].names[code] for code in found.slicings[0].codes]
        assert cameras == [name.partition("_")[0] for name in found.names]
    with pytest.raises(ValueError, match="unclear which value of by= is whose"):
        load_data(table, by={"a": "camera", "b": CAMERAS})


def test_arrays_lists_and_dicts_of_them():
    data, series, odd = (PIXELS, LABELS), pd.Series(CAMERAS, name="camera"), torch.tensor(LABELS)
    assert slices(data, CAMERAS) == slices(data, np.array(CAMERAS)) == {"slice": CAMERAS}
    assert slices(data, series) == slices(data, series.to_frame()) == {"camera": CAMERAS}
    assert slices(data, [series, odd]) == {"camera": CAMERAS, "by[1]": list(map(str, LABELS))}


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("camera", "no such column. Pass a value for each image"),
        (CAMERAS[:5], "12 images but 5 values"),
        (np.zeros((COUNT, 2)), "one value for each image"),
        (lambda path: 0, "these images are no files"),
        (True, "one value for each image"),
    ],
)
def test_bad_slices_name_their_cure(by, message):
    with pytest.raises((ValueError, TypeError), match=message):
        load_data((PIXELS, LABELS), by=by)


@pytest.mark.parametrize(
    ("values", "names", "sizes"),
    [
        (np.arange(100), ["0 to 24", "25 to 49", "50 to 74", "75 to 99"], [25] * 4),
        ([10, 2, 2.0, "10", 3], ["2", "3", "10"], [2, 1, 2]),
        (
            np.arange(8) / 3 - 1,
            ["−1 to −0.667", "−0.333 to 0", "0.333 to 0.667", "1 to 1.33"],
            [2] * 4,
        ),
        (["1.10", "1.1", "1.9", "1.1"], ["1.10", "1.1", "1.9"], [1, 2, 1]),
        (
            [*(f"{at},5" for at in range(24)), "-"],
            ["0.5 to 5.5", "6.5 to 11.5", "12.5 to 17.5", "18.5 to 23.5", "-"],
            [6, 6, 6, 6, 1],
        ),
        (
            pd.Series(pd.to_timedelta(range(24), "min")),
            ["0 to 300", "360 to 660", "720 to 1020", "1080 to 1380"],
            [6] * 4,
        ),
        (["Day", " day", "day", "night"], ["day", "night"], [3, 1]),
        (["a", None, np.nan, "", "NA", pd.NA], ["a", "(missing)"], [1, 5]),
        (["007", "7"], ["007", "7"], [1, 1]),
        (
            [f"{hour}:30" for hour in range(24)],
            ["0:30 to 5:30", "6:30 to 11:30", "12:30 to 17:30", "18:30 to 23:30"],
            [6] * 4,
        ),
    ],
)
def test_values_as_people_write_them(values, names, sizes):
    assert named(values) == (names, sizes)


def test_dates_give_ranges_and_categories_do_not():
    dates = pd.Series(pd.date_range("2024-01-01", periods=40))
    for values in (dates, dates.to_numpy(), dates.dt.date, dates.astype(str)):
        assert named(values) == (
            [
                f"2024-{ends}"
                for ends in (
                    "01-01 to 2024-01-10",
                    "01-11 to 2024-01-20",
                    "01-21 to 2024-01-30",
                    "01-31 to 2024-02-09",
                )
            ],
            [10] * 4,
        )
    assert len(named(pd.Series(list(range(40)) * 5, dtype="category"))[0]) == 40
    with pytest.raises(ValueError, match="40 slices of x, such as '01/01/2024'"):
        named(dates.dt.strftime("%m/%d/%Y"))
