"""How a model expects its images, split at the point where the sweep comes in."""

from dataclasses import dataclass
from functools import lru_cache

import torch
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


@lru_cache(8)
def _per_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    """`values` as (channels, 1, 1). Cached, since a copy to a GPU waits for all work before it."""
    return torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)
