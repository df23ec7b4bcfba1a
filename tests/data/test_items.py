"""Datasets whose items are dicts, with Hugging Face's own among them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from invwidgets.data.loading import load_data
from tests.data.helpers import analyzed
from tests.helpers import assert_same, coarse_pixels

IMAGES = np.random.default_rng(0).integers(0, 256, (24, 12, 12, 3), np.uint8)
LABELS, NAMES = np.arange(24) % 3, ["zebra", "ant", "moth"]


def rows(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    ("image", "label"), [("image", "label"), ("img", "labels"), ("scan", "category"), ("x", "y")]
)
def test_usual_keys_are_found_and_the_rest_is_named(image, label):
    images = load_data(rows(**{image: IMAGES, label: LABELS, "source": range(24)}))
    assert images.labels.codes.tolist() == LABELS.tolist()
    assert images.notes == (f"The labels are the data's {label!r}. Ignored: 'source'.",)


def test_an_unknown_label_key_is_named():
    images = load_data(rows(image=IMAGES, diagnosis=LABELS))
    assert images.labels is None
    assert "'diagnosis' is ignored" in images.notes[0]


def test_one_hot_labels_are_classes():
    one_hot = np.eye(3, dtype="f4")[LABELS]
    for data in ((IMAGES, one_hot), list(zip(IMAGES, one_hot, strict=True))):
        assert load_data(data).labels.codes.tolist() == LABELS.tolist()
    one_hot[4] = 1
    with pytest.raises(ValueError, match="give image 4 3 classes"):
        load_data((IMAGES, one_hot))


@pytest.mark.parametrize("missing", ["NA", "#DIV/0!", "", None])
def test_a_missing_label_in_a_list_is_no_class(missing):
    with pytest.raises(ValueError, match="index 23"):
        load_data((IMAGES, ["a", "b"] * 11 + ["a", missing]))


@pytest.mark.backbones
class TestHuggingFace:
    @pytest.fixture
    def datasets(self):
        return pytest.importorskip("datasets")

    def build(self, datasets, images=IMAGES, **labels):
        features = {"img": datasets.Image()} | dict.fromkeys(
            labels, datasets.ClassLabel(names=NAMES)
        )
        columns = {"img": list(map(Image.fromarray, images))} | labels
        return datasets.Dataset.from_dict(columns, datasets.Features(features))

    def test_every_form_gives_the_result_of_arrays_with_class_names(self, datasets):
        import torch

        expected, dataset = (
            analyzed(coarse_pixels, (IMAGES, LABELS)),
            self.build(datasets, kind=LABELS),
        )
        for data in (
            dataset,
            dataset.with_format("torch"),
            dataset.with_format("numpy"),
            dataset.to_iterable_dataset(),
            dataset.cast_column("img", datasets.Image(decode=False)),
            dataset.shuffle(seed=0).select(np.argsort(np.random.default_rng(0).permutation(24))),
            torch.utils.data.DataLoader(dataset.with_format("torch"), batch_size=5),
        ):
            result = analyzed(coarse_pixels, data)
            assert result.classes == tuple(NAMES)
            assert_same(result, expected)

    def test_columns_work_as_lists(self, datasets):
        dataset = self.build(datasets, kind=LABELS)
        assert_same(
            analyzed(coarse_pixels, (dataset["img"], dataset["kind"])),
            analyzed(coarse_pixels, dataset),
        )

    def test_sixteen_bits_are_kept(self, datasets):
        deep = IMAGES[..., 0].astype(np.uint16) * 256 + IMAGES[..., 1]
        images = load_data(self.build(datasets, deep, label=LABELS))
        read = images.read(np.arange(24), images.natural_frame(None, None))
        np.testing.assert_allclose(read[:, 0], deep / 65535, atol=1e-7)

    def test_what_is_ambiguous_is_refused(self, datasets):
        dataset = self.build(datasets, label=LABELS)
        with pytest.raises(TypeError, match=r"splits, pass one of them, such as data\['test'\]"):
            load_data(datasets.DatasetDict(train=dataset, test=dataset))
        with pytest.raises(ValueError, match="could be 'fine' or 'coarse'"):
            load_data(self.build(datasets, fine=LABELS, coarse=LABELS))

    def test_the_minus_one_of_a_hidden_test_set_is_no_class(self, datasets):
        assert load_data(self.build(datasets, label=[-1] * 24)).labels is None
        with pytest.raises(ValueError, match="index 23 is −1"):
            load_data(self.build(datasets, label=[*LABELS[1:], -1]))

    def test_files_keep_all_their_bands(self, datasets, tmp_path):
        deep = np.random.default_rng(0).integers(0, 65536, (4, 13, 20, 20), np.uint16)
        paths = [str(tmp_path / f"{at}.tif") for at in range(4)]
        for path, image in zip(paths, deep, strict=True):
            tifffile.imwrite(path, image)
        dataset = datasets.Dataset.from_dict({"image": paths, "label": [0, 1, 0, 1]})
        dataset = dataset.cast_column("image", datasets.Image())
        for data in (dataset, dataset.remove_columns("label"), dataset.to_pandas()):
            images = load_data(data)
            read = images.read(np.arange(4), images.natural_frame(None, None))
            np.testing.assert_allclose(read, deep / 65535, atol=1e-7)
        assert dataset.features["image"].decode


@pytest.mark.backbones
def test_an_image_folder_of_deep_files_is_read_in_full_or_gets_a_note(tmp_path):
    from torchvision import datasets, transforms

    deep = IMAGES[..., 0].astype(np.uint16) * 200
    for at, image in enumerate(deep):
        (tmp_path / str(at // 12)).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / str(at // 12) / f"{at:02}.png")
    images = load_data(datasets.ImageFolder(tmp_path))
    read = images.read(np.arange(24), images.natural_frame(None, None))
    np.testing.assert_allclose(read[:, 0], deep / 65535, atol=1e-7)
    assert (
        "has clipped them"
        in load_data(datasets.ImageFolder(tmp_path, transforms.ToTensor())).notes[0]
    )
