"""Where the pipeline gets features: from a model, block by block, or from the user's array."""

from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np
import torch

from invwidgets.analysis.findings import Subject
from invwidgets.analysis.head import Head, head_of_labels, head_of_model
from invwidgets.analysis.options import Tap
from invwidgets.analysis.schedule import Pause
from invwidgets.analysis.store import Store
from invwidgets.checks import Array, as_array, finite, numeric, whole
from invwidgets.data.images import ImageSet
from invwidgets.data.labels import Labels, encode
from invwidgets.data.sampling import Sample
from invwidgets.models.custody import HeldModel
from invwidgets.models.extractor import Block, Extractor
from invwidgets.transforms.apply import transformed
from invwidgets.transforms.sweep import Sweep, check_values

CHUNK = 250  # images in a block

# Values in one batch of images. Small batches stay in a CPU's cache, and large ones fill a GPU.
_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**23}


class Source(Protocol):
    """Features for each slot, of the images of one sample."""

    subject: Subject
    sample: Sample
    notes: list[str]

    def read(self, slot: int, pause: Pause) -> list[Block]:
        """The blocks of `CHUNK` images each."""

    def head(self, chosen: Array) -> Head:
        """The meaning of the blocks' predictions, given those for the reference."""


class ModelSource:
    """Runs a model on transformed images, unless `store` has the block.

    `key` must stand for the model's content, `tap.preprocess`, the images and their order.
    """

    def __init__(
        self,
        name: str,
        model: HeldModel,
        tap: Tap,
        data: ImageSet,
        sample: Sample,
        sweep: Sweep,
        device: torch.device,
        store: Store[Block] | None = None,
        key: Hashable = None,
    ) -> None:
        self.sample, self._data, self._sweep, self._device = sample, data, sweep, device
        self._store, self._key = store or Store(0), (key, tap.layer, tap.pool)
        self._batch = max(2, _BATCH_VALUES[device.type] // data.images[0].size)
        self.notes: list[str] = []

        # The reference is the sweep's identity; None stands for no transform at all.
        self._values = sweep.values.tolist()
        if sweep.identity not in self._values:
            self._values.append(sweep.identity)
        probe = transformed(data.images[sample.indices[:2]], sweep, sweep.identity, device)
        self._extractor = Extractor(model, probe, tap.layer, tap.pool, tap.preprocess)
        self.subject = Subject(
            name,
            self._extractor.description,
            self._extractor.width,
            sweep.name,
            sweep.unit,
            sweep.values,
            self._values.index(sweep.identity),
            data.labels.names,
            tuple(self._extractor.layers),
        )

    def read(self, slot: int, pause: Pause) -> list[Block]:
        value, blocks = self._values[slot], []
        for start in range(0, len(self.sample), CHUNK):
            indices = self.sample.indices[start : start + CHUNK]
            key = (self._key, id(self._sweep.fn), value, start, len(indices))
            block = self._store.get(key)
            if block is None:
                block = self._extract(indices, value, pause)
                self._store.put(key, block, block.features.nbytes + 8 * len(indices))
            blocks.append(block)
        return blocks

    def head(self, chosen: Array) -> Head:
        return head_of_model(self._extractor.outputs, self._data.labels, chosen, self.sample.codes)

    def _extract(self, indices: Array, value: float | None, pause: Pause) -> Block:
        parts = []
        for batch in np.array_split(indices, -(-len(indices) // self._batch)):
            pause()
            images = transformed(self._data.images[batch], self._sweep, value, self._device)
            parts.append(self._extractor(images))
        features = torch.cat([part.features for part in parts])
        place = (
            "no transform" if value is None else f"{self._sweep.name} {value:g}{self._sweep.unit}"
        )
        if features.shape[1] != self.subject.width:
            raise ValueError(
                f"There are {features.shape[1]} features at {place}, but {self.subject.width} for "
                'the untransformed images. Keep the image size, or use pool="mean".'
            )
        _check_finite(features, indices, place)
        chosen = [part.predictions for part in parts if part.predictions is not None]
        return Block(features, torch.cat(chosen) if chosen else None)


class ArraySource:
    """Features that the user computed; `analyze_features` explains the arguments."""

    def __init__(
        self,
        features: Array,
        labels: Labels,
        values: Any,
        reference: Any,
        predictions: Any,
        sample: Sample,
    ) -> None:
        self.sample, self._labels = sample, labels
        self.notes: list[str] = []
        values = check_values(values)
        steps, count, width = features.shape
        if len(values) != steps:
            raise ValueError(
                f"The lengths differ: features for {steps} transforms but {len(values)} values. "
                "Give features of shape (τ, n, d) and τ values."
            )
        self._features = list(features)
        self._dtype = np.float32 if features.dtype in (np.float16, np.float32) else np.float64
        slot = self._place_reference(reference, values)
        self.subject = Subject(
            "given features", "the given array", width, "transform", "", values, slot, labels.names
        )
        self._chosen: list[Array] = []
        if predictions is not None:
            array = as_array("predictions", predictions)
            if array.shape != (steps, count):
                raise ValueError(
                    f"predictions must hold a label for each transform and image, shape "
                    f"{(steps, count)}, not {array.shape}. For scores, pass their argmax."
                )
            self._outputs, codes = encode("predictions", array.ravel(), array.size)
            self._chosen = list(codes.reshape(steps, count))
            if slot == steps:
                self._chosen.append(self._chosen[self._nearest_to_reference()])

    def read(self, slot: int, pause: Pause) -> list[Block]:
        pause()
        indices = self.sample.indices
        features = torch.from_numpy(
            np.ascontiguousarray(self._features[slot][indices], self._dtype)
        )
        _check_finite(features, indices, f"the transform with index {slot}")
        chosen = torch.from_numpy(self._chosen[slot][indices]) if self._chosen else None
        spans = [slice(start, start + CHUNK) for start in range(0, len(indices), CHUNK)]
        return [Block(features[span], None if chosen is None else chosen[span]) for span in spans]

    def head(self, chosen: Array) -> Head:
        return head_of_labels("the given predictions", self._outputs, self._labels)

    def _place_reference(self, reference: Any, values: Array) -> int:
        if reference is None:
            usual = [value for value in (0, 1) if value in values]
            if not usual:
                raise ValueError(
                    "The values include neither 0 nor 1, so it is unclear which features are "
                    "untransformed. Pass reference=, as an index into values or an (n, d) array."
                )
            self.notes.append(f"The value {usual[0]} is taken as the reference.")
            return values.tolist().index(usual[0])
        if np.ndim(numeric("reference", reference)) == 0:
            what = "reference, an index into values,"
            return whole(what, reference, -len(values), len(values) - 1) % len(values)
        array = finite("reference features", reference)
        if array.shape != self._features[0].shape:
            raise ValueError(
                f"reference must be an index into values, or features of shape "
                f"{self._features[0].shape}, not {array.shape}."
            )
        self._features.append(array)
        return len(values)

    def _nearest_to_reference(self) -> int:
        *swept, reference = self._features
        gaps = [np.abs(np.subtract(each, reference, dtype=np.float64)).sum() for each in swept]
        index = int(np.argmin(gaps))
        if gaps[index] > 0:
            self.notes.append(
                "There are no predictions for the reference, so flips are counted from the value "
                f"{self.subject.places[index]}, whose features are nearest to it."
            )
        return index


def _check_finite(features: torch.Tensor, indices: Array, place: str) -> None:
    broken = ~np.isfinite(features.numpy()).all(1)
    if broken.any():
        raise ValueError(
            f"The features of image {indices[broken.argmax()]} are NaN or infinite at {place}. "
            "Check the model, preprocess and the transform on that image, or leave it out."
        )
