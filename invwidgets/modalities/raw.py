"""Raw items, which reach the user's sweep and the model as they are: a tensor, or else a list."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.data.raw import RawSet
from invwidgets.modalities.base import Batch, Modality, call_transform, in_words, on_device
from invwidgets.models.adapters.base import Adapter
from invwidgets.options import StudyOptions
from invwidgets.runtime.hashing import digest
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.photometric import as_bytes
from invwidgets.transforms.sweep import Sweep, factors_of
from invwidgets.validation import Array

# Rows of fewer numbers, such as a table's, can be equal without being copies.
_FEWEST_NUMBERS_OF_A_COPY = 32
# With up to this many rows, an input is drawn as curves. With more, it is drawn as a map.
_MOST_CURVES = 4
_SHOWN_LETTERS = 200


class RawModality(Modality):
    """Numbers are shown as curves or as a map, and any other object as its text."""

    def __init__(
        self, data: RawSet, model: Adapter, options: StudyOptions, whole: bool = False
    ) -> None:
        super().__init__(data, model, options, whole)
        if isinstance(options.preprocess, str) and options.preprocess != "none":
            raise ValueError(
                'A named preprocess= is for images. With layout="raw", pass a function.'
            )
        if options.size:
            raise ValueError('layout="raw" leaves inputs as they are. Leave out size=.')
        self._is_array = isinstance(data.items, np.ndarray)
        self.shape = data.items.shape[1:] if self._is_array else ()

    @property
    def key(self) -> object:
        return "raw"

    def digests(self, indices: Array) -> list[bytes]:
        is_short = self._is_array and np.prod(self.shape) < _FEWEST_NUMBERS_OF_A_COPY
        keys = indices.tolist() if is_short else map(self.data.content_key, indices.tolist())
        return [digest(key).encode() for key in keys]

    def _pictures(self, indices: Array, sweep: Sweep, value: float | None, side: int) -> Array:
        batch = self.load(indices)
        items = self.transformed(batch, sweep, value)
        if isinstance(batch, Tensor) and isinstance(items, Tensor):
            return _sketches(items, batch, side)
        if all(map(_are_numbers, (*batch, *items))):  # Such as waveforms of several lengths.
            after, before = (
                [torch.as_tensor(item)[None] for item in each] for each in (items, batch)
            )
            return np.concatenate(
                [_sketches(a, b, side) for a, b in zip(after, before, strict=True)]
            )
        texts = [" ".join(str(item).split()) for item in items]
        cut = [t if len(t) <= _SHOWN_LETTERS else f"{t[:_SHOWN_LETTERS]}…" for t in texts]
        return np.array(cut, object)

    def describe(self, inputs: Batch) -> str:
        origin = "as given" if self.user_preprocess is None else "as preprocess returns it"
        if isinstance(inputs, Tensor):
            return in_words(inputs, origin)
        return f"a list of {type(inputs[0]).__name__}, {origin}"

    def steps_in_words(self) -> list[str]:
        return ["the inputs as they were given"]

    def _read(self, indices: Array) -> Batch:
        if self._is_array:
            return torch.from_numpy(np.ascontiguousarray(self.data.items[indices]))
        return [self.data.items[index] for index in indices.tolist()]

    def _apply(self, batch: Batch, sweep: Sweep, value: float | None, device: Any) -> Batch:
        if any(isinstance(each.fn, Operation) for each in factors_of(sweep)):
            raise ValueError(
                f'The built-in {sweep.name} needs images, and layout="raw" says that these are '
                "none. Pass a sweep of your own: Sweep(fn, values)."
            )
        items = batch.to(device, copy=True) if isinstance(batch, Tensor) else copy.deepcopy(batch)
        result = items if value is None else call_transform(items, sweep, value)
        is_batch = isinstance(result, list | tuple) or getattr(result, "ndim", 0) > 0
        if not is_batch or len(result) != len(batch):
            raise ValueError(
                f"The transform {sweep.name!r} must return one input for each that it gets, as a "
                f"tensor or a list. It got a batch of {len(batch)}, and returned {result!r:.80}."
            )
        return on_device(result, device) if isinstance(result, Tensor) else list(result)


def _are_numbers(item: Any) -> bool:
    return isinstance(item, Tensor) or (isinstance(item, np.ndarray) and item.dtype.kind in "biuf")


def _sketches(inputs: Tensor, originals: Tensor, side: int) -> Array:
    """Pictures of `inputs`, uint8 (n, 1, side, side), with the last axis running across.

    Each is drawn on the scale of its untransformed original, so that a change of size shows.
    """
    rows = inputs.detach().cpu().float().nan_to_num(0, 0, 0)
    rows = rows.reshape(len(rows), 1, -1, rows.shape[-1] if rows.ndim > 1 else 1)
    known = originals.float().nan_to_num(0, 0, 0).reshape(len(rows), 1, 1, -1)
    low, high = known.amin(3, keepdim=True), known.amax(3, keepdim=True)
    shares = (0.15 + 0.7 * (rows - low) / (high - low).clamp(min=1e-30)).clamp(0, 1)
    if shares.shape[2] > _MOST_CURVES:
        return as_bytes(functional.adaptive_avg_pool2d(shares, side))
    if shares.shape[3] < 4 * side:  # So that neighboring columns meet.
        shares = functional.interpolate(shares, (shares.shape[2], 4 * side + 1), mode="bilinear")
    size = (shares.shape[2], side)
    top, bottom = (sign * functional.adaptive_max_pool2d(sign * shares, size) for sign in (1, -1))
    heights = torch.linspace(1, 0, side)[:, None, None]
    inked = (heights <= top + 0.75 / side) & (heights >= bottom - 0.75 / side)
    return as_bytes(1 - 0.85 * inked.any(2)[:, None].float())
