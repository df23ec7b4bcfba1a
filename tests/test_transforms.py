import numpy as np
import pytest
import torch
from scipy import ndimage

import invwidgets as iw
from invwidgets.transforms.operations import warp
from invwidgets.transforms.sweep import resample

IMAGES = torch.rand(3, 2, 20, 31, generator=torch.Generator().manual_seed(0))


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


@pytest.mark.parametrize("sweep", [iw.rotation(), iw.brightness(), iw.scaling()], ids=repr)
def test_the_identity_is_exact_and_inputs_stay(sweep):
    images = IMAGES.clone()
    assert sweep.values[15] == sweep.identity
    assert torch.equal(sweep.fn(images, sweep.identity), IMAGES)
    assert not torch.equal(sweep.fn(images, sweep.values[0]), IMAGES)
    assert torch.equal(images, IMAGES)


def test_an_angle_for_each_image():
    each = warp(IMAGES, torch.tensor([5.0, -9.0, 20.0]), torch.ones(3))
    np.testing.assert_allclose(each[1], iw.rotation().fn(IMAGES, -9)[1], atol=1e-6)


def test_ranges_share_their_common_values_exactly():
    assert set(iw.scaling(0.8, 1.1, 16).values) < set(iw.scaling(0.7, 1.3, 31).values)


def test_resampling_keeps_integer_and_uneven_values():
    integers = iw.Sweep(torch.roll, [0, 1, 2, 3, 4])
    assert resample(integers, 1, 3, 31).values.tolist() == [1, 2, 3]
    uneven = iw.Sweep(torch.mul, [0.1, 0.2, 0.4, 0.8, 1.6])
    assert resample(uneven, 0.1, 1.6, 3).values.tolist() == [0.1, 0.4, 1.6]
    falling = iw.Sweep(torch.mul, [1.0, 0.5, 0.0])
    assert resample(falling, 0, 2, 5).values.tolist() == [2, 1.5, 1, 0.5, 0]
