"""The layers of one model, or a matrix of responses, ready to be compared at any value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol

import torch

from invwidgets.data.dataset import ImageSet
from invwidgets.data.sampling import MIN_IMAGES
from invwidgets.features.inputs import InputPipeline
from invwidgets.features.reader import Extraction, Recall
from invwidgets.features.spill import gathered
from invwidgets.models.stack import Stack
from invwidgets.models.wrapper import PreparedModel
from invwidgets.options import ExtractionOptions, usual_count
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.progress import CancelCheck, ProgressTracker
from invwidgets.similarity.hsic import Centered
from invwidgets.similarity.inputs import as_rows, centered
from invwidgets.similarity.pairwise import Representation
from invwidgets.similarity.tiles import Matrix
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array, whole


@dataclass(frozen=True, eq=False)
class Setting:
    """The images of a comparison, and how it is made."""

    images: ImageSet
    order: Array  # of all images
    count: int
    sweep: Sweep
    measure: str
    device: torch.device


class Side(Protocol):
    """One or more representations of the same images."""

    name: str
    names: tuple[str, ...]
    notes: list[str]

    def readable(self, order: Array, check_cancelled: CancelCheck) -> Array:
        """The first images of `order` that this side can read, as many as are asked for."""

    def at(
        self, indices: Array, value: float | None, check_cancelled: CancelCheck
    ) -> list[Representation]:
        """Each representation of the images `indices`, at one value of the sweep."""


class Layers:
    """A model's side."""

    def __init__(
        self,
        name: str,
        model: PreparedModel,
        names: Sequence[str] | None,
        tap: ExtractionOptions,
        setting: Setting,
        recall: Recall,
    ) -> None:
        self.name, self._setting = name, setting
        self._feed = feed = InputPipeline(setting.images, model, tap, setting.sweep, setting.device)
        probe = feed.inputs(feed.pixels(feed.first(setting.order)), setting.sweep.identity)
        self._stack = stack = Stack(model, probe, names, tap.pool, tap.precision)
        self.names, self.notes = stack.names, [*setting.images.notes, *feed.notes]
        self._extraction = Extraction(stack, feed, tap, recall, ProgressTracker(0))
        count, widths, block = setting.count, stack.widths, self._extraction.block
        kept = sum(16 * count * min(count, width) for width in widths)
        what = f"{count:,} images × {stack.width:,} features of {len(widths)} layers"
        check_fits(what, 16 * block * stack.width + kept, "Lower samples=, or name fewer layers=.")

    def readable(self, order: Array, check_cancelled: CancelCheck) -> Array:
        places = []
        for place in self._feed.readable(order, self._setting.count):
            places.append(place)
            check_cancelled()
        self.notes += filter(None, [self._feed.skipped])
        return order[places]

    def at(
        self, indices: Array, value: float | None, check_cancelled: CancelCheck
    ) -> list[Representation]:
        blocks = self._extraction.blocks(indices, value, check_cancelled)
        features, prepared = gathered((block.features for block in blocks), len(indices)), []
        for start, stop in pairwise(accumulate(self._stack.widths, initial=0)):
            check_cancelled()
            layer = Centered(Matrix(features[:, start:stop]), self._setting.device)
            prepared.append(Representation(layer, self._setting.measure))
        return prepared


class Responses:
    """Recordings, with a row for each image of the data. No transform changes them."""

    def __init__(self, name: str, given: Any, setting: Setting) -> None:
        self.name, self._setting = name, setting
        self._rows = response_rows(given, len(setting.images))
        self.names, self._prepared = tuple(self._rows), list[Representation]()
        self.notes = [f"The transform does not reach the {name}: they are taken as given."]

    def readable(self, order: Array, check_cancelled: CancelCheck) -> Array:
        return order

    def at(
        self, indices: Array, value: float | None, check_cancelled: CancelCheck
    ) -> list[Representation]:
        device, measure = self._setting.device, self._setting.measure
        self._prepared = self._prepared or [
            Representation(Centered(Matrix(rows, indices, torch.float64), device), measure)
            for rows in self._rows.values()
        ]
        return self._prepared


def are_responses(side: Any) -> bool:
    """Whether it is a matrix or a dict of them, as against a model."""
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


def image_count(
    samples: int | None, models: Sequence[Any], images: ImageSet, tap: ExtractionOptions
) -> int:
    """How many images to take."""
    usual = [usual_count(model, images, tap) for model in models]
    count = min(usual, default=len(images)) if samples is None else whole("samples", samples, 0)
    if not MIN_IMAGES <= count <= len(images):
        raise ValueError(
            f"{count} samples are asked for, of {len(images)} images. Give at least {MIN_IMAGES} "
            "images, and no more samples than images."
        )
    return count
