from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import invwidgets as iw
from invwidgets.data.frame import Frame
from invwidgets.data.loading import load_data
from invwidgets.runtime import limits
from tests.data.helpers import analyzed
from tests.helpers import assert_same, coarse_pixels


class Pictures(Dataset):
    classes = tuple("abcdefghij")

    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return Image.fromarray(self.images[index]), int(self.labels[index])


def tensors(images, labels):
    return TensorDataset(torch.tensor(images)[:, None] / 255, torch.tensor(labels))


FORMS = {
    "NCHW": lambda x, y: (x[:, None], y),
    "NHWC": lambda x, y: (x[..., None], y),
    "uint16": lambda x, y: (x.astype(np.uint16) * 257, y),
    "int64": lambda x, y: (x.astype(np.int64), y.astype(float)),
    "float64": lambda x, y: (x / 255, y.tolist()),
    "tensors": lambda x, y: tensors(x, y).tensors,
    "lists": lambda x, y: [list(x), [f"class {label}" for label in y]],
    "gaps": lambda x, y: (x, 10 * y - 30),
    "pairs": lambda x, y: list(zip(x, y, strict=True)),
    "dataset": tensors,
    "pictures": Pictures,
    "loader": lambda x, y: DataLoader(tensors(x, y), batch_size=64),
}


@pytest.fixture(scope="module")
def few(fashion):
    return fashion[0][:100], fashion[1][:100]


@pytest.fixture(scope="module")
def expected(few):
    return analyzed(coarse_pixels, few)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(few, expected, form):
    assert_same(analyzed(coarse_pixels, FORMS[form](*few)), expected, 1e-5)


def test_color_channels_may_come_last():
    images = np.random.default_rng(0).random((12, 9, 7, 3))
    loaded = load_data((images, np.arange(12) % 2)).items
    np.testing.assert_array_equal(loaded, images.transpose(0, 3, 1, 2))


def test_a_dataset_names_its_classes(few):
    assert analyzed(coarse_pixels, Pictures(*few)).classes == Pictures.classes


def test_a_shuffling_loader_is_read_once_and_leaves_the_generator_alone(few, expected):
    state = torch.get_rng_state()
    result = analyzed(coarse_pixels, DataLoader(tensors(*few), 32, shuffle=True))
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_allclose(result.cka(), expected.cka(), atol=1e-6)


@pytest.mark.parametrize("lazy", [False, True])
def test_reading_a_dataset_makes_no_other_thread_repeat_its_random_numbers(few, lazy):
    drawn = []

    class Slow(Pictures):
        targets = few[1] if lazy else None

        def __getitem__(self, index):
            torch.rand(())
            drawn.append(other_thread.submit(draw).result())
            return super().__getitem__(index)

    def draw():
        return torch.rand((), dtype=torch.float64).item()

    with ThreadPoolExecutor(1) as other_thread:
        load_data(Slow(*few)).read(np.arange(100), Frame(28, 28))
    drawn += [draw() for _ in range(10)]
    assert len(set(drawn)) == len(drawn) >= 110


def test_an_iterable_dataset_is_not_indexed(few):
    class Stream(IterableDataset):
        def __len__(self):
            return 100

        def __iter__(self):
            return zip(*few, strict=True)

    np.testing.assert_array_equal(load_data(Stream()).items[:, 0], few[0])


def test_an_ambiguous_layout_is_settled_by_an_argument():
    images, labels = np.random.default_rng(0).random((40, 3, 8, 3)), np.arange(40) % 2
    with pytest.raises(ValueError, match=r'ambiguous.*layout="NCHW" or layout="NHWC"'):
        analyzed(coarse_pixels, (images, labels))
    last = analyzed(coarse_pixels, (images, labels), layout="NHWC")
    assert_same(
        last, analyzed(coarse_pixels, (images.transpose(0, 3, 1, 2), labels), layout="NCHW")
    )


def test_normalized_tensors_are_noticed(fashion):
    normalized = TensorDataset(
        torch.tensor(fashion[0] / 255 - 0.3) / 0.35, torch.tensor(fashion[1])
    )
    with pytest.raises(ValueError, match=r"look normalized.*preprocess=lambda"):
        analyzed(coarse_pixels, DataLoader(normalized, 50))


def test_a_randomly_augmenting_loader_is_read_once(fashion):
    class Augmented(Pictures):
        fetched = 0

        def __getitem__(self, index):
            self.fetched += 1
            image = torch.tensor(self.images[index])[None] / 255
            return image * torch.rand(()), self.labels[index]

    dataset = Augmented(*fashion)
    unchanged = iw.Sweep(lambda images, _: images, [0, 1, 2])
    with pytest.warns(UserWarning, match="changes no pixels"):
        result = analyzed(coarse_pixels, DataLoader(dataset, 32, shuffle=True), unchanged)
    assert dataset.fetched == 400
    np.testing.assert_allclose(result.cka(), 1, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "stand_in"), [("no-augmentation", "own predictions"), (coarse_pixels, "clusters")]
)
def test_unlabelled_images_get_stand_ins_and_no_accuracy(fashion, model, stand_in):
    result = analyzed(model, fashion[0])
    assert [note for note in result.notes if "unlabelled" in note and stand_in in note]
    assert np.isfinite(result.matrix()).all()
    assert np.isnan(result.behavior.accuracy).all()
    assert result.behavior.flip_rate[0] > 0
    assert "flips" in result.check().reason


def test_predictions_as_stand_ins_give_the_flips_of_labelled_images(fashion):
    alone, labelled = (analyzed("no-augmentation", data) for data in (fashion[0], fashion))
    np.testing.assert_array_equal(alone.behavior.flip_rate, labelled.behavior.flip_rate)
    assert "Trouser" in alone.classes


def test_too_much_for_memory_is_refused_before_any_work(fashion, monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 10**6)
    seen = []
    with pytest.raises(ValueError, match=r"400 images .* 31 steps.*GB.*limit.*0\.001 GB.*samples="):
        analyzed(lambda x: seen.append(len(x)) or coarse_pixels(x), fashion, iw.rotation())
    assert sum(seen) <= 4
