import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import invwidgets as iw
from invwidgets.data.loading import load_data
from tests.detection.scenes import NAMES, as_coco, as_voc, as_yolo, changed, detector, scenes
from tests.detection.test_scores import DIM, careless, full, in_order

SWEEP = iw.rotation(values=[0, 10])


@pytest.fixture(scope="module")
def data():
    return scenes(40)


@pytest.fixture(scope="module")
def expected(data):
    return in_order(full(changed(careless), data, SWEEP))


def zipped(folder):
    return shutil.make_archive(folder.parent / "set", "zip", folder.parent, folder.name)


def roboflow(data, root):
    folder, file = as_coco(*data, root)
    file.rename(folder / "_annotations.coco.json")
    return folder


FORMS = {
    "coco": lambda data, root: as_coco(*data, root),
    "coco's file alone": lambda data, root: as_coco(*data, root)[1],
    "roboflow": roboflow,
    "yolo": lambda data, root: as_yolo(*data, root),
    "yolo's folder": lambda data, root: as_yolo(*data, root).parent,
    "one split of yolo": lambda data, root: (root / "images/val", as_yolo(*data, root)),
    "yolo as a zip": lambda data, root: zipped(as_yolo(*data, root).parent),
    "voc": lambda data, root: as_voc(*data, root),
    "voc's folders": lambda data, root: (as_voc(*data, root) / "JPEGImages", root / "Annotations"),
    "voc as a zip": lambda data, root: zipped(as_voc(*data, root)),
    "dataset": lambda data, _: list(zip(*data, strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_all_formats_give_the_same_scores(data, expected, form, tmp_path):
    given = FORMS[form](data, tmp_path / "set")
    check = full(changed(careless), given, SWEEP, head_classes=NAMES)
    np.testing.assert_allclose(in_order(check), expected)


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


@pytest.mark.parametrize(
    "start",
    [
        "path: /on/another/machine\nval: images/val",
        "path: ../datasets/set\nval: images\\val",
        "val: ../images/val",
        "val: [images/val]",
        "val: list.txt",
        "test: images/val",
    ],
)
def test_a_yolo_file_that_has_travelled_finds_its_images(data, tmp_path, start):
    file = as_yolo(*data, tmp_path / "set")
    (file.parent / "list.txt").write_text(
        "".join(f"./images/val/{at:03}.png\r\n" for at in range(40))
    )
    file.write_text(f"\ufeff{start}\nnames: [no, '007', on]\n")
    found = load_data(file)
    assert [len(each.boxes) for each in found.targets] == [at % 5 for at in range(40)]
    assert found.targets[0].categories.names == ("no", "007", "on")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 10 20 30 40", "share from 0 to 1"),
        ("0 0.5 0.5 0.1 0.1 0.93", "6 numbers"),
        ("7 0.5 0.5 0.1 0.1", "class 7"),
        ("cat 0.5 0.5 0.1 0.1", "cat"),
    ],
)
def test_a_bad_yolo_label_is_named(data, tmp_path, line, message):
    file = as_yolo(*data, tmp_path)
    (tmp_path / "labels/val/003.txt").write_text(line)
    with pytest.raises(ValueError, match=f"003.txt.*{message}"):
        load_data(file)


def test_yolo_without_any_labels_is_refused(data, tmp_path):
    file = as_yolo(*data, tmp_path)
    shutil.rmtree(tmp_path / "labels")
    with pytest.raises(ValueError, match="has labels"):
        load_data(file)


def test_voc_takes_its_list_and_asks_about_missing_files(data, tmp_path):
    root = as_voc(*data, tmp_path)
    (root / "Annotations/002.xml").unlink()
    with pytest.raises(ValueError, match=r"002.png.*skip_broken=True"):
        load_data(root)
    assert len(load_data(root, skip_broken=True)) == 39
    (root / "ImageSets/Main").mkdir(parents=True)
    (root / "ImageSets/Main/val.txt").write_text("003\n004\n")
    edit(root / "Annotations/003.xml", "<difficult>0", "<difficult>1")
    found = load_data(root)
    assert [each.is_difficult.tolist() for each in found.targets] == [[True] * 3, [False] * 4]
    np.testing.assert_array_equal(found.targets[1].boxes, data[1][4]["boxes"])


def test_boxes_follow_photos_that_were_resized_after_annotating(data, tmp_path):
    folder, file = as_coco(*data, tmp_path)
    for at, picture in enumerate(data[0]):
        picture.resize((2 * picture.width, 2 * picture.height), 0).save(folder / f"{at:03}.png")
    assert full(detector, (folder, file), DIM).reference_score == 1
    data[0][1].rotate(90, expand=True).save(folder / "001.png")
    with pytest.raises(ValueError, match=r"001.png is 96 × 144 pixels when upright"):
        full(detector, (folder, file), DIM)


@pytest.mark.parametrize("size", [None, 80, (150, 70)])
def test_boxes_follow_every_size(data, size):
    shapes = set()
    model = changed(lambda found, image: shapes.add(tuple(image.shape[1:])) or found)
    check = full(model, data, iw.translation(values=[0, 20]), size=size)
    np.testing.assert_array_equal(check.scores, 1)
    own = {each.size[::-1] for each in data[0]}
    assert shapes == {None: own, 80: {(80, 80)}}.get(size, {size})


def test_large_photos_are_shrunk_with_their_boxes():
    shapes = set()
    model = changed(lambda found, image: shapes.add(tuple(image.shape[1:])) or found)
    pictures, targets = scenes(5, sizes=[(600, 2000)])
    check = full(model, (pictures[3:], targets[3:]), iw.flip())
    assert shapes == {(400, 1333)} and check.scores.min() == 1
    assert any("shrunk" in note for note in check.notes)


def test_a_format_is_never_guessed(data):
    def with_boxes(make):
        return data[0], [each | {"boxes": make(each["boxes"])} for each in data[1]]

    sized = with_boxes(lambda b: torch.cat([b[:, :2], b[:, 2:] - b[:, :2]], 1))
    for given in (sized, with_boxes(lambda b: b / 150)):
        with pytest.raises(ValueError, match="corners in pixels"):
            full(detector, given, DIM)
    bare = data[0], [each["boxes"].numpy() for each in data[1]]
    for task in ("detection", "auto"):
        with pytest.raises(ValueError, match="not declared"):
            full(detector, bare, DIM, task=task)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["annotations"][0].update(category_id=77), "category 77"),
        (lambda c: c["annotations"][0].pop("bbox"), "lacks 'bbox'"),
        (lambda c: c.pop("images"), "not a COCO file"),
        (lambda c: [each.update(id=-each["id"]) for each in c["images"]], "No annotation"),
        (
            lambda c: [each.update(file_name=f"x{each['id']}.png") for each in c["images"]],
            "None of",
        ),
    ],
)
def test_a_bad_coco_file_is_named(data, tmp_path, change, message):
    folder, file = as_coco(*data, tmp_path)
    change(content := json.loads(file.read_text()))
    file.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=message):
        load_data((folder, file))


