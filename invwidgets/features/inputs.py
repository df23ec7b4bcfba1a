"""From stored images to what the model gets: frame, transform, crop and preprocess."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.data.dataset import BrokenImageError, ImageSet
from invwidgets.models.estimators import Estimator
from invwidgets.models.layers import submodules
from invwidgets.models.libraries import preprocessing_of_processor
from invwidgets.models.names import library_of
from invwidgets.models.wrapper import PreparedModel
from invwidgets.options import ExtractionOptions
from invwidgets.transforms.photometric import as_bytes
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array

_NAMED = 5


class InputPipeline:
    """The images of one analysis. It does not hold on to the model."""

    def __init__(
        self,
        data: ImageSet,
        model: PreparedModel,
        tap: ExtractionOptions,
        sweep: Sweep,
        device: torch.device,
    ) -> None:
        self.data, self.sweep, self.device = data, sweep, device
        self._preprocessing = (
            model.preprocessing
            if tap.preprocess is None
            else preprocessing_of_processor(tap.preprocess)
        )
        self._preprocess = self._preprocessing.normalize if self._preprocessing else tap.preprocess
        if self._preprocessing is None:
            self.frame = data.natural_frame(
                tap.size, _channels(model) if tap.preprocess is None else None
            )
        elif tap.size:
            self.frame = replace(
                self._preprocessing.frame, height=tap.size[0], width=tap.size[1], crop=None
            )
        else:
            self.frame = self._preprocessing.frame
        # The preprocessing in words; None if it is a function that cannot be described.
        self.recipe = (
            repr(self._preprocessing) if self._preprocessing or tap.preprocess is None else None
        )
        self._skip_broken = tap.skip_broken
        self.skipped = ""  # what the last `readable` left out, in words
        self.notes = list(self._describe(model))

    def pixels(self, indices: Array) -> Tensor:
        """The images at `indices`, in their frame, on the CPU."""
        return as_pixels(self.data.read(indices, self.frame))

    def transformed(self, pixels: Tensor, value: float | None) -> Tensor:
        """The images at `value`, cut to the part that the model sees."""
        images = transformed(pixels, self.sweep, value, self.device)
        if self.frame.crop is None:
            return images
        if images.shape[1:] != self.frame.shape:
            raise ValueError(
                f"The transform {self.sweep.name!r} changes the images' shape, but this model's "
                f"recipe needs {self.frame.shape}. Have it resize them back."
            )
        return images[(..., *self.frame.window())]

    def inputs(self, pixels: Tensor, value: float | None) -> Tensor:
        """What the model gets."""
        images = self.transformed(pixels, value)
        with torch.no_grad():
            inputs: object = self._preprocess(images) if self._preprocess else images
        if not isinstance(inputs, Tensor):
            raise TypeError(f"preprocess returned {type(inputs).__name__}. Return a tensor.")
        return inputs

    def pictures(self, indices: Array, value: float | None, side: int) -> Array:
        """What the model sees, for the eye: uint8 (n, 1 or 3, h, w), at most `side` pixels long."""
        pixels = self.pixels(indices)
        images = (
            self.inputs(pixels, value).float()
            if self._preprocess and not self._preprocessing
            else None
        )
        if images is None or images.ndim != 4 or images.shape[1] not in (1, 3):
            images = self.transformed(pixels, value)
        else:  # The user's normalization is unknown, so each image is spread over black to white.
            low = images.amin((1, 2, 3), keepdim=True).clamp(max=0)
            images = (images - low) / (images.amax((1, 2, 3), keepdim=True).clamp(min=1) - low)
        images = images[:, : 3 if images.shape[1] >= 3 else 1]
        if (longest := max(images.shape[2:])) > side:
            size = [max(1, length * side // longest) for length in images.shape[2:]]
            images = nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
        return as_bytes(images)

    def first(self, order: Array) -> Array:
        """Two readable images to probe a model with."""
        return order[list(self.readable(order, 2))]

    def readable(self, order: Array, count: int) -> Iterator[int]:
        """Decode images in `order` until `count` are readable, yielding their places in it."""
        broken: list[str] = []
        skip_broken = self._skip_broken
        found, lazy = 0, self.data.needs_decoding(self.frame)
        for place in range(len(order)):
            if found == count or (len(broken) > _NAMED and not skip_broken):
                break
            try:
                if lazy:
                    self.data.read(order[place : place + 1], self.frame)
            except BrokenImageError as error:
                broken.append(str(error))
            else:
                found += 1
                yield place
        listed = "; ".join(broken[:_NAMED]) + ("; and more" if len(broken) > _NAMED else "")
        if broken and (not skip_broken or found == 0):
            cure = (
                "" if skip_broken else " Replace them, or pass skip_broken=True to leave them out."
            )
            raise BrokenImageError(f"Some images cannot be read: {listed}.{cure}")
        self.skipped = f"Skipped as unreadable ({len(broken)}): {listed}." if broken else ""

    def _describe(self, model: PreparedModel) -> Iterator[str]:
        channels, height, width = self.frame.shape
        size = f"{height} × {width} {'gray' if channels == 1 else 'color'} pixels"
        if self._preprocessing and (self.data.needs_decoding(self.frame) or self.frame.crop):
            crop = " and cropped to {} × {}".format(*self.frame.crop) if self.frame.crop else ""
            yield f"Images follow {self._preprocessing.source}: transformed at {size}{crop}."
        elif self.data.needs_decoding(self.frame):
            yield f"Images are resized and cropped to {size}; size= changes that."
        if self._preprocess is None:
            if isinstance(model.call, Estimator):
                yield "The estimator gets each image as one row, channels first, from 0 to 1."
            elif packages := {library_of(part) for part in submodules(model.call).values()} - {
                None
            }:
                yield (
                    f"The model contains one from {packages.pop()}, but gets images from 0 to 1. "
                    "Unless it normalizes them itself, pass preprocess=."
                )


def _channels(model: PreparedModel) -> int | None:
    """Whether the model's first layer takes gray or color."""
    for part in submodules(model.call).values():
        if next(part.parameters(recurse=False), None) is not None:
            channels = getattr(part, "in_channels", None)
            return channels if channels in (1, 3) else None
    return None


