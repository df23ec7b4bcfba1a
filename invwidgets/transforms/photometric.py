"""Transforms that move no pixels. Images are float32, (n, channels, h, w), in [0, 1]."""

import io
import math
import zlib
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

_LUMA = (0.299, 0.587, 0.114)


def brightness(images: Tensor, factor: Tensor | float) -> Tensor:
    """Multiply every pixel, and clip at white."""
    return (images * factor).clamp_(0, 1)


def contrast(images: Tensor, factor: float) -> Tensor:
    """Stretch each image about its mean gray."""
    means = images.mean((2, 3))
    gray = means @ means.new_tensor(_LUMA) if images.shape[1] == 3 else means.mean(1)
    return (factor * images + (1 - factor) * gray.view(-1, 1, 1, 1)).clamp_(0, 1)


def hue(images: Tensor, degrees: float) -> Tensor:
    """Turn the HSV hue. Gray has none, and stays as it is."""
    if images.shape[1] == 1 or degrees == 0:
        return images.clone()
    _need_rgb(images, "hue")
    red, green, blue = images.split(1, 1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    rest = torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(red == value, green - blue, rest) / chroma.clamp(min=1e-12)
    phase = (sixths + degrees / 60 + images.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return value - chroma * torch.minimum(phase, 4 - phase).clamp_(0, 1)


def blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian filter of `sigma` pixels, with the edges reflected."""
    radius = int(4 * sigma + 0.5)
    if radius == 0:
        return images.clone()
    taps = (-((torch.arange(-radius, radius + 1).to(images) / sigma) ** 2) / 2).softmax(0)
    return _filtered(_filtered(images, taps, "y"), taps, "x").clamp_(0, 1)


def motion_blur(images: Tensor, length: float, axis: str) -> Tensor:
    """The mean of all shifts along `axis` by up to half of `length` pixels, to either side."""
    if length == 0:
        return images.clone()
    radius = math.ceil(length / 2)
    offsets = torch.arange(-radius, radius + 1, dtype=torch.float64)

    def integral(position: Tensor) -> Tensor:
        """Of the triangle by which a pixel counts in linear interpolation, from its middle."""
        position = position.clamp(-1, 1)
        return position - position * position.abs() / 2

    taps = integral(offsets + length / 2) - integral(offsets - length / 2)
    return _filtered(images, (taps / taps.sum()).to(images), axis).clamp_(0, 1)


def resolution(images: Tensor, factor: float) -> Tensor:
    """Shrink each side by `factor` without aliasing, and enlarge it again."""
    size = images.shape[2:]
    smaller = [max(1, round(factor * side)) for side in size]
    if smaller == list(size):
        return images.clone()
    shrunk = functional.interpolate(images, smaller, mode="bicubic", antialias=True)
    return functional.interpolate(shrunk, size, mode="bicubic", antialias=True).clamp_(0, 1)


def white_balance(images: Tensor, factor: float) -> Tensor:
    """Multiply red by `factor`, and divide blue by it. Gray images stay as they are."""
    if images.shape[1] == 1:
        return images.clone()
    _need_rgb(images, "white_balance")
    return brightness(images, images.new_tensor([factor, 1, 1 / factor]).view(3, 1, 1))


def gamma(images: Tensor, power: float) -> Tensor:
    """Raise every pixel to a `power`."""
    return images.clamp(0, 1).pow_(power)


def noise(images: Tensor, deviation: float, seed: int) -> Tensor:
    """Add Gaussian noise. Each image has its own pattern, in any batch and at any level."""
    shape = images.shape[1:]
    patterns = [each.standard_normal(shape, np.float32) for each in generators(images, seed)]
    return (images + deviation * torch.from_numpy(np.stack(patterns)).to(images)).clamp_(0, 1)


def occlusion(images: Tensor, percent: float, seed: int) -> Tensor:
    """Cover `percent` of the area with gray. An image's larger patches hold its smaller ones."""
    covered, size = images.clone(), np.array(images.shape[2:])
    patch = np.round(size * math.sqrt(percent / 100)).astype(int)
    for image, generator in zip(covered, generators(images, seed), strict=True):
        top, left = (generator.random(2) * (size - patch + 1)).astype(int)
        image[:, top : top + patch[0], left : left + patch[1]] = 0.5
    return covered


def jpeg(images: Tensor, quality: float) -> Tensor:
    """Save each image as a JPEG of `quality`, and read it back."""
    if images.shape[1] != 1:
        _need_rgb(images, "jpeg")
    decoded = []
    for image in as_bytes(images):
        buffer = io.BytesIO()
        picture = Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))
        picture.save(buffer, "jpeg", quality=round(quality))
        decoded.append(np.atleast_3d(np.asarray(Image.open(buffer))).transpose(2, 0, 1))
    return torch.from_numpy(np.stack(decoded)).to(images) / 255


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "brightness": brightness,
    "contrast": contrast,
    "hue": hue,
    "blur": blur,
    "noise": noise,
    "jpeg": jpeg,
    "motion_blur": motion_blur,
    "resolution": resolution,
    "white_balance": white_balance,
    "gamma": gamma,
    "occlusion": occlusion,
}


def as_bytes(images: Tensor) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
    """`images` in [0, 1] as an array of the nearest 8-bit values, of the same shape."""
    return (images.nan_to_num().clamp(0, 1) * 255).round().byte().cpu().numpy()


def generators(images: Tensor, seed: int) -> list[np.random.Generator]:
    """A random generator for each image, which depends only on `seed` and that image."""
    return [np.random.default_rng([seed, zlib.crc32(each.tobytes())]) for each in as_bytes(images)]


def _filtered(images: Tensor, taps: Tensor, axis: str) -> Tensor:
    """`images` convolved with an odd number of `taps` along `axis`, with the edges reflected."""
    dimension, shape = (3, (1, -1)) if axis == "x" else (2, (-1, 1))
    padded = np.pad(np.arange(images.shape[dimension]), len(taps) // 2, "symmetric")
    images = images.index_select(dimension, torch.from_numpy(padded).to(images.device))
    weight = taps.view(shape).repeat(images.shape[1], 1, 1, 1)
    return functional.conv2d(images, weight, groups=images.shape[1])


def _need_rgb(images: Tensor, name: str) -> None:
    if images.shape[1] != 3:
        raise ValueError(
            f"{name} needs gray or RGB images, but these have {images.shape[1]} channels. "
            "Drop the others."
        )