def relabelled(labels):
    return changed(lambda found, _: found | {"labels": [labels[at] for at in found["labels"]]})


def test_classes_are_matched_by_name_or_by_a_numbering_that_holds(data, tmp_path):
    coco = as_coco(*data, tmp_path)
    shuffled = ["N/A", "Blue_Thing", "red thing", "cat", "green thing"]
    for labels, classes in (
        ((1, 5, 9), None),
        ((0, 1, 2), None),
        ((1, 2, 3), None),
        (NAMES, None),
        ((2, 4, 1), shuffled),
        ((2, 4, 1), {"red thing": 2, 5: 4, "blue thing": [1, 0]}),
    ):
        assert full(relabelled(labels), coco, DIM, head_classes=classes).reference_score == 1
    with pytest.raises(ValueError, match=r"numbers its classes otherwise.*head_classes="):
        full(relabelled((2, 4, 1)), coco, DIM)
    with pytest.raises(ValueError, match="no class called 'green thing'"):
        full(detector, coco, DIM, head_classes=["red thing", "grean thing", "blue thing"])


def test_classes_that_only_one_side_has_are_not_scored(data, tmp_path):
    coco = as_coco(*data, tmp_path)
    check = full(detector, coco, DIM, head_classes={"red thing": 0, "green thing": 1})
    assert check.reference_score == 1
    assert any("no class called 'blue thing'" in note for note in check.notes)