def changes_pixels(feed: InputPipeline, indices: Array, value: float) -> bool:
    """Whether any of the images differs at `value` from its reference. Usually the first does."""
    for batch in np.split(indices, range(1, len(indices), 16)):
        pixels = feed.pixels(batch)
        before, after = (feed.transformed(pixels, at) for at in (feed.sweep.identity, value))
        if before.shape != after.shape or not torch.allclose(before, after, rtol=0, atol=1e-6):
            return True
    return False


def as_pixels(images: Array) -> torch.Tensor:
    """Stored images, which must be our own copy, as uint8 or as float32 from 0 to 1."""
    if images.dtype == np.uint8:
        return torch.from_numpy(np.ascontiguousarray(images))
    pixels = torch.from_numpy(np.ascontiguousarray(images, np.float32))
    return pixels.div_(np.iinfo(images.dtype).max) if images.dtype.kind == "u" else pixels


def transformed(
    pixels: torch.Tensor, sweep: Sweep, value: float | None, device: torch.device
) -> torch.Tensor:
    """Float32 images at `value`, or untransformed for None. `pixels` is never shared or changed."""
    batch = pixels.to(device, torch.float32, copy=True, memory_format=torch.contiguous_format)
    if pixels.dtype == torch.uint8:
        batch /= 255
    if value is None:
        return batch
    with torch.no_grad():
        result: object = sweep.fn(batch, value)
    if isinstance(result, np.ndarray):
        result = torch.from_numpy(result.copy())
    if not isinstance(result, torch.Tensor):
        raise TypeError(
            f"The transform {sweep.name!r} returned {type(result).__name__}. "
            "It must return the images, as a tensor."
        )
    if result.ndim != 4 or len(result) != len(batch):
        raise ValueError(
            f"The transform {sweep.name!r} turned shape {tuple(batch.shape)} into "
            f"{tuple(result.shape)}. It must return (n, channels, height, width), one image for "
            "each that it gets."
        )
    return result.to(device, torch.float32)
