"""How a model expects its images, split at the point where the sweep comes in."""

from dataclasses import dataclass

from torch import Tensor

from invwidgets.data.frame import Frame

# For each output of a head, the names by which its class is known; the first is for display.
OutputNames = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Intake:
    """Images are brought to `frame`, transformed, cut to the frame's window, and normalized."""

    source: str  # whose recipe this is
    frame: Frame
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def normalize(self, images: Tensor) -> Tensor:
        """(images − mean) / std."""
        if (self.mean, self.std) == ((0.0,), (1.0,)):
            return images
        mean, std = (images.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return (images - mean) / std
