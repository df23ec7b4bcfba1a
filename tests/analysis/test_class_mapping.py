"""Which output is which class, for `check` and `analyze` alike."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import invwidgets as iw
from tests.checks.helpers import full_check
from tests.helpers import quietly

DIM = iw.brightness(0.999, 1, 2)


class ReadsGray(nn.Module):
    """For an image of the gray 20 · i + 10 it answers `outputs[i]`, of `width` outputs."""

    def __init__(self, outputs, width):
        super().__init__()
        self.head = nn.Linear(len(outputs), width, bias=False)
        self.head.weight.data = torch.eye(width)[:, outputs]

    def forward(self, images):
        grays = 20 * torch.arange(self.head.in_features) + 10
        return self.head((-(255 * images.mean((1, 2, 3))[:, None] - grays).abs()).softmax(1))


def grays(names):
    codes = np.arange(10 * len(names)) % len(names)
    noise = np.random.default_rng(0).integers(0, 4, (len(codes), 8, 8))
    return (20 * codes[:, None, None] + 9 + noise).astype(np.uint8), np.array(names)[codes]


def accuracies(model, data, **options):
    """Untransformed, by `check` and by `analyze`; and their notes."""
    checked = full_check(model, data, DIM, **options)
    result = quietly(model, data, DIM, lambdas=2, **options)
    assert "matched to the labels" in checked.description
    found = checked.reference_score, result.behavior.reference_accuracy
    return found, (" ".join(checked.notes), " ".join(result.notes))


def test_classes_that_differ_by_case_keep_their_own_outputs():
    names = ["cardigan", "tench", "Cardigan"]
    assert accuracies(ReadsGray([0, 1, 2], 3), grays(names), head_classes=names)[0] == (1, 1)


def test_a_class_that_the_head_lacks_is_left_out_and_named(fashion):
    from invwidgets.data.fashion import CLASS_NAMES

    labels = np.array([*CLASS_NAMES[:9], "Umbrella"])[fashion[1]]
    known = fashion[0][fashion[1] < 9], labels[fashion[1] < 9]
    expected = full_check("no-augmentation", known, DIM).reference_score
    answer = full_check("no-augmentation", (fashion[0], labels), DIM)
    result = quietly("no-augmentation", (fashion[0], labels), DIM, lambdas=2)
    assert answer.reference_score == pytest.approx(expected)
    assert result.behavior.reference_accuracy == pytest.approx(expected)
    assert result.check().reason.startswith(f"Right on {100 * expected:.0f} % of 364 images.")
    assert all("'Umbrella'" in " ".join(each.notes) for each in (answer, result))


@pytest.mark.parametrize("suffix", ["", "_some_name"])
def test_wordnet_ids_match_any_head_of_imagenets_size(suffix):
    names = [f"{synset}{suffix}" for synset in ("n01443537", "n02123045", "n15075141")]
    assert accuracies(ReadsGray([1, 281, 999], 1000), grays(names))[0] == (1, 1)


@pytest.mark.parametrize("as_text", [False, True], ids=["by number", "in text order"])
def test_numbered_folders_are_tried_in_both_orders(tmp_path, as_text):
    names = [str(number) for number in range(12)]
    for index, (image, name) in enumerate(zip(*grays(names), strict=True)):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / name / f"{index}.png")
    order = sorted(names) if as_text else names
    found, notes = accuracies(ReadsGray([order.index(name) for name in names], 12), tmp_path)
    assert found == (1, 1)
    assert all(("text order" in each) == as_text for each in notes)
