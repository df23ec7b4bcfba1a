"""Makes a transform of the operations of Albumentations, torchvision or Kornia."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from invwidgets.runtime.randomness import PrivateGenerator
from invwidgets.transforms.photometric import generators


@dataclass(frozen=True, eq=False)
class LibraryOperations:
    """Applies the operation that `make` gives for a value, to one image at a time."""

    make: Callable[[Any], Any]
    identity: float | None

    def at(self, value: float) -> Any:
        """The operation for `value`."""
        operation = self.make(value)
        if not callable(operation):
            raise TypeError(f"make must return an operation, but gave {operation!r} for {value:g}.")
        if (chance := getattr(operation, "p", 1)) < 1:
            raise ValueError(
                f"This {type(operation).__name__} changes only {chance:.0%} of the images, which "
                "would hide a part of the loss. Make it with p=1."
            )
        return operation

    def __call__(self, images: Tensor, value: float) -> Tensor:
        if value == self.identity:
            return images
        operation, originals = self.at(value), images.cpu()
        seeds = [int(each.integers(2**31)) for each in generators(originals, 0)]
        results = [_apply(operation, *pair) for pair in zip(originals, seeds, strict=True)]
        if not torch.equal(results[0], _apply(operation, originals[0], seeds[0])):
            raise ValueError(
                f"This {type(operation).__name__} is random in a way that cannot be seeded. Give "
                "it fixed parameters, such as (value, value) for a range."
            )
        return torch.stack(results).to(images.device)


def _apply(operation: Any, image: Tensor, seed: int) -> Tensor:
    """One `image` (channels, height, width) after the `operation`."""
    if hasattr(operation, "set_random_seed"):  # It is from Albumentations.
        operation.set_random_seed(seed)
        result = operation(image=image.permute(1, 2, 0).numpy().copy())["image"]
        return torch.atleast_3d(torch.from_numpy(result.copy())).permute(2, 0, 1)
    with PrivateGenerator(seed):
        return operation(image[None].clone())[0]
