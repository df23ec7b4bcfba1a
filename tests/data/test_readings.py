"""Exact copies, padding and constant features: what a user is told, and what follows."""

import numpy as np
import pytest
import torch
from PIL import Image

import invwidgets as iw
from tests.data.helpers import analyzed, notes_of
from tests.helpers import coarse_pixels

LABELS = np.arange(400) % 2
# Dark or bright, which no small turn changes.
IMAGES = (
    np.random.default_rng(0).integers(0, 50, (400, 12, 12), "u1")
    + (200 * LABELS.astype("u1"))[:, None, None]
)
COPIES = np.arange(400) % 20


def brightness_logit(images):
    return images.mean((1, 2, 3))[:, None] - 0.5


def check(data, **options):
    sweep = iw.rotation(-1, 1, 3)
    return iw.check(brightness_logit, data, sweep, head_classes=[0, 1], progress=False, **options)


@pytest.mark.parametrize("stop_early", [True, False])
def test_copies_do_not_earn_a_within(stop_early):
    assert check((IMAGES, LABELS), stop_early=stop_early).label == "within"
    copied = check((IMAGES[COPIES], LABELS), stop_early=stop_early)
    assert copied.label == "inconclusive"
    assert f"Only 20 of {copied.reference_images} images are distinct" in " ".join(copied.notes)
    assert copied.reason == check((IMAGES, LABELS), stop_early=stop_early, groups=COPIES).reason


def test_copies_stay_on_one_side_of_the_split_and_keep_their_groups_there():
    copies, groups = np.arange(400) % 200, np.arange(400) // 4
    result = analyzed(
        brightness_logit, (IMAGES[copies], LABELS), groups=groups, head_classes=[0, 1]
    )
    for each in (copies[result.indices], groups[result.indices]):
        assert not set(each[result.held_out]) & set(each[~result.held_out])
    assert result.held_out.any()
    assert result.check().label == "inconclusive"


def test_copies_in_other_file_formats_are_found(tmp_path):
    paths = [tmp_path / f"{at}.{('png', 'bmp', 'tif')[at // 10]}" for at in range(30)]
    for at, path in enumerate(paths):
        Image.fromarray(IMAGES[at % 10]).save(path)
    assert "Only 10 of 30 images" in notes_of(coarse_pixels, (paths, LABELS[:30]))
    assert "distinct" not in notes_of(coarse_pixels, (paths[:10], LABELS[:10]))


@pytest.mark.parametrize(
    ("sweep", "note"),
    [
        (iw.rotation(0, 90, 2), "At 90°, 25 % of the pixels are padding"),
        (iw.translation(-25, 0, 2, border="reflect"), "25 % of the pixels are mirrored padding"),
        (iw.scaling(0.5, 2, 4), "75 % of the pixels are padding"),
        (iw.rotation(0, 30, 2, border="crop"), None),
        (iw.scaling(1, 2, 2), None),
        (iw.brightness(steps=3), None),
    ],
)
def test_the_share_of_padding_is_stated(sweep, note):
    data = IMAGES[:20].repeat(4, 2)[:, :, :16], LABELS[:20]
    checked = iw.check(coarse_pixels, data, sweep, task="embedding", progress=False)
    for notes in (notes_of(coarse_pixels, data, sweep), " ".join(checked.notes)):
        assert note in notes if note else "padding" not in notes


def test_constant_features_are_counted():
    def padded(images):
        return torch.cat([coarse_pixels(images), torch.full((len(images), 4), 0.1)], 1)

    data = IMAGES[:20], LABELS[:20]
    assert "Constant features: 4 of 40" in notes_of(padded, data)
    assert "Constant" not in notes_of(coarse_pixels, data)
