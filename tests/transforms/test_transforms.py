import io
import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage import color, exposure, transform

import invwidgets as iw
from invwidgets.transforms.builtin import SWEEPS, Operation, resample
from invwidgets.transforms.settings import KINDS
from tests.helpers import coarse_pixels, quietly

IMAGES = torch.rand(3, 3, 20, 31, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("degrees", [-15, 1, 37.5, 90])
def test_rotation_agrees_with_scipy_on_non_square_images(degrees):
    expected = ndimage.rotate(
        IMAGES.numpy(), degrees, axes=(2, 3), reshape=False, order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(iw.rotation().fn(IMAGES, degrees), expected, atol=1e-5)


@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_scaling_agrees_with_scipy(factor):
    steps = np.array([1, 1, 1 / factor, 1 / factor])
    offset = (np.array(IMAGES.shape) - 1) / 2 * (1 - steps)
    expected = ndimage.affine_transform(
        IMAGES.numpy(), np.diag(steps), offset, order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(iw.scaling().fn(IMAGES, factor), expected, atol=1e-5)


def test_brightness_multiplies_and_clips():
    np.testing.assert_allclose(iw.brightness().fn(IMAGES, 1.5), np.minimum(1.5 * IMAGES.numpy(), 1))


def warped(to_output):
    """scikit-image's warp of IMAGES by a 3 × 3 matrix about their center."""
    shift = transform.AffineTransform(translation=(15, 9.5)).params
    moving = transform.ProjectiveTransform(shift @ to_output @ np.linalg.inv(shift))
    return [[transform.warp(plane, moving.inverse) for plane in image] for image in IMAGES.numpy()]


@pytest.mark.parametrize(("axis", "shift"), [("x", (0, 2.17)), ("y", (1.4, 0))])
def test_translation_agrees_with_scipy(axis, shift):
    expected = ndimage.shift(IMAGES.numpy(), (0, 0, *shift), order=1, mode="grid-constant")
    np.testing.assert_allclose(iw.translation(axis=axis).fn(IMAGES, 7), expected, atol=1e-5)


@pytest.mark.parametrize(("axis", "angles"), [("x", (12, 0)), ("y", (0, 12))])
def test_shear_agrees_with_scikit_image(axis, angles):
    expected = warped(transform.AffineTransform(shear=np.radians(angles)).params)
    np.testing.assert_allclose(iw.shear(axis=axis).fn(IMAGES, 12), expected, atol=1e-5)


@pytest.mark.parametrize("axis", ["x", "y"])
def test_perspective_agrees_with_a_pinhole_camera(axis):
    corners = np.array([[-9, -7, 0], [9, -7, 0], [9, 7, 0], [-9, 7, 0]], float)
    turned = Rotation.from_euler(axis, -25 if axis == "x" else 25, degrees=True).apply(corners)
    assert turned[0, 2] > 0  # The top left corner recedes.
    seen = turned[:, :2] * 31 / (31 + turned[:, 2:])
    expected = warped(transform.estimate_transform("projective", corners[:, :2], seen).params)
    np.testing.assert_allclose(iw.perspective(axis=axis).fn(IMAGES, 25), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "scipy_options"),
    [
        ({"fill": 0.6}, {"mode": "grid-constant", "cval": 0.6}),
        ({"border": "reflect"}, {"mode": "reflect"}),
        ({"interpolation": "nearest"}, {"order": 0}),
        ({"interpolation": "smooth"}, {"order": 2, "prefilter": False}),
    ],
    ids=str,
)
def test_borders_and_interpolation_agree_with_scipy(options, scipy_options):
    settings = {"order": 1, "mode": "grid-constant"} | scipy_options
    expected = ndimage.rotate(IMAGES.numpy(), 13, axes=(2, 3), reshape=False, **settings)
    np.testing.assert_allclose(iw.rotation(**options).fn(IMAGES, 13), expected, atol=1e-5)


def test_smooth_interpolation_blurs_the_identity_as_much_as_other_values():
    waves = 0.5 + 0.4 * torch.sin(torch.arange(100.0)).expand(1, 1, 4, 100)

    def kept(interpolation):
        shift = iw.translation(interpolation=interpolation, border="reflect").fn
        return (shift(waves, 0.5)[..., 6:94].std() / shift(waves, 0)[..., 6:94].std()).item()

    assert kept("bilinear") < 0.9
    assert kept("smooth") == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.geometric])
