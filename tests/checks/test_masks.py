"""Masks and a segmenter's outputs as people publish them give the clean result, or a cure."""

import re

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from sklearn.metrics import jaccard_score
from torch.nn import functional

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.tasks import Segmentation
from tests.checks.helpers import full_check, in_data_order

DIM, RANDOM = iw.brightness(values=[0.7, 1]), np.random.default_rng(0)
TILES = RANDOM.integers(0, 3, (40, 3, 3)).repeat(8, 1).repeat(8, 2).astype(np.uint8)
COLORS = np.array([[200, 30, 30], [30, 150, 100], [30, 30, 200]], np.uint8)
OBJECTS = (TILES == 1).astype(np.uint8)
GRAY = (40 + OBJECTS * RANDOM.integers(100, 200, TILES.shape)).astype(np.uint8)


def by_color(images):
    return images + torch.tensor([0, 0, 0.18])[:, None, None]


def bright(images):
    return 20 * (images - 0.5)


def scores(model, data, **options):
    return in_data_order(full_check(model, data, DIM, **options))


def folders(
    root, images, masks, save=lambda mask, path: Image.fromarray(mask).save(path), suffix="png"
):
    for name in ("images", "masks"):
        (root / name).mkdir(exist_ok=True)
    for index, (image, mask) in enumerate(zip(images, masks, strict=True)):
        Image.fromarray(image).save(root / "images" / f"{index:04}.png")
        save(mask, root / "masks" / f"{index:04}.{suffix}")
    return root / "images", root / "masks"


def with_alpha(color):
    return lambda m, path: Image.fromarray(np.dstack([0 * m + color] * 3 + [255 * m])).save(path)


@pytest.mark.parametrize(
    ("save", "suffix"),
    [
        (lambda m, path: Image.fromarray(255 * m).save(path), "png"),
        (lambda m, path: Image.fromarray(255 * m).convert("RGB").save(path, quality=60), "jpg"),
        (lambda m, path: Image.fromarray(255 * m).resize((72, 72), 2).save(path), "png"),
        (with_alpha(0), "png"),
        (with_alpha(255), "png"),
        (lambda m, path: tifffile.imwrite(path, m > 0), "tif"),
        (lambda m, path: tifffile.imwrite(path, m.astype(np.int64)), "tif"),
        (lambda m, path: tifffile.imwrite(path, m.astype(np.float64)), "tif"),
    ],
    ids=["255", "jpeg", "soft", "black alpha", "white alpha", "bool", "int64", "float64"],
)
def test_any_file_of_an_object_is_the_clean_mask(save, suffix, tmp_path):
    found = scores(bright, folders(tmp_path, GRAY, OBJECTS, save, suffix))
    np.testing.assert_array_equal(found, scores(bright, (GRAY, OBJECTS)))


def test_white_is_the_object_however_rare_and_a_contradiction_is_refused():
    masks = np.zeros((400, 24, 24), np.uint8)
    masks[[3, 7, 393]] = OBJECTS[:3]
    images = 40 + 120 * masks + RANDOM.integers(0, 9, masks.shape, np.uint8)
    np.testing.assert_array_equal(
        scores(bright, (images, 255 * masks)), scores(bright, (images, masks))
    )
    masks[3] *= 255
    with pytest.raises(ValueError, match=r"image (7|393) with 1.*mask_values=\[0, 1\]"):
        scores(bright, (images, masks))


def test_a_void_value_is_not_blamed_on_the_numbering_of_a_class_that_the_model_confuses():
    def confused(images):  # It calls the class 3 by the number 2.
        return torch.cat([by_color(images), 0 * images[:, :1] - 1], 1)

    masks = np.where(TILES == 2, 3, TILES).astype(np.uint8)
    masks[:, :2] = 4
    with pytest.raises(ValueError, match=r"Segmentation\(ignore=4\)"):
        scores(confused, (COLORS[TILES], masks))


@pytest.mark.parametrize("values", [[1, 2, 3], [2, 0, 1], [7, 26, 8], [0, 128, 254]])
def test_another_numbering_is_stopped_with_the_values_that_read_it(values, tmp_path, capsys):
    data, wanted = (
        (COLORS[TILES], np.array(values, np.uint8)[TILES]),
        scores(by_color, (COLORS[TILES], TILES)),
    )
    with pytest.raises(ValueError, match=re.escape(f"mask_values={values}")):
        scores(by_color, data)
    np.testing.assert_array_equal(
        scores(by_color, data, task=Segmentation(mask_values=values)), wanted
    )
    images, masks = map(str, folders(tmp_path, *data))
    command, flag = (
        ["preview", f"{__file__}:by_color", images, "--masks", masks],
        " ".join(map(str, values)),
    )
    assert main(command) == 1
    assert f"--task segmentation --mask-values {flag}." in capsys.readouterr().out
    assert main([*command, "--mask-values", *flag.split()]) == 0


