"""Which folders are classes, and which files are photos."""

import shutil

import pytest

from invwidgets.data.loading import load_data
from tests.data.helpers import write_files


def tree(root, *folders, names=("1.png", "2.png")):
    return write_files(root, [f"{folder}/{name}" for folder in folders for name in names])


@pytest.mark.parametrize(
    ("splits", "advice"),
    [
        (("train", "val"), "val"),
        (("seg_train", "seg_test"), "seg_test"),
        (("Training", "Testing"), "Testing"),
        (("trainSet", "validationSet"), "validationSet"),
        (("fold1", "fold2", "fold3"), "fold1"),
        (("apprentissage", "essai"), "apprentissage"),
    ],
)
def test_splits_are_refused_with_the_folder_to_pass(tmp_path, splits, advice):
    root = tree(tmp_path / "data", *(f"{split}/{name}" for split in splits for name in "ab"))
    for data in (root, shutil.make_archive(tmp_path / "a", "zip", root)):
        with pytest.raises(ValueError, match=rf"look like splits.* such as {data}/{advice}\."):
            load_data(data)


@pytest.mark.parametrize("folders", [("train", "test"), ("train/a", "train/b", "test")])
def test_splits_without_class_folders_are_refused(tmp_path, folders):
    with pytest.raises(ValueError, match="look like splits"):
        load_data(tree(tmp_path, *folders))


@pytest.mark.parametrize(
    "classes",
    [
        ("bus", "train"),
        ("freight_train", "train"),
        ("beer", "test_tube", "train", "valley", "yak"),
        ("mask", "no_mask"),
        ("with_mask", "without_mask"),
    ],
)
def test_classes_that_sound_like_splits_or_masks_are_classes(tmp_path, classes):
    write_files(
        tmp_path, [f"{name}/{at}{number}.png" for at, name in enumerate(classes) for number in "12"]
    )
    images = load_data(tmp_path)
    assert (images.labels.names, len(images), images.notes) == (classes, 2 * len(classes), ())


@pytest.mark.parametrize(
    "pair", [("images", "masks"), ("JPEGImages", "SegmentationClass"), ("scans", "ground_truth")]
)
def test_a_folder_of_masks_is_no_class(tmp_path, pair):
    with pytest.raises(ValueError, match=rf"{pair[1]} in .* holds masks.* Give .*/{pair[0]} for"):
        load_data(tree(tmp_path, *pair))


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}.png", "{}_mask.png"),
        ("{}.jpg", "{}-seg.png"),
        ("{}.png", "mask_{}.png"),
        ("{}.png", "{}_mask_1.png"),
        ("images/{}.png", "masks/{}.png"),
    ],
)
def test_masks_beside_images_are_left_out_with_a_note(tmp_path, photo, mask):
    photos = [photo.format(number) for number in "12"]
    images = load_data(tree(tmp_path, "a", "b", names=[*photos, *map(mask.format, "12")]))
    assert images.names == [f"{folder}/{name}" for folder in "ab" for name in photos]
    assert images.notes[0].startswith("4 files are masks")


def test_files_in_pairs_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"pairs, such as a/1\.jpg and a/1\.png"):
        load_data(tree(tmp_path, "a", "b", names=("1.jpg", "1.png", "2.jpg", "2.png")))


def test_an_unread_table_is_named(tmp_path):
    (tree(tmp_path, "images") / "train.csv").write_text("id,label\n1,a\n2,b\n")
    images = load_data(tmp_path)
    assert images.labels is None
    assert images.notes[0].startswith("Not read: train.csv.")


def test_a_function_of_the_path_gives_labels(tmp_path):
    root = tree(tmp_path, "train", "test", names=("cat.1.png", "dog.1.png"))
    for given in (root, str(root), sorted(root.glob("*/*"))):
        labels = load_data((given, lambda path: path.name.split(".")[0] * path.is_file())).labels
        assert (labels.names, labels.codes.tolist()) == (("cat", "dog"), [0, 1, 0, 1])
    with pytest.raises(ValueError, match=r"fails on test/cat\.1\.png: KeyError"):
        load_data((root, lambda path: {}[path.name]))
    with pytest.raises(ValueError, match=r"no label for test/dog\.1\.png"):
        load_data((root, lambda path: {"cat.1.png": 0}.get(path.name)))