def test_a_common_crop_shows_no_border_and_cuts_no_more_than_that_takes(name):
    ramps = torch.stack(
        torch.meshgrid(torch.linspace(0, 1, 40), torch.linspace(0, 1, 60), indexing="ij")
    )[None]
    sweep = SWEEPS[name](border="crop")
    seen = torch.cat([sweep.fn(ramps, value) for value in sweep.values])
    assert min(seen.min(), 1 - seen.max()) < 1e-3
    # A mirrored border would turn a ramp back.
    assert (seen[:, 0].diff(dim=1) > 0).all()
    assert (seen[:, 1].diff(dim=2) > 0).all()


def pictures():
    arrays = (IMAGES * 255).round().byte().permute(0, 2, 3, 1).numpy()
    return [Image.fromarray(array) for array in arrays]


def as_images(arrays):
    return np.stack(arrays).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("factor", [0.4, 1.6])
def test_contrast_agrees_with_pillow(factor):
    expected = as_images([ImageEnhance.Contrast(each).enhance(factor) for each in pictures()])
    np.testing.assert_allclose(iw.contrast().fn(IMAGES, factor), expected / 255, atol=2.5 / 255)


@pytest.mark.parametrize("degrees", [-30, 100, 400])
def test_hue_agrees_with_scikit_image(degrees):
    hsv = color.rgb2hsv(IMAGES.double().numpy(), channel_axis=1)
    hsv[:, 0] = (hsv[:, 0] + degrees / 360) % 1
    expected = color.hsv2rgb(hsv, channel_axis=1)
    np.testing.assert_allclose(iw.hue().fn(IMAGES, degrees), expected, atol=1e-5)


@pytest.mark.parametrize("sigma", [0.4, 2, 8])
def test_blur_agrees_with_scipy(sigma):
    expected = ndimage.gaussian_filter(IMAGES.numpy(), (0, 0, sigma, sigma))
    np.testing.assert_allclose(iw.blur().fn(IMAGES, sigma), expected, atol=1e-5)


def test_jpeg_is_a_round_trip_through_a_file():
    files = [io.BytesIO() for _ in IMAGES]
    for picture, file in zip(pictures(), files, strict=True):
        picture.save(file, "jpeg", quality=35)
    expected = as_images([Image.open(file) for file in files])
    np.testing.assert_allclose(iw.jpeg().fn(IMAGES, 35), expected / 255, atol=1e-6)


def test_noise_depends_on_the_seed_and_the_image_and_not_on_the_batch():
    images, add = 0.4 + IMAGES / 5, iw.noise(seed=1).fn
    added = add(images, 0.05) - images
    assert added.std() == pytest.approx(0.05, rel=0.05)
    assert torch.equal(add(images[1:2], 0.05), add(images, 0.05)[1:2])
    assert not torch.allclose(added[0], added[1], atol=0.01)
    assert not torch.equal(iw.noise(seed=2).fn(images, 0.05), add(images, 0.05))


def test_flip_gamma_and_white_balance_agree_with_numpy():
    images = IMAGES.numpy()
    assert (iw.flip().fn(IMAGES, 1).numpy() == images[..., ::-1]).all()
    assert (iw.flip(axis="y").fn(IMAGES, 1).numpy() == images[:, :, ::-1]).all()
    np.testing.assert_allclose(
        iw.gamma().fn(IMAGES, 2.2), exposure.adjust_gamma(images, 2.2), atol=1e-6
    )
    warmer = (images * np.array([1.25, 1, 0.8])[:, None, None]).clip(max=1)
    np.testing.assert_allclose(iw.white_balance().fn(IMAGES, 1.25), warmer, atol=1e-6)


@pytest.mark.parametrize(("axis", "length"), [("x", 0.6), ("x", 5), ("y", 4.5)])
def test_motion_blur_is_the_mean_of_the_shifts_on_the_way(axis, length):
    shifts = (np.arange(200) + 0.5) / 200 * length - length / 2
    direction = np.array([0, 0, axis == "y", axis == "x"])
    shifted = [
        ndimage.shift(IMAGES[:1].numpy(), each * direction, order=1, mode="reflect")
        for each in shifts
    ]
    blurred = iw.motion_blur(axis=axis).fn(IMAGES[:1], length)
    np.testing.assert_allclose(blurred, np.mean(shifted, 0), atol=1e-3)


