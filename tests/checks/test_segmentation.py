"""`check` for segmenters, against scikit-learn's IoU and masks that SciPy moves."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from sklearn.metrics import jaccard_score
from torch import nn

import invwidgets as iw
from tests.checks.helpers import as_batch, check, full_check, in_data_order, transformed

GRAYS = np.array([30, 130, 230], np.uint8)


@pytest.fixture(scope="module")
def scenes():
    """Images (60, 40, 50) of patches in three grays, and the class of each pixel."""
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 40, 50)), (0, 4, 4))
    masks = np.digitize(field, np.quantile(field, [0.4, 0.75])).astype(np.uint8)
    return GRAYS[masks], masks


def by_gray(images):
    """Exactly equivariant, since it looks at each pixel alone."""
    return -(images - torch.tensor(GRAYS / 255).float()[:, None, None]).abs()


def by_rows(images):
    """It smears along rows, and so suffers from a turn."""
    return by_gray(nn.functional.avg_pool2d(images, (1, 9), 1, (0, 4), count_include_pad=False))


def iou(predicted, mask):
    return jaccard_score(mask[mask >= 0], predicted[mask >= 0], average="macro")


def turned(mask, angle):
    """Each pixel gets the class that covers most of it, or -1 if it comes from outside."""
    planes = np.eye(3)[mask]
    planes = ndimage.rotate(planes, angle, reshape=False, order=1, mode="constant", cval=-1)
    return np.where(planes.min(2) < 0, -1, planes.argmax(2))


@pytest.mark.parametrize(
    "sweep",
    [
        iw.rotation(-40, 90, 3, interpolation="nearest"),
        iw.rotation(-20, 20, 3, interpolation="nearest", border="reflect"),
        iw.rotation(-20, 20, 3, interpolation="nearest", border="crop"),
        iw.scaling(0.6, 1.4, 3, interpolation="nearest"),
        iw.translation(-20, 10, 2, axis="y", interpolation="nearest"),
        iw.shear(-20, 20, 3, interpolation="nearest"),
        iw.perspective(-30, 30, 3, interpolation="nearest"),
    ],
    ids=lambda sweep: sweep.name,
)
def test_an_equivariant_segmenter_loses_nothing(scenes, sweep):
    assert full_check(by_gray, scenes, sweep).scores.min() == 1
    without_masks = full_check(by_gray, scenes[0], sweep, task="segmentation")
    # A prediction for the zoomed reference is resampled once more than the images are.
    assert without_masks.drop.max() <= (0.1 if sweep.fn.border == "crop" else 0)


def test_the_scores_are_scikit_learns_iou_with_masks_that_scipy_turns(scenes):
    sweep = iw.rotation(-25, 25, 3)
    answer = full_check(by_rows, scenes, sweep)
    expected = [
        [
            iou(labels, turned(mask, angle))
            for labels, mask in zip(by_rows(batch).argmax(1).numpy(), scenes[1], strict=True)
        ]
        for angle, batch in zip(sweep.values, transformed(scenes[0], sweep), strict=True)
    ]
    np.testing.assert_allclose(in_data_order(answer), expected, atol=1e-3)
    assert answer.task == "segmentation"
    assert answer.reason.startswith(f"Mean IoU {100 * np.mean(expected[1]):.0f} %, on 60 images.")


def test_masks_stay_put_under_a_change_of_light(scenes):
    own = iw.Sweep(lambda images, value: images * value, [0.5, 1], identity=1)
    for sweep in (iw.brightness(0.5, 1, 2), own):
        answer = full_check(by_gray, scenes, sweep)
        dimmed = by_gray(as_batch(scenes[0]) / 2).argmax(1).numpy()
        np.testing.assert_allclose(in_data_order(answer)[0], list(map(iou, dimmed, scenes[1])))
        assert answer.label == "outside"


def test_a_users_sweep_that_moves_pixels_is_refused(scenes):
    roll = iw.Sweep(lambda images, value: images.roll(int(value), 3), [0, 3], identity=0)
    with pytest.raises(ValueError, match="moves pixels"):
        check(by_gray, scenes, roll)


@pytest.mark.parametrize(
    "model",
    [
        lambda images: {"out": by_rows(images), "aux": by_gray(images)},
        lambda images: by_rows(images).argmax(1),
        lambda images: by_rows(images).permute(0, 2, 3, 1),
        lambda images: by_rows(images).softmax(1).numpy(),
    ],
    ids=["a dict", "labels", "channels last", "an array"],
)
def test_every_form_of_output_scores_the_same(scenes, model):
    np.testing.assert_allclose(
        full_check(model, scenes).scores, full_check(by_rows, scenes).scores, atol=2e-3
    )


def test_coarse_scores_are_enlarged_before_the_best_is_taken(scenes):
    def coarse(images):
        return nn.functional.avg_pool2d(by_gray(images), 5)

    enlarged = nn.functional.interpolate(coarse(as_batch(scenes[0])), (40, 50), mode="bilinear")
    expected = list(map(iou, enlarged.argmax(1).numpy(), scenes[1]))
    np.testing.assert_allclose(in_data_order(full_check(coarse, scenes))[1], expected)


@pytest.mark.parametrize("squash", [lambda x: x, torch.sigmoid], ids=["logit", "probability"])
@pytest.mark.parametrize("white", [True, np.uint8(1), np.uint8(255)], ids=repr)
def test_one_channel_is_an_object_against_its_background(scenes, squash, white):
    data = scenes[0], (scenes[1] == 2) * white
    assert check(lambda images: squash(9 * (images - 0.7)), data).reference_score == 1


def test_pixels_marked_255_are_not_scored(scenes):
    images, masks = (each.copy() for each in scenes)
    images[:, :9], masks[:, :9] = 0, 255
    answer = check(by_gray, (images, masks))
    assert answer.reference_score == 1
    assert "255 is not scored" in answer.description


def with_palette(mask):
    picture = Image.fromarray(mask)
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return picture


def write(root, scenes, name="{}.png", picture=Image.fromarray):
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for index, (image, mask) in enumerate(zip(*scenes, strict=True)):
        Image.fromarray(image).save(root / "images" / f"im{index:02}.bmp")
        picture(mask).save(root / "masks" / name.format(f"im{index:02}"))
    return root / "images", root / "masks"


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("{}.png", with_palette),
        ("{}_mask.PNG", Image.fromarray),
        ("{}.tif", lambda mask: Image.fromarray(mask.astype(np.uint16))),
        ("{}.png", lambda mask: Image.fromarray(mask).convert("RGB")),
    ],
    ids=["palette", "suffix", "16 bits", "gray as color"],
)
def test_folders_score_as_arrays_do(scenes, tmp_path, name, picture):
    def gray_in(images):
        return by_rows(images[:, :1])

    found = full_check(gray_in, write(tmp_path, scenes, name, picture))
    np.testing.assert_array_equal(found.scores, full_check(by_rows, scenes).scores)


def test_datasets_and_loaders_score_as_arrays_do(scenes):
    expected = full_check(by_rows, scenes).scores
    dataset = torch.utils.data.TensorDataset(as_batch(scenes[0]), torch.tensor(scenes[1]).long())
    pictures = [
        {"image": Image.fromarray(image), "annotation": with_palette(mask)}
        for image, mask in zip(*scenes, strict=True)
    ]
    for data in (dataset, torch.utils.data.DataLoader(dataset, 7), pictures):
        np.testing.assert_array_equal(full_check(by_rows, data).scores, expected)


def test_masks_are_resized_and_cropped_with_their_images(scenes):
    large = tuple(each.repeat(4, 1).repeat(4, 2) for each in scenes)
    assert check(by_gray, large, size=(80, 80)).reference_score > 0.9


def test_masks_that_cannot_be_right_are_refused(scenes, tmp_path):
    images, masks = scenes
    folders = write(tmp_path, scenes, picture=lambda mask: with_palette(mask).convert("RGB"))
    for data, message in [
        (folders, "in color"),
        (tmp_path, "holds masks, and is no class"),
        ((images, masks.transpose(0, 2, 1)), "shape and orientation"),
        ((images, masks * 100), r"mask_values=\[0, 100, 200\]"),
        ((images, masks / 255), "fractions"),
        ((images, masks[1:]), "60 images but 59"),
    ]:
        with pytest.raises(ValueError, match=message):
            check(by_gray, data, task="segmentation")
    (tmp_path / "masks" / "im07.png").unlink()
    with pytest.raises(ValueError, match=r"no mask for 1 image, such as im07\.bmp"):
        check(by_gray, folders)


def test_a_blind_or_constant_segmenter_is_never_within(scenes):
    images, masks = scenes
    dim = iw.brightness(0.99, 1, 2)
    assert "chance" in check(by_gray, (images, np.roll(masks, 1, 0)), dim, 0.1).reason
    constant = check(lambda batch: by_gray(0 * batch), images, dim, 0.1, task="segmentation")
    assert (constant.label, "same for every image" in constant.reason) == ("inconclusive", True)


def test_a_segmenter_that_hardly_beats_always_the_commonest_class_is_never_within(scenes):
    def nearly_constant(batch):
        """It sees only the first row, and calls all else class 0."""
        return by_gray(batch * (torch.arange(40) == 0)[:, None])

    answer = full_check(nearly_constant, scenes, iw.brightness(0.99, 1, 2), 0.1)
    constant = np.mean([iou(0 * mask, mask) for mask in scenes[1]])
    assert constant < answer.reference_score < constant + 0.03
    assert (answer.label, "chance" in answer.reason) == ("inconclusive", True)


def test_nan_scores_are_no_class(scenes):
    with pytest.raises(ValueError, match="NaN at rotation"):
        check(lambda images: by_gray(images) * images / images, scenes)