def test_colors_and_a_void_class_are_declared(tmp_path):
    masks = np.where(RANDOM.random(TILES.shape) < 0.1, 3, TILES).astype(np.uint8)
    wanted = scores(by_color, (COLORS[TILES], np.where(masks == 3, 255, masks)))
    with pytest.raises(ValueError, match=r"classes are 0 to 2.*Segmentation\(ignore=3\)"):
        scores(by_color, (COLORS[TILES], masks))
    np.testing.assert_array_equal(
        scores(by_color, (COLORS[TILES], masks), task=Segmentation(3)), wanted
    )
    palette = np.array([[128, 64, 128], [0, 0, 142], [70, 130, 180], [0, 0, 0]], np.uint8)
    data = folders(tmp_path, COLORS[TILES], palette[masks])
    with pytest.raises(ValueError, match=r"in color.*mask_values"):
        scores(by_color, data)
    np.testing.assert_array_equal(
        scores(by_color, data, task=Segmentation(mask_values=palette[:3])), wanted
    )


@pytest.mark.parametrize(
    "model",
    [
        lambda x: bright(x).sigmoid(),
        lambda x: 1.1 * bright(x).sigmoid() - 0.05 * (x > 0.7) - 0.05 * (x > 0.45) * (x < 0.55),
        lambda x: 255.0 * (x > 0.5),
        lambda x: (255 * (x > 0.5)).byte()[:, 0],
        lambda x: x - 0.5,
    ],
    ids=["probabilities", "overshooting", "white floats", "white bytes", "small logits"],
)
def test_any_form_of_one_objects_output_is_cut_in_its_middle(model):
    np.testing.assert_array_equal(scores(model, (GRAY, OBJECTS)), scores(bright, (GRAY, OBJECTS)))


def test_several_candidates_ask_which_is_the_answer():
    def staged(images):
        return [bright(images.flip(3)), bright(images)]

    with pytest.raises(ValueError, match=r"2 maps of one shape.*output=-1"):
        scores(staged, (GRAY, OBJECTS))
    assert scores(staged, (GRAY, OBJECTS), task=Segmentation(output=-1))[1].mean() == 1


def test_overlapping_classes_each_have_their_own_iou_and_move_with_the_image():
    layers = np.stack([TILES > 0, TILES.transpose(0, 2, 1) == 1], 1)
    images = np.concatenate(
        [40 + layers * RANDOM.integers(100, 200, layers.shape), 0 * layers[:, :1]], 1
    ).astype(np.uint8)

    def model(batch):
        return bright(batch[:, :2]).sigmoid()

    task = Segmentation(overlapping=True)
    expected = [
        np.mean(
            [
                jaccard_score(t.ravel(), p.ravel())
                for t, p in zip(truth, 0.7 * image[:2] > 127.5, strict=True)
                if t.any()
            ]
        )
        for truth, image in zip(layers, images, strict=True)
    ]
    for data in ((images, layers), (images, 255 * layers.transpose(0, 2, 3, 1)), images):
        np.testing.assert_allclose(scores(model, data, task=task)[0], expected)
    turned = full_check(
        model, (images, layers), iw.rotation(0, 30, 2, interpolation="nearest"), task=task
    )
    assert turned.scores.min() == 1
    for data, options in (((images, layers), {}), (images, {"task": "segmentation"})):
        with pytest.raises(ValueError, match=r"overlapping=True"):
            scores(model, data, **options)
    assert scores(model, images, task=Segmentation(overlapping=False))[1].min() == 1


@pytest.mark.parametrize("size", [None, 64])
def test_the_sides_of_wide_photos_are_tested(size, tmp_path):
    masks = np.zeros((12, 260, 600), np.uint8)
    for index, mask in enumerate(masks):
        mask[15 * index :][:60, 10:70] = 1
    found = full_check(bright, folders(tmp_path, 40 + 120 * masks, masks), DIM, size=size)
    assert found.slices.set_index("slice").loc["1", ["images", "score"]].tolist() == [12, 0]
    assert f"1 × {'64 × 64' if size else '224 × 512'}" in found.description