def test_resolution_agrees_with_pillow():
    expected = Image.fromarray(IMAGES[0, 0].numpy()).resize((12, 8)).resize((31, 20))
    np.testing.assert_allclose(iw.resolution().fn(IMAGES, 0.4)[0, 0], expected, atol=1e-5)


def test_occlusion_covers_its_share_at_each_images_own_place():
    images = torch.rand(30, 1, 40, 60, generator=torch.Generator().manual_seed(0))
    small, large = (iw.occlusion().fn(images, percent) == 0.5 for percent in (4, 25))
    assert small.float().mean((1, 2, 3)).tolist() == pytest.approx([0.04] * 30)
    assert large.float().mean() == 0.25
    assert (large | ~small).all()
    assert len(small.flatten(1).unique(dim=0)) > 25
    assert torch.equal(iw.occlusion().fn(images[3:4], 4) == 0.5, small[3:4])


@pytest.mark.parametrize("name", SWEEPS)
def test_every_sweep_takes_its_values(name):
    make = SWEEPS[name]
    values = make().values[[-1, 0]].tolist()
    sweep = make(values=values)
    assert sweep.values.tolist() == values
    assert torch.equal(sweep.fn(IMAGES, values[1]), make().fn(IMAGES, values[1]))
    with pytest.raises(ValueError, match="not both"):
        make(values=values, steps=2)
    if (least := KINDS[name].limits[0]) > -np.inf:
        with pytest.raises(ValueError, match="takes values"):
            make(values=[least - 1, least])


@pytest.mark.parametrize("name", SWEEPS)
def test_the_identity_is_exact_and_inputs_stay(name):
    images, sweep = IMAGES.clone(), getattr(iw, name)()
    assert (sweep.identity is None) == (name == "jpeg")
    if sweep.identity is not None:
        assert sweep.identity in sweep.values
        assert torch.equal(sweep.fn(images, sweep.identity), IMAGES)
    changed = sweep.fn(images, sweep.values[1])
    assert not torch.equal(changed, IMAGES)
    assert 0 <= changed.min() < changed.max() <= 1
    assert torch.equal(images, IMAGES)


@pytest.mark.parametrize(
    "sweep", [iw.hue(steps=3), iw.rotation(-1, 1, 3, interpolation="nearest")], ids=repr
)
def test_a_transform_that_changes_no_pixels_warns_and_passes_nothing(fashion, sweep):
    with pytest.warns(UserWarning, match="changes no pixels"):
        result = quietly("no-augmentation", fashion, sweep)
    assert result.verdict.label == result.check().label == "inconclusive"


@pytest.mark.filterwarnings("error")
def test_a_users_function_is_a_sweep_in_one_line(fashion):
    result = quietly(coarse_pixels, fashion, iw.Sweep(lambda x, gamma: x**gamma, [0.5, 1, 2]))
    assert result.cka()[0, 2] < result.cka()[0, 1] < 1


def test_ranges_share_their_common_values_exactly():
    assert set(iw.scaling(0.8, 1.1, 16).values) < set(iw.scaling(0.7, 1.3, 31).values)


def test_resampling_keeps_integer_and_uneven_values():
    integers = iw.Sweep(torch.roll, [0, 1, 2, 3, 4])
    assert resample(integers, 1, 3, 31).values.tolist() == [1, 2, 3]
    uneven = iw.Sweep(torch.mul, [0.1, 0.2, 0.4, 0.8, 1.6])
    assert resample(uneven, 0.1, 1.6, 3).values.tolist() == [0.1, 0.4, 1.6]
    falling = iw.Sweep(torch.mul, [1.0, 0.5, 0.0])
    assert resample(falling, 0, 2, 5).values.tolist() == [2, 1.5, 1, 0.5, 0]


def test_an_operation_is_stored_under_the_keys_of_the_first_format():
    operation = iw.shear(-4, 6, axis="y", border="crop", fill=0.5, interpolation="nearest").fn
    stored = {"name": "shear", "axis": "y", "border": "crop", "fill": 0.5}
    stored |= {"interpolation": "nearest", "seed": 0, "span": [-4, 6]}
    assert operation.to_settings() == stored
    for each in (operation, iw.noise(seed=3).fn):
        assert Operation.from_settings(json.loads(json.dumps(each.to_settings()))) == each
