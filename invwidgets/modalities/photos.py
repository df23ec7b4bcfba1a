"""Whole photos, each in its own shape, for targets that say where things are."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import torch

from invwidgets.data.dataset import BrokenImageError
from invwidgets.data.frame import Frame
from invwidgets.data.images import ImageSet
from invwidgets.modalities.base import Batch
from invwidgets.modalities.images import ImageModality, as_pixels, takes_pictures
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.detectors import Postprocess, input_size
from invwidgets.models.libraries import preprocessing_of_processor
from invwidgets.models.preprocessing import Preprocessing
from invwidgets.options import StudyOptions
from invwidgets.transforms.sweep import Sweep, Untransformed
from invwidgets.validation import Array

LONGEST_SIDE = 1333

_PATCH = np.array([0.15, 0.2, 0.4, 0.45])  # that `preprocess` must leave in its place


class PhotoModality(ImageModality):
    """Unless a size is given, a batch is a list of tensors (channels, height, width).

    Attributes:
        postprocess: A library's own way from its model's output to boxes; or None.
    """

    def __init__(
        self, data: ImageSet, model: Adapter, options: StudyOptions, whole: bool = True
    ) -> None:
        super().__init__(data, model, options, whole)
        self.has_one_shape = self.frame.longest is None
        self._photo_sizes: dict[tuple[ImageSet, int], tuple[int, int]] = {}

    def photo_size(self, index: int, data: ImageSet | None = None) -> tuple[int, int]:
        """The (height, width) of the upright image at `index`, of our own or of other `data`."""
        data = self.data if data is None else data
        if (data, index) not in self._photo_sizes:
            try:
                self._photo_sizes[data, index] = data.shown_size(index)
            except (OSError, ValueError) as error:
                raise BrokenImageError(
                    f"{data.name(index)} cannot be read ({error}). Replace it, or pass "
                    "skip_broken=True to leave it out."
                ) from error
        return self._photo_sizes[data, index]

    def frame_size(self, index: int, data: ImageSet | None = None) -> tuple[int, int]:
        """The (height, width) at which that image is transformed."""
        return self.frame.around(self.photo_size(index, data)).shape[1:]

    def describe(self, inputs: Batch) -> str:
        described = super().describe(inputs)
        if self.frame.longest is None:
            return described
        return f"each photo in its own shape, {described.partition(', ')[2]}"

    def steps_in_words(self) -> list[str]:
        first, *others = super().steps_in_words()
        return [first if self.frame.longest is None else "whole photos", *others]

    def stacked(self, indices: Array) -> Batch:
        """All get the shape of the first."""
        return as_pixels(np.asarray(self.data.read(indices, self._frame_of_first(indices))))

    def batches(self, items: Batch, size: int) -> Iterator[Batch]:
        if not isinstance(items, list):
            yield from super().batches(items, size)
            return
        for _, same in groupby(items, lambda each: (each.shape, each.dtype)):
            yield from super().batches(torch.stack(list(same)), size)

    def differ(self, batch: Batch, sweep: Sweep, first: float | None, second: float | None) -> bool:
        differ = super().differ
        return any(differ(each, sweep, first, second) for each in self.batches(batch, len(batch)))

    def trial_inputs(self, indices: Array, sweep: Sweep) -> Batch:
        """A `preprocess` that crops or pads is refused, since no box could follow."""
        inputs = super().trial_inputs(indices, sweep)
        if self.user_preprocess is not None and not self._keeps_places(indices):
            raise ValueError(
                "preprocess crops or pads the photos, so the model's boxes would not lie where "
                "their objects do. Let it only resize and normalize. Or do the rest inside the "
                "model, and have that return boxes in the pixels that it is given."
            )
        return inputs

    def _recipe_and_frame(
        self, model: Adapter, options: StudyOptions, whole: bool
    ) -> tuple[Preprocessing | None, Frame]:
        given, size, data = options.preprocess, options.size or model.size, self.data
        frame = data.natural_frame(size, None if callable(given) else model.channels, True)
        if not (size or isinstance(data.items, np.ndarray)):
            largest = data.largest_size if any(data.largest_size) else frame.shape[1:]
            frame = replace(frame, longest=LONGEST_SIDE).around(largest)
            frame = replace(frame, longest=LONGEST_SIDE)
        known, own = preprocessing_of_processor(given) if callable(given) else None, None
        if given is None:
            known = model.preprocessing
        elif known is None:
            with suppress(ValueError):  # Its own may be unknown, and that is why one is given.
                own = model.preprocessing
        recipe = known or own
        processor = recipe.processor if recipe else None
        self.postprocess: Postprocess | None = processor.detections if processor else None
        if known and processor:
            frame = replace(frame, channels=3)
            prepared = partial(processor.prepared, resizes=options.size is None)
            return Preprocessing(known.source, frame, call=prepared), frame
        if isinstance(given, str):
            return Preprocessing.named(given, frame), frame
        if known and not known.call:
            frame = replace(frame, channels=known.frame.channels)
            return replace(known, frame=frame), frame
        call = known.call if known else given if given and takes_pictures(given, frame) else None
        return (Preprocessing("preprocess", frame, call=call) if call else None), frame

    def _read(self, indices: Array) -> Batch:
        if self.frame.longest is None:
            return super()._read(indices)
        return [as_pixels(self.data.read(each, self.frame))[0] for each in indices[:, None]]

    def _pictures(self, indices: Array, sweep: Sweep, value: float | None, side: int) -> Array:
        return self._for_display(self.stacked(indices), sweep, value, side, as_given=False)

    def _frame_of_first(self, indices: Array) -> Frame:
        if len(indices) == 1 or self.frame.longest is None:
            return self.frame
        return self.frame.around(self.photo_size(int(indices[0])))

    def _keeps_places(self, indices: Array) -> bool:
        channels, height, width = self.stacked(indices[:1]).shape[1:]
        # A square photo would pass a function that pads or crops others to a square.
        sizes = [(height, width), *[(240, 400), (400, 240)] * (self.frame.longest is not None)]
        for height, width in sizes:
            sides, pair = np.tile([width, height], 2), torch.full((2, channels, height, width), 0.2)
            left, top, right, bottom = patch = (_PATCH * sides).round().astype(int)
            pair[1, :, top:bottom, left:right] = 0.8
            inputs = self.model_inputs(pair, Untransformed(), None).float().cpu()
            if inputs.ndim != 4:
                return False
            size = input_size(inputs.shape)
            change = inputs.diff(dim=0)[0].abs().sum(0 if inputs.shape[2:] == size else 2)
            places = (change - change.median()).abs() > (change.max() - change.median()) / 2
            places, scale = places.nonzero().numpy()[:, ::-1], np.tile(size[::-1], 2)
            found = np.hstack([places.min(0), places.max(0) + 1]) if len(places) else scale
            if (np.abs(found / scale - patch / sides) > 0.005 + 1 / scale).any():
                return False
        return True

    def _notes_on_frame(self) -> Iterator[str]:
        if self.frame.longest is None:
            if self.decoded_bytes and not self.data.all_have_size(*self.shape[1:]):
                yield "Photos are stretched to {} × {} pixels, and their boxes too.".format(
                    *self.shape[1:]
                )
        elif max(self.data.largest_size) > LONGEST_SIDE:
            yield f"Photos are shrunk to {LONGEST_SIDE:,} pixels at most; size= changes that."
