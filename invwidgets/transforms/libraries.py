"""Makes a transform of the operations of Albumentations, torchvision or Kornia."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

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
        for part in _in_sequence(operation):
            if isinstance(chance := getattr(part, "p", 1), int | float) and chance < 1:
                raise ValueError(
                    f"This {type(part).__name__} changes only {chance:.0%} of the images, which "
                    "would hide a part of the loss. Make it with p=1."
                )
        return operation

    def __call__(self, images: Tensor, value: float) -> Tensor:
        if not (isinstance(images, Tensor) and images.ndim == 4):
            raise TypeError("Sweep.of is for images. For other items, pass Sweep(fn, values).")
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


def _in_sequence(operation: Any) -> Iterator[Any]:
    """`operation`, and those inside it. Where it chooses among them, their p is only a weight."""
    yield operation
    if type(operation).__name__ not in ("OneOf", "SomeOf", "OneOrOther", "RandomChoice"):
        children = operation.children() if isinstance(operation, nn.Module) else ()
        for part in getattr(operation, "transforms", None) or children:
            yield from _in_sequence(part)


def _apply(operation: Any, image: Tensor, seed: int) -> Tensor:
    """One `image` (channels, height, width) after the `operation`, from 0 to 1."""
    try:
        if hasattr(operation, "set_random_seed"):  # It is from Albumentations.
            operation.set_random_seed(seed)
            array = operation(image=image.permute(1, 2, 0).numpy().copy())["image"]
            result = torch.atleast_3d(torch.from_numpy(array.copy())).permute(2, 0, 1)
        else:
            with PrivateGenerator(seed):
                result = operation(image[None].clone())[0]
    except Exception as error:
        raise ValueError(
            f"This {type(operation).__name__} fails on an image of float32 from 0 to 1: {error}\n"
            "If it needs uint8, compose it with its library's conversion to that."
        ) from error
    return result / 255 if result.dtype == torch.uint8 else result