def test_another_task_takes_a_detectors_folder_as_plain_images(data, tmp_path):
    folder = roboflow(data, tmp_path)
    check = full(lambda x: x.mean(3).flatten(1), folder, DIM, task="embedding")
    assert check.task == "embedding" and "The boxes are unused: this is no detector." in check.notes
    with pytest.raises(ValueError, match="needs masks"):
        full(lambda x: x, folder, DIM, task="segmentation")


def test_real_conditions_bring_their_own_boxes(data):
    others = scenes(40, seed=1, sizes=[(120, 90)])
    np.testing.assert_array_equal(full(detector, data, iw.conditions({"night": others})).scores, 1)
    with pytest.raises(ValueError, match="both need boxes"):
        full(detector, data, iw.conditions({"night": others[0]}))


def rewritten(root, change):
    """A COCO set whose every `bbox` has been through `change`."""
    folder, file = as_coco(*scenes(40), root)
    content = json.loads(file.read_text())
    for each in content["annotations"]:
        each["bbox"] = change(*each["bbox"])
    file.write_text(json.dumps(content))
    return folder, file


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y, w, h: [x, y, x + w, y + h], "right and bottom edges"),
        (lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], "center where its top left"),
        (lambda x, y, w, h: [x - w / 2, y - h / 2, w, h], "corner where its center"),
        (lambda x, y, w, h: [y, x, h, w], "y before x"),
        (lambda *box: [each / 300 for each in box], "lie from 0 to 1"),
    ],
)
def test_boxes_in_another_convention_stop_the_check(tmp_path, change, cause):
    with pytest.raises(ValueError, match=cause):
        full(detector, rewritten(tmp_path, change), DIM)


def test_the_test_of_conventions_takes_no_passes_of_its_own():
    pictures, targets = scenes(40)
    annotated, bare = (full(detector, data, DIM).passes for data in [(pictures, targets), pictures])
    assert annotated == bare


@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_boxes_on_the_stored_pixels_of_some_turned_photos_stop_the_check(tmp_path, orientation):
    pictures, targets = scenes(40)
    as_yolo(pictures, targets, tmp_path)
    (tags := Image.Exif())[0x0112] = orientation
    for at in range(1, 40, 3):
        pictures[at].save(tmp_path / f"images/val/{at:03}.png", exif=tags)
    with pytest.raises(ValueError, match="Exif orientation"):
        full(detector, tmp_path, DIM)


def test_a_text_label_that_the_data_calls_otherwise_is_refused_until_it_is_mapped(tmp_path):
    coco, own = as_coco(*scenes(40), tmp_path), ["red thing", "green thing", "navy"]
    model = changed(lambda found, _: found | {"labels": [own[at] for at in found["labels"]]})
    with pytest.raises(ValueError, match="class 'blue thing' under a name that the data lacks"):
        full(model, coco, DIM)
    mapped = full(model, coco, DIM, head_classes=dict(zip(NAMES, own, strict=True)))
    np.testing.assert_array_equal(mapped.scores, full(detector, coco, DIM).scores)
    partly = full(model, coco, DIM, head_classes={"blue thing": "navy"})
    assert partly.reference_score == 1
    assert any("are no false alarms" in note for note in partly.notes)