def test_no_image_gets_anothers_mask_and_the_rest_can_be_left_out(tmp_path):
    images, masks = folders(tmp_path, GRAY, OBJECTS)
    for folder in (images, masks):
        for index, path in enumerate(sorted(folder.iterdir())):
            (folder / "ab"[index // 20]).mkdir(exist_ok=True)
            path.rename(folder / "ab"[index // 20] / f"{index % 20:02}.png")
    (masks / "b" / "19.png").unlink()
    with pytest.raises(
        ValueError, match=r"no mask for 1 image, such as b/19\.png.*skip_broken=True"
    ):
        scores(bright, (images, masks))
    (masks / "b" / "18.png").write_bytes((masks / "b" / "18.png").read_bytes()[:50])
    found = scores(bright, (images, masks), skip_broken=True)
    np.testing.assert_array_equal(found, scores(bright, (GRAY[:38], OBJECTS[:38])))


def test_a_broken_mask_is_an_error_of_the_audit_that_names_it(tmp_path):
    images, masks = folders(tmp_path, np.tile(GRAY, (5, 1, 1)), np.tile(OBJECTS, (5, 1, 1)))
    (masks / "0101.png").write_bytes((masks / "0101.png").read_bytes()[:45])
    with pytest.raises(ValueError, match=r"0101\.png cannot be read.*skip_broken"):
        iw.audit(bright, (images, masks), [iw.gamma(1, 1.01, 2)], progress=False)


def test_the_message_on_cityscapes_names_gives_the_line_that_reads_them(tmp_path):
    for index, (image, mask) in enumerate(zip(GRAY, OBJECTS, strict=True)):
        for kind, ending, pixels in (
            ("leftImg8bit", "", image),
            ("gtFine", "_color", 0 * mask),
            ("gtFine", "_labelIds", mask),
        ):
            (folder := tmp_path / kind / "val" / "ulm").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"ulm_{index:06}_000019_{kind}{ending}.png")
    with pytest.raises(ValueError, match="No single mask") as refused:
        scores(bright, (tmp_path / "leftImg8bit" / "val", tmp_path / "gtFine" / "val"))
    data = eval(re.search(r"pass (\(.*\))\. That", str(refused.value))[1])
    np.testing.assert_array_equal(scores(bright, data), scores(bright, (GRAY, OBJECTS)))


def warped(images, strength):
    """Bends the image by up to `strength` pixels, but not at its middle."""
    grid = functional.affine_grid(torch.eye(2, 3).expand(len(images), 2, 3), images.shape, False)
    bend = strength * 2 / images.shape[3] * (3.1 * grid.flip(3)).sin()
    return functional.grid_sample(images, grid + bend, align_corners=False)


@pytest.mark.parametrize(
    "move", [warped, lambda x, by: x.roll(int(by), 3), lambda x, by: x.rot90(int(by), (2, 3))]
)
def test_an_own_sweep_that_moves_by_one_pixel_is_refused_unless_it_is_vouched_for(move):
    with pytest.raises(ValueError, match=r"moves pixels.*moves_pixels=False"):
        full_check(bright, (GRAY, OBJECTS), iw.Sweep(move, [0, 1], identity=0))
    assert (
        full_check(
            bright, (GRAY, OBJECTS), iw.Sweep(move, [0, 1], identity=0, moves_pixels=False)
        ).drop[1]
        > 0
    )


@pytest.mark.parametrize("side", [24, 100])
@pytest.mark.parametrize(
    "make",
    [
        iw.blur,
        iw.noise,
        iw.jpeg,
        iw.occlusion,
        iw.contrast,
        iw.gamma,
        iw.motion_blur,
        iw.resolution,
    ],
)
def test_one_that_leaves_things_in_place_is_not(make, side):
    built_in = make()
    own = iw.Sweep(lambda x, value: built_in.fn(x, value), built_in.values[[0, -1]])
    assert full_check(bright, (GRAY[:4], OBJECTS[:4]), own, size=side).passes > 0


def test_an_own_sweep_may_return_bytes_but_no_floats_up_to_255():
    def as_bytes(images, level):
        return (255 * images * level).round()

    found = full_check(
        bright, (GRAY, OBJECTS), iw.Sweep(lambda *a: as_bytes(*a).byte(), [0.7, 1], identity=1)
    )
    np.testing.assert_allclose(found.drop, full_check(bright, (GRAY, OBJECTS), DIM).drop, atol=0.01)
    with pytest.raises(ValueError, match="divide its result by 255"):
        full_check(bright, (GRAY, OBJECTS), iw.Sweep(as_bytes, [0.7, 1], identity=1))
