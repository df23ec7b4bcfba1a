"""The sides of a layer-by-layer comparison: a model's layers, or recorded responses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol

import torch

from invwidgets.data.dataset import Dataset
from invwidgets.features.cache import FeatureCache
from invwidgets.features.spill import stack_rows
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.progress import CancelCheck
from invwidgets.similarity.hsic import Centered
from invwidgets.similarity.inputs import as_rows, centered, device_for
from invwidgets.similarity.pairwise import Representation
from invwidgets.similarity.tiles import Matrix
from invwidgets.study import Study
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class LayerwiseInputs:
    """What the sides of a comparison share: the first `count` readable images of `order`."""

    images: Dataset
    order: Array  # the positions of all images
    count: int
    sweep: Sweep
    measure: str
    device: torch.device


class Side(Protocol):
    """One or more representations of the same images."""

    name: str
    names: tuple[str, ...]  # of the representations
    notes: tuple[str, ...]

    def readable(self, order: Array, check_cancelled: CancelCheck) -> Array:
        """The first images of `order` that this side can read, at least as many as are needed."""

    def read(
        self, indices: Array, value: float | None, check_cancelled: CancelCheck
    ) -> list[Representation]:
        """Each representation of the images at `indices`, at one value of the sweep."""


class ModelLayers:
    """The `Side` of a model: the named `layers`, or for None the study's layer or its blocks."""

    def __init__(
        self,
        study: Study,
        inputs: LayerwiseInputs,
        cache: FeatureCache,
        layers: Sequence[str] | None = None,
    ) -> None:
        if isinstance(layers, str) or (layers is not None and len(layers) == 0):
            raise TypeError(f"layers must be a list of names from named_modules(), not {layers!r}.")
        self._inputs = inputs
        layers = layers or list(filter(None, [study.options.layer]))
        self._reader = reader = study.reader(inputs.sweep, cache, layers=layers)
        self.name, self.names = study.name, reader.extractor.names
        self.notes = (*reader.inputs.notes, *reader.extractor.notes)
        count, widths = inputs.count, reader.extractor.widths
        check_fits(
            f"{count:,} images × {sum(widths):,} features of {len(widths)} layers",
            sum(16 * (reader.chunk_size * width + count * min(count, width)) for width in widths),
            "Lower samples=, or name fewer layers=.",
        )

    def readable(self, order: Array, check_cancelled: CancelCheck) -> Array:
        """The first images of `order` that can be decoded. A note names those that cannot."""
        found = self._reader.inputs.readable(order, self._inputs.count, lambda _: check_cancelled())
        self.notes += (*found.notes, *self._reader.inputs.notes_on(order[found.positions]))
        return order[found.positions]

    def read(
        self, indices: Array, value: float | None, check_cancelled: CancelCheck
    ) -> list[Representation]:
        """Each layer's features of the images at `indices`, from one forward pass at `value`."""
        chunks = self._reader.chunks(indices, self._inputs.sweep, value, check_cancelled)
        features, layers = stack_rows((chunk.features.cpu() for chunk in chunks), len(indices)), []
        for start, stop in pairwise(accumulate(self._reader.extractor.widths, initial=0)):
            check_cancelled()
            layers.append(_represented(Matrix(features[:, start:stop]), self._inputs))
        return layers


class Responses:
    """The `Side` of recordings, with a row for each image of the data. No transform moves them."""

    def __init__(self, name: str, given: Any, inputs: LayerwiseInputs) -> None:
        self._inputs, self._rows = inputs, response_rows(given, len(inputs.images))
        self._representations: list[Representation] = []
        self.name, self.names = name, tuple(self._rows)
        self.notes: tuple[str, ...] = (
            f"The transform does not reach the {name}: they are taken as given.",
        )

    def readable(self, order: Array, check_cancelled: CancelCheck) -> Array:
        """All of `order`, since no image is needed."""
        return order

    def read(
        self, indices: Array, value: float | None, check_cancelled: CancelCheck
    ) -> list[Representation]:
        """Each matrix's rows at `indices`, which are the same at every value."""
        self._representations = self._representations or [
            _represented(Matrix(rows, indices, torch.float64), self._inputs)
            for rows in self._rows.values()
        ]
        return self._representations


def are_responses(side: Any) -> bool:
    """Whether `side` is a matrix or a dict of them, as against a model."""
    return isinstance(side, Mapping | list) or (hasattr(side, "shape") and not callable(side))


def response_rows(given: Any, count: int) -> dict[str, Any]:
    """Each matrix by name, if it is sound and has a row for each of `count` images."""
    named = given if isinstance(given, Mapping) else {"responses": given}
    found = {str(name): as_rows(str(name), matrix) for name, matrix in named.items()}
    for name, rows in found.items():
        if len(rows) != count:
            raise ValueError(
                f"The lengths differ: {count} images but {len(rows)} rows in {name}. Give one row "
                "for each image, in the data's order. A state dict must be loaded into its module."
            )
        if centered(name, rows, torch.device("cpu")).extent == 0:
            raise ValueError(f"{name} is constant. Give responses that vary, or leave it out.")
    if not found:
        raise ValueError("The dict of responses is empty. Give a matrix under each name.")
    return found


def _represented(features: Matrix, inputs: LayerwiseInputs) -> Representation:
    return Representation(Centered(features, device_for(inputs.device, features)), inputs.measure)
