"""Transforms that move no pixels. Images are float32, (n, channels, h, w), in [0, 1]."""

import io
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
    radius, channels = int(4 * sigma + 0.5), images.shape[1]
    if radius == 0:
        return images.clone()
    taps = (-((torch.arange(-radius, radius + 1).to(images) / sigma) ** 2) / 2).softmax(0)
    for axis, shape in ((2, (-1, 1)), (3, (1, -1))):
        padded = np.pad(np.arange(images.shape[axis]), radius, "symmetric")
        images = images.index_select(axis, torch.from_numpy(padded).to(images.device))
        weight = taps.view(shape).repeat(channels, 1, 1, 1)
        images = functional.conv2d(images, weight, groups=channels)
    return images.clamp_(0, 1)


def noise(images: Tensor, deviation: float, seed: int) -> Tensor:
    """Add Gaussian noise. Each image has its own pattern, in any batch and at any level."""
    patterns = [
        np.random.default_rng([seed, zlib.crc32(image.tobytes())]).standard_normal(
            image.shape, np.float32
        )
        for image in as_bytes(images)
    ]
    return (images + deviation * torch.from_numpy(np.stack(patterns)).to(images)).clamp_(0, 1)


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
}


def as_bytes(images: Tensor) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
    """`images` in [0, 1] as an array of the nearest 8-bit values, of the same shape."""
    return (images.nan_to_num().clamp(0, 1) * 255).round().byte().cpu().numpy()


def _need_rgb(images: Tensor, name: str) -> None:
    if images.shape[1] != 3:
        raise ValueError(
            f"{name} needs gray or RGB images, but these have {images.shape[1]} channels. "
            "Drop the others."
        )
