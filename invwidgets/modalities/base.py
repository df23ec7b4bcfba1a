"""From stored items to what the model gets: load, transform and preprocess."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import copy
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from invwidgets.data.dataset import ChangedItemError, Dataset
from invwidgets.data.pairing import paired
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.preprocessing import Preprocessing
from invwidgets.notes import Note
from invwidgets.options import StudyOptions
from invwidgets.runtime.devices import is_out_of_memory
from invwidgets.runtime.hashing import content_digest, digest
from invwidgets.runtime.locks import lock_for
from invwidgets.similarity.tiles import spans
from invwidgets.transforms.conditions import Condition, condition_at, conditions_of
from invwidgets.transforms.sweep import Sweep, Untransformed, is_built_in
from invwidgets.validation import Array

# Several items: a tensor with a row for each, or a list of any objects.
Batch: TypeAlias = Any

# Items in a chunk. Large ones go in few, so that little is lost and a first picture comes soon.
_SMALL_ITEM_VALUES, _CHUNK, _CHUNK_OF_LARGE_ITEMS = 3 * 64 * 64, 250, 16
_MOST_CHUNK_VALUES = 2**24  # on the CPU; a GPU takes four times as many


class Readable(NamedTuple):
    """The items that could be read."""

    positions: Array  # in the order that was searched
    notes: tuple[str, ...]  # names the items that were skipped, if any


class Modality(ABC):
    """Brings one set of items to one model. It does not hold on to the model.

    Args:
        whole: Whether no part of an item may be cut off, since its target covers all of it.

    Attributes:
        shape: Of one item when it is transformed; empty for objects.
        preprocessing: The model's own, or that of a library's processor; otherwise None.
        user_preprocess: The user's function in its place; otherwise None.
        dtype: The type of floats for a model without weights; None leaves them as they are.
        decoded_bytes: How much memory an item takes once it is read; 0 if it is there already.
        notes: What was chosen on the user's behalf.
        reads_ahead: Whether threads decode the next items while the model runs.
    """

    shape: tuple[int, ...]
    preprocessing: Preprocessing | None = None
    dtype: torch.dtype | None = None
    decoded_bytes, reads_ahead = 0, False
    has_one_shape = True  # if not, `batches` may part a few items, too
    _rounding = 0.0  # by which a transform may move an item that it does not change

    def __init__(
        self, data: Dataset, model: Adapter, options: StudyOptions, whole: bool = False
    ) -> None:
        self.data, self.device = data, model.device
        self.user_preprocess = options.preprocess if callable(options.preprocess) else None
        self._seen, self._placement = model.seen, model.placement
        self.notes = (*model.notes, *data.notes)
        self._first_read: dict[int, str] = {}
        self._layout, self._conditions = options.layout, dict[Condition, Self]()
        self._as_they_are = Untransformed()

    @property
    @abstractmethod
    def key(self) -> object:
        """Stands for all of ours that lies between a loaded item and the model."""

    @abstractmethod
    def digests(self, indices: Array) -> list[bytes]:
        """A hash of each of the items at `indices`, which is equal for copies."""

    @abstractmethod
    def _pictures(self, indices: Array, sweep: Sweep, value: float | None, side: int) -> Array:
        """What `pictures` gives, of our own items."""

    @abstractmethod
    def describe(self, inputs: Batch) -> str:
        """The shape and range of a model's `inputs`, and what sets those, in words."""

    @abstractmethod
    def steps_in_words(self) -> list[str]:
        """What is done to an item on its way to the model."""

    @abstractmethod
    def _read(self, indices: Array) -> Batch:
        """What `load` gives."""

    @abstractmethod
    def _apply(self, batch: Batch, sweep: Sweep, value: float | None, device: Any) -> Batch:
        """A copy of `batch` on `device`, at `value`, or untransformed for None."""

    @property
    def with_conditions(self) -> list[Self]:
        """This, and the same for each real condition that is in use."""
        return [self, *self._conditions.values()]

    def on(self, data: Dataset) -> Self:
        """The same for other `data` of our kind."""
        other = copy(self)
        other.data, other._first_read, other._conditions = data, {}, {}
        return other

    def in_condition(self, condition: Condition) -> Self:
        """The same for the items' counterparts in a real `condition`."""
        if condition not in self._conditions:
            self._conditions[condition] = self.on(paired(self.data, condition, self._layout))
        return self._conditions[condition]

    def source_at(self, sweep: Sweep, value: float | None) -> tuple[Self, Sweep, float | None]:
        """What loads the items for one `value`, and what is then applied to them."""
        if condition := condition_at(sweep, value):
            return self.in_condition(condition), self._as_they_are, None
        return self, sweep, value

    def pictures(self, indices: Array, sweep: Sweep, value: float | None, side: int) -> Array:
        """For the eye: uint8 (n, 1 or 3, h, w) of at most `side` pixels, or texts (n,)."""
        source, sweep, value = self.source_at(sweep, value)
        return source._pictures(indices, sweep, value, side)

    def chunk_size(self, values: int) -> int:
        """How many items are read and cached together, if each has that many `values`."""
        if self.device.type != "cpu":
            return int(np.clip(4 * _MOST_CHUNK_VALUES // values, 2, _CHUNK))
        usual = _CHUNK_OF_LARGE_ITEMS if values > _SMALL_ITEM_VALUES else _CHUNK
        return int(np.clip(_MOST_CHUNK_VALUES // values, 2, usual))

    def load(self, indices: Array) -> Batch:
        """The items at `indices`, on the CPU. They must not be changed."""
        batch = self._read(indices)
        for index, item in zip(indices.tolist(), batch, strict=True) if self.data.mapped else ():
            if self._first_read.setdefault(index, found := content_digest(item)) != found:
                raise ChangedItemError(self.data.name(index))
        return batch

    def stacked(self, indices: Array) -> Batch:
        """The items at `indices` as one batch for the model, even if they differ in shape."""
        return self.load(indices)

    def batches(self, items: Batch, size: int) -> Iterator[Batch]:
        """Some loaded `items` in their order, in batches for the model of at most that `size`."""
        return (items[span] for span in spans(len(items), size))

    def readable(
        self, order: Array, count: int, on_item: Callable[[int], None] = lambda _: None
    ) -> Readable:
        """Read the items of `order` until `count` are sound.

        `on_item` gets the number found so far, and may raise to cancel.
        """
        return Readable(np.arange(min(count, len(order))), ())

    def fingerprints(self, indices: Array) -> Array:
        """Two hashes (n, 2) of each item: of what is stored, and of what is loaded."""
        stored = [bytes.fromhex(digest(self.data.content_key(each))) for each in indices.tolist()]
        pairs = zip(stored, self._loaded_digests(indices) or stored, strict=True)
        return np.frombuffer(b"".join(a[:8] + b[:8] for a, b in pairs), "<i8").reshape(-1, 2)

    def among(self, indices: Array, fingerprints: Array) -> Array:
        """Whether each of the items at `indices` has one of those `fingerprints`."""
        if len(fingerprints) == 0 or len(indices) == 0:
            return np.zeros(len(indices), bool)
        return np.isin(self.fingerprints(indices), fingerprints).sum(1) > 0

    def notes_on(self, indices: Array) -> tuple[str, ...]:
        """What the user should know about the items at `indices`."""
        notes, count, nouns = tuple[str, ...](), len(indices), f"{self.data.noun}s"
        if (distinct := len(set(self.digests(indices)))) < count:
            notes += (
                f"Only {distinct:,} of {count:,} {nouns} are distinct. Exact copies count as one "
                f"group, and not as independent {nouns}.",
            )
        if seen := int(self.among(indices, self._seen).sum()):
            warning = (
                f"The model was repaired on {seen:,} of these {count:,} {nouns}, which flatters "
                "it. Test it on others."
            )
            notes += (Note(warning, "seen"),)
        return notes

    def notes_on_sweep(self, sweep: Sweep) -> tuple[str, ...]:
        """What the user should know about what `sweep` does to these items."""
        return tuple(n for each in conditions_of(sweep) for n in self.in_condition(each).data.notes)

    def why_inapplicable(self, sweep: Sweep) -> str:
        """A sentence on why `sweep` cannot apply to items of this shape; else empty."""
        return ""

    def trial_inputs(self, indices: Array, sweep: Sweep) -> Batch:
        """The untransformed inputs for a few items. A random `preprocess` is refused."""
        batch = self.stacked(indices)
        first = self.model_inputs(batch, sweep, sweep.identity)
        if self.user_preprocess is not None and not are_close(
            first, self.model_inputs(batch, sweep, sweep.identity), 1e-5, 1e-8
        ):
            raise ValueError(
                "preprocess is random, and that would be blamed on the transform. Pass the one for "
                "evaluation, without augmentation."
            )
        return first

    def transformed(self, batch: Batch, sweep: Sweep, value: float | None) -> Batch:
        """The items at one `value` of `sweep`; None leaves them as they are."""
        device = self.device if value is None else self.place(sweep, batch)
        with self._placement.selected():
            return on_device(self._in_halves(batch, sweep, value, device), self.device)

    def place(self, sweep: Sweep, batch: Batch) -> torch.device:
        """Where `sweep` runs. A user's is tried once at all values, on two items of a `batch`."""
        if is_built_in(sweep):
            return self.device

        def trial(device: torch.device) -> None:
            for value in sweep.values.tolist():
                self._apply(batch[:2], sweep, value, device)

        return self._placement.by_trial(f"the transform {sweep.name!r}", trial, which=sweep)

    def model_inputs(self, batch: Batch, sweep: Sweep, value: float | None) -> Batch:
        """What the model gets for the items at one `value` of `sweep`."""
        items = self.transformed(batch, sweep, value)
        if self.user_preprocess is None:
            return self.preprocessing.normalize(items) if self.preprocessing else items
        return self._preprocessed(items)

    def changes(self, indices: Array, sweep: Sweep, value: float) -> bool:
        """Whether any item differs at `value` from its reference. Usually the first does."""
        size = min(_CHUNK_OF_LARGE_ITEMS, self.chunk_size(int(np.prod(self.shape))))
        chunks = [each for each in np.split(indices, range(1, len(indices), size)) if len(each)]
        if (source := self.source_at(sweep, value)[0]) is not self:
            return not all(are_close(self.load(each), source.load(each), 0, 0) for each in chunks)
        return any(self.differ(self.load(each), sweep, sweep.identity, value) for each in chunks)

    def differ(self, batch: Batch, sweep: Sweep, first: float | None, second: float | None) -> bool:
        """Whether `batch` differs between two values of `sweep`."""
        before, after = (self.transformed(batch, sweep, at) for at in (first, second))
        return not are_close(before, after, 0, self._rounding)

    def _in_halves(self, batch: Batch, sweep: Sweep, value: float | None, device: Any) -> Batch:
        """What `_apply` gives. A batch for which a GPU has no room is halved."""
        try:
            return self._apply(batch, sweep, value, device)
        except RuntimeError as error:
            if not (is_out_of_memory(error) and isinstance(batch, Tensor) and len(batch) > 1):
                raise
        return torch.cat([self._in_halves(each, sweep, value, device) for each in batch.chunk(2)])

    def _loaded_digests(self, indices: Array) -> list[bytes]:
        """Hashes that are equal for one item in any form; none if only its stored bytes count."""
        return []

    def _preprocessed(self, items: Batch) -> Batch:
        def trial(device: torch.device) -> None:
            self._call_preprocess(on_device(items[:2], device, copy=True))

        device = self._placement.by_trial("preprocess", trial)
        with self._placement.selected():
            return on_device(self._call_preprocess(on_device(items, device)), self.device)

    def _call_preprocess(self, items: Batch) -> Batch:
        assert self.user_preprocess is not None
        with lock_for(self.user_preprocess), torch.no_grad():
            inputs = self.user_preprocess(items)
        if not isinstance(inputs, Tensor | type(items)):
            raise TypeError(f"preprocess returned {type(inputs).__name__}. Return a tensor.")
        return inputs


def on_device(batch: Batch, device: torch.device, copy: bool = False) -> Batch:
    """`batch` on `device`. A list of objects stays where it is."""
    return batch.to(device, copy=copy) if isinstance(batch, Tensor) else batch


def are_close(first: Batch, second: Batch, relative: float, absolute: float) -> bool:
    """Whether two batches agree: tensors up to these tolerances, and objects exactly."""
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return content_digest(first) == content_digest(second)
    return first.shape == second.shape and (
        first.equal(second) or first.double().allclose(second.double(), relative, absolute, True)
    )


def call_transform(batch: Batch, sweep: Sweep, value: float) -> Batch:
    """What `sweep` makes of `batch`, which it may change. An array of numbers becomes a tensor."""
    # A built-in transform keeps no state, so thumbnails need not wait for the worker's batch.
    with nullcontext() if is_built_in(sweep) else lock_for(sweep.fn), torch.no_grad():
        result: Any = sweep.fn(batch, value)
    if isinstance(result, np.ndarray):
        return torch.from_numpy(result.copy()) if result.dtype.kind in "biuf" else result.tolist()
    return result


def in_words(inputs: Tensor, origin: str, with_range: bool = True) -> str:
    """The shape of one of a model's `inputs`, the `origin` of their range, and that range."""
    ends = (float(f"{end:.2g}") for end in inputs.float().aminmax())
    low, high = (f"{end:zg}".replace("-", "−") for end in ends)
    shape = " × ".join(map(str, inputs.shape[1:])) or "one number"
    return f"{shape}, {origin}" + (f" ({low} to {high} in the trial)" if with_range else "")
