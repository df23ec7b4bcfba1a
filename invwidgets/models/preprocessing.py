"""How a model expects its images, split at the point where the sweep comes in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from invwidgets.data.frame import Frame

# For each output of a head, the names by which its class is known; the first is for display.
OutputNames = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Preprocessing:
    """Images are brought to `frame`, transformed, cut to the frame's window, and normalized."""

    source: str  # what to call it in a sentence, such as "timm's preprocessing"
    frame: Frame
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def normalize(self, images: Tensor) -> Tensor:
        """(images − mean) / std for each channel of `images` (n, channels, height, width)."""
        if (self.mean, self.std) == ((0.0,), (1.0,)):
            return images
        mean, std = (_per_channel(values, images.device) for values in (self.mean, self.std))
        return (images - mean).div_(std)

    def reproduces(self, original: Callable[[Image.Image], Tensor]) -> bool:
        """Whether this gives what the `original` function does for one picture."""
        blots = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
        picture = Image.fromarray(blots).resize((431, 300), Image.Resampling.BICUBIC)
        theirs = original(picture)
        pixels = torch.from_numpy(self.frame.fit(picture))[(slice(None), *self.frame.window())]
        ours = self.normalize(pixels / 255)
        if ours.shape != theirs.shape:
            return False
        return bool((ours - theirs).abs().mean() < theirs.std() / 100)


@lru_cache(8)
def _per_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    """`values` as (channels, 1, 1). Cached, since a copy to a GPU waits for all work before it."""
    return torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)
