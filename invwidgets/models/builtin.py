"""The built-in models as torch modules."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from invwidgets.data.fashion import CLASS_NAMES
from invwidgets.data.frame import Frame
from invwidgets.models.names import RAW_PIXELS, builtin_models
from invwidgets.models.preprocessing import OutputNames, Preprocessing
from invwidgets.validation import one_of

WEIGHTS = Path(__file__).parent / "weights"


class GrayCNN(nn.Module):
    """A classifier of gray 28 × 28 images into Fashion-MNIST's classes."""

    preprocessing = Preprocessing("the built-in CNNs' preprocessing", Frame(28, 28, channels=1))
    output_names: OutputNames | None = tuple((name,) for name in CLASS_NAMES)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1:] != (1, 28, 28):
            raise ValueError(
                f"The built-in CNNs take gray 28 × 28 images, but got {tuple(images.shape[1:])}. "
                "Leave out size= and preprocess=, and the images are converted."
            )
        return self.scores(images)

    def scores(self, images: Tensor) -> Tensor:
        """The network itself."""
        raise NotImplementedError

    def assign(self, weights: dict[str, Tensor]) -> "GrayCNN":
        """Take `weights` as the parameters, in the layout that convolves fastest."""
        self.load_state_dict(weights, assign=True)
        return self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class SmallCNN(GrayCNN):
    """Three strided convolutions and 128 features.

    The weights start out unset, since initializing them would draw on the global generator.
    """

    def __init__(self) -> None:
        super().__init__()
        self.block1 = _block(1, 16)
        self.block2 = _block(16, 32)
        self.block3 = _block(32, 32)
        self.flatten = nn.Flatten()
        self.hidden = nn.Sequential(nn.Linear(32 * 4 * 4, 128, device="meta"), nn.ReLU(True))
        self.head = nn.Linear(128, 10, device="meta")

    def scores(self, images: Tensor) -> Tensor:
        maps = self.block3(self.block2(self.block1(images)))
        return self.head(self.hidden(self.flatten(maps)))


class RawPixels(nn.Module):
    """The pixels as features, averaged down to at most 32 a side."""

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        if max(height, width) > 32:
            images = functional.adaptive_avg_pool2d(images, (min(height, 32), min(width, 32)))
        return images.flatten(1)


def load_builtin(name: str) -> nn.Module:
    """A new instance of a built-in model, in evaluation mode."""
    if one_of("model", name, builtin_models()) == RAW_PIXELS:
        return RawPixels().eval()
    with np.load(WEIGHTS / f"{name}.npz") as stored:
        return SmallCNN().assign({key: torch.from_numpy(stored[key]) for key in stored}).eval()


def _block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, device="meta")
    return nn.Sequential(convolution, nn.ReLU(True))
