import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset

import invwidgets as iw
from invwidgets.data.dataset import encode_labels
from invwidgets.data.loading import load_images
from invwidgets.data.sampling import arrange
from invwidgets.runtime import limits
from tests.helpers import assert_same, coarse_pixels, quietly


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


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(fashion, form):
    result = quietly(coarse_pixels, FORMS[form](*fashion))
    assert_same(result, quietly(coarse_pixels, fashion), 1e-5)


def test_color_channels_may_come_last():
    images = np.random.default_rng(0).random((12, 9, 7, 3))
    loaded = load_images((images, np.arange(12) % 2)).images
    np.testing.assert_array_equal(loaded, images.transpose(0, 3, 1, 2))


def test_a_dataset_names_its_classes(fashion):
    assert quietly(coarse_pixels, Pictures(*fashion)).classes == Pictures.classes


def test_a_shuffling_loader_is_read_once_and_leaves_the_generator_alone(fashion):
    state = torch.get_rng_state()
    result = quietly(coarse_pixels, DataLoader(tensors(*fashion), 32, shuffle=True))
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_allclose(result.cka(), quietly(coarse_pixels, fashion).cka(), atol=1e-6)


def test_every_prefix_is_stratified():
    shares = np.array([0.6, 0.3, 0.1])
    labels = encode_labels(np.repeat([0, 1, 2], [600, 300, 100]), 1000)
    sample = arrange(labels, 1000, None, 0.25, 0)
    assert sorted(sample.indices) == list(range(1000))
    for count in (10, 57, 400, 1000):
        head = sample.part(slice(count))
        sizes = np.bincount(head.codes)
        assert np.abs(sizes - count * shares).max() <= 1.5
        assert np.abs(np.bincount(head.codes, head.held_out) - sizes / 4).max() < 1
        assert np.abs(np.bincount(head.codes, head.second_half) - sizes / 2).max() < 1
    assert not np.array_equal(arrange(labels, 1000, None, 0.25, 1).indices, sample.indices)


def test_groups_stay_on_one_side(fashion):
    groups = np.array([f"object {index // 5}" for index in range(400)])
    result = quietly(coarse_pixels, fashion, groups=groups)
    taken = groups[result.indices]
    assert not set(taken[result.held_out]) & set(taken[~result.held_out])
    assert 0.15 < result.held_out.mean() < 0.35


def test_a_class_of_one_is_fitted_on(fashion):
    labels = fashion[1].copy()
    labels[7] = 99
    result = quietly(coarse_pixels, (fashion[0], labels), samples=100)
    assert 7 in result.indices[~result.held_out]
    assert result.classes[-1] == "99"


def test_an_ambiguous_layout_is_settled_by_an_argument():
    images, labels = np.random.default_rng(0).random((40, 3, 8, 3)), np.arange(40) % 2
    with pytest.raises(ValueError, match=r'ambiguous.*layout="NCHW" or layout="NHWC"'):
        quietly(coarse_pixels, (images, labels))
    last = quietly(coarse_pixels, (images, labels), layout="NHWC")
    assert_same(last, quietly(coarse_pixels, (images.transpose(0, 3, 1, 2), labels), layout="NCHW"))


def test_normalized_tensors_are_noticed(fashion):
    normalized = TensorDataset(
        torch.tensor(fashion[0] / 255 - 0.3) / 0.35, torch.tensor(fashion[1])
    )
    with pytest.raises(ValueError, match=r"look normalized.*preprocess=lambda"):
        quietly(coarse_pixels, DataLoader(normalized, 50))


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
        result = quietly(coarse_pixels, DataLoader(dataset, 32, shuffle=True), unchanged)
    assert dataset.fetched == 400
    np.testing.assert_allclose(result.cka(), 1, atol=1e-6)


def test_imbalanced_classes_both_have_held_out_images(fashion):
    kept = np.r_[np.flatnonzero(fashion[1] != 1)[:190], np.flatnonzero(fashion[1] == 1)[:10]]
    labels = np.where(fashion[1][kept] == 1, "trouser", "other")
    result = quietly(coarse_pixels, (fashion[0][kept], labels))
    assert set(labels[result.indices[result.held_out]]) == {"other", "trouser"}
    assert np.isfinite(result.matrix()).all()


@pytest.mark.parametrize(
    ("model", "stand_in"), [("no-augmentation", "own predictions"), (coarse_pixels, "clusters")]
)
def test_unlabelled_images_get_stand_ins_and_no_accuracy(fashion, model, stand_in):
    result = quietly(model, fashion[0])
    assert [note for note in result.notes if "unlabelled" in note and stand_in in note]
    assert np.isfinite(result.matrix()).all()
    assert np.isnan(result.behavior.accuracy).all()
    assert result.behavior.flip_rate[0] > 0
    assert "flips" in result.check().reason


def test_predictions_as_stand_ins_give_the_flips_of_labelled_images(fashion):
    alone, labelled = (quietly("no-augmentation", data) for data in (fashion[0], fashion))
    np.testing.assert_array_equal(alone.behavior.flip_rate, labelled.behavior.flip_rate)
    assert "Trouser" in alone.classes


def test_too_much_for_memory_is_refused_before_any_work(fashion, monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 10**6)
    seen = []
    with pytest.raises(ValueError, match=r"400 images × 31 steps.*GB.*limit.*0\.001 GB.*samples="):
        quietly(lambda x: seen.append(len(x)) or coarse_pixels(x), fashion, iw.rotation())
    assert sum(seen) <= 4
