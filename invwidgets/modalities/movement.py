"""Measures whether a user's transform moves things in the image, as no mask could follow."""

import numpy as np
import torch
from scipy import ndimage

from invwidgets.modalities.images import apply_transform
from invwidgets.runtime.progress import coarse_to_fine
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array

_VALUES_TRIED = 5
_PLACES = np.linspace(0.17, 0.83, 5)  # of the spots, along each side
_GROUND, _LIGHT = 0.1, 0.7
_LEAST_MOVE = 0.45  # in pixels. Below a half, the nearest pixel of a mask stays the same.
_MOVED_SPOTS = 0.2  # the share that must move. A few always do where something is drawn over them.
_NARROW, _LARGEST_SIDE = 0.7, 256


def moves_pixels(sweep: Sweep, shape: tuple[int, ...]) -> bool:
    """Whether spots of light end up elsewhere in images of that `shape`, at some of the values."""
    if sweep.moves_pixels is not None:
        return sweep.moves_pixels
    side = min(shape[1:])
    for step in coarse_to_fine(len(sweep), 0)[:_VALUES_TRIED]:
        value = sweep.values[step].item()
        # Wide spots outlast blur and noise, but seem to move where a shadow covers a part of them.
        wide = _fates(sweep, value, shape, max(min(1, side / 16), side / 24))
        if wide.count(True) >= _MOVED_SPOTS * len(wide):
            narrow = _fates(sweep, value, shape, _NARROW)
            if narrow.count(False) <= (1 - _MOVED_SPOTS) * len(narrow):
                return True
    return False


def _fates(sweep: Sweep, value: float, shape: tuple[int, ...], width: float) -> list[bool | None]:
    """Whether each spot of that `width` has moved at a `value`; None for one that has faded."""
    channels, *sides = shape
    rows, columns = np.indices(sides)
    places = np.array([(y, x) for y in _PLACES for x in _PLACES]) * (np.array(sides) - 1)
    spots = [np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * width**2)) for y, x in places]
    pictures = torch.tensor(_GROUND + _LIGHT * np.array(spots)).float()[:, None]
    parts, cpu = pictures.expand(-1, channels, -1, -1).split(5), torch.device("cpu")
    after = torch.cat([apply_transform(each, sweep, value, cpu).mean(1) for each in parts])
    lights, scale = (after - after.median(0).values).numpy(), np.divide(after.shape[1:], sides)
    return [
        _has_moved(
            light, (at + 0.5) * scale - 0.5, width * scale.mean(), _LEAST_MOVE * scale.mean()
        )
        for light, at in zip(lights, places, strict=True)
    ]


def _has_moved(light: Array, place: Array, width: float, least: float) -> bool | None:
    """Whether the spot in a picture's `light` is clearly elsewhere than at `place`."""
    stride = max(1, min(int(width), max(light.shape) // _LARGEST_SIDE))
    noise = 1.5 * np.median(np.abs(light))
    light, place, width = light[::stride, ::stride], place / stride, width / stride
    smooth = np.abs(ndimage.gaussian_filter(light, width, mode="constant"))
    if not smooth.max() > max(0.004, 2.5 * noise / width):
        return None
    distances = np.hypot(*(np.indices(light.shape) - place[:, None, None]))
    near = np.where(distances <= max(1, width), smooth, 0)
    if near.max() < smooth.max() / 3:
        return bool(np.mean(smooth > smooth.max() / 2) < 1 / 8)
    blobs = ndimage.label(smooth > near.max() / 2)[0]
    blob = blobs == blobs.flat[near.argmax()]
    middle = ndimage.center_of_mass(blob * (smooth - near.max() / 2))
    return bool(
        blob.mean() < 1 / 8
        and stride * np.hypot(*(middle - place)) > least + 2.5 * stride * noise / near.max()
    )
