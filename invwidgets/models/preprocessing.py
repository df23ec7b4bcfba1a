"""How a model expects its images, split at the point where the sweep comes in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from invwidgets.data.decoding import from_array
from invwidgets.data.frame import Frame
from invwidgets.options import BGR, CONVENTIONS
from invwidgets.wording import counted

# For each output of a head, the names by which its class is known; the first is for display.
OutputNames = tuple[tuple[str, ...], ...]


class DetectorProcessor(Protocol):
    """What a library does before and after its detector."""

    def prepared(self, picture: Image.Image, resizes: bool) -> Tensor:
        """The model's input for one `picture`, whose size it keeps unless it `resizes`."""

    def detections(self, output: Any, size: tuple[int, int]) -> list[dict[str, Tensor]]:
        """All boxes in the model's `output`, in the pixels of inputs of that `size`."""


@dataclass(frozen=True)
class Preprocessing:
    """Images are brought to `frame`, transformed, cut to the frame's window, and normalized."""

    source: str  # what to call it in a sentence, such as "timm's preprocessing"
    frame: Frame
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    is_bgr: bool = False  # whether the channels are reversed first
    keeps_aspect: bool = False  # whether the model takes any shape, with the frame's short side
    # A library's own function of one picture in the frame, if that does more than we can.
    call: Callable[[Image.Image], Tensor] | None = None
    masks_start_at: int = 0  # the value of the first class in the library's masks
    processor: "DetectorProcessor | None" = None  # a library's steps before and after a detector

    @classmethod
    def named(cls, name: str, frame: Frame) -> "Preprocessing":
        """One of the `CONVENTIONS`. A gray model gets the mean of ImageNet's three channels."""
        mean, std = CONVENTIONS[name.removesuffix(BGR)]
        if frame.channels == 1:
            mean, std = (float(np.mean(mean)),), (float(np.mean(std)),)
        if frame.channels != 3 and (len(mean) == 3 or name.endswith(BGR)):
            raise ValueError(
                f'preprocess="{name}" is for red, green and blue, and the images have '
                f"{counted(frame.channels, 'band')}. Pass a function of a batch."
            )
        return cls(f'preprocess="{name}"', frame, mean, std, name.endswith(BGR))

    @classmethod
    def calling(
        cls, source: str, call: Callable[[Image.Image], Tensor], channels: int = 3
    ) -> "Preprocessing | None":
        """For a function of one picture, in the frame that it is measured to take from a photo.

        None if it keeps a picture's size, so that any frame will do. A crop may fall one pixel
        beside where the function would put it in the whole photo.
        """
        ramps = [np.tile(np.linspace(0, 255, width), (400, 1)) for width in (400, 600)]
        flats = [np.full((400, 400), level) for level in (0, 255)]
        mode = "L" if channels == 1 else "RGB"
        square, wide, black, white = (
            call(Image.fromarray(each.round().astype(np.uint8)).convert(mode)).float()
            for each in (*ramps, *flats)
        )
        if square.ndim != 3 or square.shape[1:] == (400, 400) != wide.shape[1:]:
            return None
        height, width = square.shape[1:]
        whole = cls(source, Frame(height, width, channels), keeps_aspect=True, call=call)
        if wide.shape != square.shape or not (span := (white - black).abs().mean()) > 0:
            return whole
        seen, of_wide = ((x[..., -1] - x[..., 0]).abs().mean() / span for x in (square, wide))
        share, is_stretched = (
            1 if seen > 0.97 else max(0.5, float(seen)),
            bool(of_wide > 0.85 * seen),
        )
        # Two cuts of odd margins may land a pixel beside one cut, so this picture has none.
        picture = _test_picture().convert(mode).resize((400 if share < 1 else 431, 400))
        theirs, gaps = call(picture), {}
        for more in (0,) if share == 1 else (0, -1, 1, -2):  # The ramp has only 256 levels.
            sides = round(height / share) + more, round(width / share) + more
            frame = Frame(*sides, channels, is_stretched, Image.Resampling.BILINEAR)
            gaps[frame] = (call(from_array(frame.fit(picture))) - theirs).abs().mean()
        frame = min(gaps, key=gaps.__getitem__)
        if gaps[frame] < theirs.std() / 8:
            return replace(whole, frame=frame, keeps_aspect=False)
        return replace(whole, frame=Frame(frame.height, frame.width, channels))

    def normalize(self, images: Tensor) -> Tensor:
        """(images − mean) / std for each channel of `images` (n, channels, height, width)."""
        images = images.flip(1) if self.is_bgr else images
        if (self.mean, self.std) == ((0.0,), (1.0,)):
            return images
        mean, std = (_per_channel(values, images.device) for values in (self.mean, self.std))
        return (images - mean).div_(std)

    def reproduces(self, original: Callable[[Image.Image], Tensor]) -> bool:
        """Whether this gives what the `original` function does for one picture."""
        picture = _test_picture()
        theirs = original(picture)
        frame = (
            self.frame.of_shape(picture.width / picture.height) if self.keeps_aspect else self.frame
        )
        pixels = torch.from_numpy(frame.fit(picture))[(slice(None), *frame.window())]
        ours = self.normalize(pixels / 255)
        if ours.shape != theirs.shape:
            return False
        return bool((ours - theirs).abs().mean() < theirs.std() / 100)


def _test_picture() -> Image.Image:
    blots = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    return Image.fromarray(blots).resize((431, 300), Image.Resampling.BICUBIC)


@lru_cache(8)
def _per_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    """`values` as (channels, 1, 1). Cached, since a copy to a GPU waits for all work before it."""
    return torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)
