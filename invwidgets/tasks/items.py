"""The items that a task scores: their order, their targets, and the model's outputs for them."""

import copy
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch

from invwidgets.data.dataset import BrokenImageError, Dataset
from invwidgets.data.masks import MaskFile, read_mask
from invwidgets.data.sampling import look_sizes
from invwidgets.features.extractor import FeatureBatch
from invwidgets.features.reader import FeatureReader
from invwidgets.features.spill import KeptValues
from invwidgets.runtime.limits import release_memory
from invwidgets.runtime.progress import CancelCheck, never_cancelled
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array

T = TypeVar("T")

_PICTURE_SIDE = 128
_IMAGES_BETWEEN_RELEASES = 256


class SweepStep(NamedTuple):
    """One value of one sweep. Where None may stand in its place, that is the reference."""

    sweep: Sweep
    step: int

    @property
    def value(self) -> float:
        """The sweep's value at this step."""
        return self.sweep.values[self.step].item()


def in_words(at: SweepStep | None) -> str:
    """A step for a message, such as "at 15°"."""
    return "untransformed" if at is None else f"at {axis_of(at.sweep).value_labels[at.step]}"


class ScoredItems:
    """The first `count` readable items of `order`. Their *rows* number them from 0.

    They are decoded only when they are needed. An unreadable one then makes way for a later one.
    Rows from `len(self)` on are the `extras`.

    Attributes:
        reference_sweep: The sweep whose identity gives the reference items.
        group_of: The group of each item of the data.
        weight_of: How much each item of the data counts in a mean; None if all count alike.
        extras: The positions in the data of items beyond the sample, which only slices take.
        is_imposed: Whether the items are those of a baseline, so that no task may choose others.
        before_read: Called before the model may run, and may raise to cancel.
        is_exhaustive: Whether all will be read. They then come in whole chunks, whatever the looks.
        notes: Name the items that were skipped.
    """

    def __init__(
        self,
        reader: FeatureReader,
        reference_sweep: Sweep,
        order: Array,
        count: int,
        group_of: Array,
        before_read: CancelCheck = never_cancelled,
        is_exhaustive: bool = False,
    ) -> None:
        self.reader, self.inputs, self.data = reader, reader.inputs, reader.inputs.data
        self.reference_sweep, self.group_of, self.notes = reference_sweep, group_of, list[str]()
        self.before_read, self.is_exhaustive, self._kept = before_read, is_exhaustive, KeptValues()
        self.weight_of: Array | None = None
        self.extras, self.is_imposed = np.zeros(0, np.int64), False
        self.take(order, count)

    def __len__(self) -> int:
        return min(self.count, len(self._order))

    @property
    def indices(self) -> Array:
        """The items' positions in the user's data, (n,)."""
        return self._order[: self.count]

    def index_of(self, rows: Array) -> Array:
        """The positions in the user's data of some `rows`."""
        if rows.max(initial=-1) < len(self):
            return self.indices[rows]
        return np.concatenate([self.indices, self.extras])[rows]

    def take(self, order: Array, count: int) -> None:
        """Start over, with the first `count` readable items of another `order`."""
        self._order, self.count, self._readable = order, count, 0
        self._row_of: Array | None = None

    def read_by(self, reader: FeatureReader, sweep: Sweep, before_read: CancelCheck) -> Self:
        """The same items under another `sweep`, for a `reader` that may run on another thread."""
        other = copy.copy(self)
        other.reader, other.reference_sweep, other.before_read = reader, sweep, before_read
        other._kept, other.notes = KeptValues(), []
        return other

    def rows_of(self, indices: Array) -> Array:
        """The rows of the items at `indices` of the data, or −1. All must have been decoded."""
        if self._row_of is None:
            self._row_of = np.full(len(self.data), -1)
            self._row_of[self.indices] = np.arange(len(self))
        return self._row_of[indices]

    def spans(self, stop: int | None = None, start: int = 0) -> Iterator[Array]:
        """The rows from `start` to `stop`, in runs that are decoded as they come.

        No run is longer than a chunk, or crosses a number of items at which a check may stop.
        """
        sizes = look_sizes()
        boundary = len(self) if self.is_exhaustive else 0
        while start < min(len(self), len(self) if stop is None else stop):
            while boundary <= start:
                boundary = next(sizes)
            end = min(start + self.reader.chunk_size, boundary, len(self))
            self._decode(end)
            if start < (end := min(end, len(self))):
                yield np.arange(start, end)
            start = end

    def sweep_and_value(self, at: SweepStep | None) -> tuple[Sweep, float | None]:
        """What to apply to the items for a step, or for the reference."""
        return (at.sweep, at.value) if at else (self.reference_sweep, self.reference_sweep.identity)

    def outputs(self, rows: Array, at: SweepStep | None) -> Any:
        """What the task scores of the model's pass at one step. It must not be changed."""
        indices = self.index_of(rows)
        if at is None and (kept := self._kept.get(indices.tobytes())) is not None:
            return kept
        batch = self.reader.read(indices, *self.sweep_and_value(at), self.before_read)
        if at is None and not self.reader.extractor.decoder.scores_features:
            self.keep_reference(indices, batch)  # Features are kept by the task that scores them.
        return self.scored_part(batch)

    def prepare(self, rows: Array, sweep: Sweep, steps: list[int]) -> None:
        """Say that the `outputs` of some `rows` are about to be asked for at those `steps`."""
        if steps[1:]:
            values = sweep.values[steps].tolist()
            self.reader.prepare(self.index_of(rows), sweep, values, self.before_read)

    def scored_part(self, batch: FeatureBatch) -> Any:
        """What the task scores of a `batch`."""
        scores_features = self.reader.extractor.decoder.scores_features
        return batch.features.cpu() if scores_features else batch.outputs

    def keep_reference(self, indices: Array, batch: FeatureBatch) -> None:
        """Keep what was read for the untransformed items at `indices` of the data."""
        self._kept.put(indices.tobytes(), self.scored_part(batch))

    def kept(self, name: Hashable, rows: Array, compute: Callable[[], T]) -> T:
        """What `compute` gives for some rows, which is kept under `name` while there is room."""
        key = name, self.index_of(rows).tobytes()
        if (value := self._kept.get(key)) is None:
            self._kept.put(key, value := compute())
        return value

    def data_at(self, at: SweepStep | None) -> Dataset:
        """The data whose targets hold at one step: a real condition's, if that has its own."""
        data = self.inputs.source_at(*self.sweep_and_value(at))[0].data
        return self.data if data.targets is None else data

    def targets(self, rows: Array, at: SweepStep | None = None) -> Any:
        """Copies of the targets: a tensor if they are numbers of one shape, and otherwise a list.

        Class folders give their positions in sorted order. Without targets it is None.
        """
        data, labels, indices = self.data_at(at), self.data.labels, self.index_of(rows)
        if data.targets is not None:
            found = [
                read_mask(target, data.name(index)) if isinstance(target, MaskFile) else target
                for index in indices.tolist()
                for target in [copy.deepcopy(data.targets[index])]
            ]
        elif labels:
            codes = labels.codes[indices]
            found = (codes if labels.origin == "folders" else labels.classes[codes]).tolist()
        else:
            return None
        are_numbers = all(
            isinstance(each, int | float | np.number | np.bool_ | np.ndarray) for each in found
        )
        if are_numbers and len({np.shape(each) for each in found}) == 1:
            stacked = np.stack(found)
            if stacked.ndim == 1 and stacked.dtype == np.uint8:  # As an index, it would be a mask.
                return torch.from_numpy(stacked.astype(np.int64))
            if stacked.dtype.kind in "biuf":
                return torch.from_numpy(stacked)
        return found

    def picture(self, row: int, at: SweepStep | None, side: int = _PICTURE_SIDE) -> Any:
        """One item as the model sees it at one step: uint8 (1 or 3, height, width), or a text."""
        sweep, value = self.sweep_and_value(at)
        return self.inputs.pictures(self.index_of(np.array([row])), sweep, value, side)[0]

    def unreadable(self, indices: Array) -> Array:
        """Those of the items at `indices` of the data that are to be skipped as broken."""
        if not (self.data.skip_broken and len(indices)):
            return indices[:0]
        try:
            return np.delete(indices, self.inputs.readable(indices, len(indices)).positions)
        except BrokenImageError:
            return indices

    def name(self, row: int) -> str:
        """The file name of one item, or else its number in the user's data."""
        return self.data.name(int(self.index_of(np.array([row]))[0]))

    def _decode(self, count: int) -> None:
        done = self._readable
        if count <= done:
            return
        if count // _IMAGES_BETWEEN_RELEASES > done // _IMAGES_BETWEEN_RELEASES:
            release_memory()  # Small arrays that are kept would pin the large gaps between them.
        rest = self._order[done:]
        try:
            positions, notes = self.inputs.readable(rest, count - done)
        except BrokenImageError as error:
            if not self.data.skip_broken:
                raise
            positions, notes = np.arange(0), (str(error),)  # All that are left are broken.
        if notes:
            later = rest[positions[-1] + 1 :] if len(positions) == count - done else rest[:0]
            self._order = np.concatenate([self._order[:done], rest[positions], later])
            self.notes += notes
        self._readable = done + len(positions)
