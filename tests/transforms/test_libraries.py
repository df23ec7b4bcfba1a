"""Operations of other libraries as sweeps."""

import random

import numpy as np
import pytest
import torch

import invwidgets as iw

IMAGES = torch.rand(4, 3, 24, 32, generator=torch.Generator().manual_seed(0))


def assert_repeatable(sweep, value):
    """An image's result depends on neither its batch nor the global generators, which stay."""
    states = torch.get_rng_state(), random.getstate()
    first = sweep.fn(IMAGES.clone(), value)
    assert torch.equal(sweep.fn(IMAGES[2:3].clone(), value), first[2:3])
    assert not torch.allclose(first[0] - IMAGES[0], first[1] - IMAGES[1])
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()


def test_a_random_operation_is_seeded_for_each_image():
    sweep = iw.Sweep.of(
        lambda sd: lambda image: image + sd * torch.randn_like(image), [0, 0.1], identity=0
    )
    assert_repeatable(sweep, 0.1)
    assert sweep.fn(IMAGES, 0) is IMAGES


def test_what_cannot_be_repeated_or_is_no_operation_is_refused():
    unseeded = iw.Sweep.of(lambda _: lambda image: image * np.random.default_rng().random(), [0, 1])
    with pytest.raises(ValueError, match="cannot be seeded"):
        unseeded.fn(IMAGES, 1)
    with pytest.raises(TypeError, match="must return an operation"):
        iw.Sweep.of(lambda value: value, [0, 1])


@pytest.mark.backbones
def test_each_library_gives_its_own_result():
    import albumentations
    import kornia
    from torchvision.transforms import v2

    makers = {
        "RandomGamma": lambda v: albumentations.RandomGamma((100 * v, 100 * v), p=1),
        "ColorJitter": lambda v: v2.ColorJitter(brightness=(v, v)),
        "RandomBrightness": lambda v: kornia.augmentation.RandomBrightness((v, v), p=1),
    }
    expected = IMAGES**1.5, (1.5 * IMAGES).clamp(max=1), (IMAGES + 0.5).clamp(max=1)
    for (name, make), images in zip(makers.items(), expected, strict=True):
        sweep = iw.Sweep.of(make, [1, 1.5], identity=1)
        assert sweep.name == name
        np.testing.assert_allclose(sweep.fn(IMAGES.clone(), 1.5), images, atol=1e-5)
        assert sweep.fn(IMAGES[:, :1].clone(), 1.5).shape == (4, 1, 24, 32)
    for make in (
        lambda v: albumentations.GaussNoise((v, v), p=1),
        lambda v: v2.GaussianNoise(sigma=v),
        lambda v: kornia.augmentation.RandomErasing((v, v), p=1),
    ):
        assert_repeatable(iw.Sweep.of(make, [0.1, 0.2]), 0.2)
    in_bytes = iw.Sweep.of(
        lambda v: v2.Compose([v2.ToDtype(torch.uint8, True), v2.JPEG(v)]), [50, 90]
    )
    assert abs(in_bytes.fn(IMAGES, 90).mean() - IMAGES.mean()) < 0.02
    with pytest.raises(ValueError, match="If it needs uint8"):
        iw.Sweep.of(v2.JPEG, [50, 90]).fn(IMAGES, 90)
    iw.Sweep.of(lambda v: albumentations.OneOf([albumentations.Blur(v)], p=1), [3, 5])
    for make in (
        albumentations.Blur,
        lambda v: albumentations.Compose([albumentations.Blur(v)]),
        lambda v: v2.Compose([v2.RandomErasing(value=v)]),
        lambda v: kornia.augmentation.AugmentationSequential(
            kornia.augmentation.RandomGaussianNoise(std=v)
        ),
    ):
        with pytest.raises(ValueError, match=r"only 50% of the images.*p=1"):
            iw.Sweep.of(make, [3, 5])
