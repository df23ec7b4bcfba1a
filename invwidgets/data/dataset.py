"""Items of any kind, with what is known about each."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from invwidgets.data.labels import Labels
from invwidgets.data.slicing import Slicing
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array


class DataError(ValueError):
    """Something is wrong with the data, whatever the model or the transform."""


class BrokenImageError(DataError):
    """An image cannot be read."""


class ChangedItemError(DataError):
    """An item is another than when it was first read. The one argument is its name."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has changed since it was first read, and that would be blamed on the "
            "transform. Run again once the files rest, or pass a dataset without augmentation."
        )


@dataclass(frozen=True, eq=False)
class Dataset(ABC):
    """Items, with their labels, targets, file names and groups where those are known."""

    noun: ClassVar[str]  # what one item is called

    items: Any
    labels: Labels | None = None
    names: Sequence[str] | None = None  # of the files
    groups: Sequence[Any] | None = None
    notes: tuple[str, ...] = ()
    origin: str = "given images"
    mapped: bool = False  # whether they lie in a mapped file, which is never copied and may change
    targets: Sequence[Any] | Array | None = None  # masks, or anything at all, as it was given
    target_names: Sequence[str] | None = None  # of the numbers or the columns in such targets
    skip_broken: bool = False
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # those that `by` names
    is_reordered: bool = False  # whether the items are in another order than their table's rows
    slicings: tuple[Slicing, ...] = ()

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        """The file name of the item at `index`, or else its number, for messages."""
        return self.names[index] if self.names else f"{self.noun} {index}"

    def part(self, indices: Array, origin: str) -> Self:
        """The items at `indices`, under the names that they have here."""
        taken, is_array = indices.tolist(), isinstance(self.items, np.ndarray)
        return replace(
            self,
            items=self.items[indices] if is_array else [self.items[index] for index in taken],
            labels=self.labels and replace(self.labels, codes=self.labels.codes[indices]),
            names=list(map(self.name, taken)),
            groups=self.groups and [self.groups[index] for index in taken],
            targets=None if self.targets is None else [self.targets[index] for index in taken],
            slicings=tuple(replace(each, codes=each.codes[indices]) for each in self.slicings),
            origin=origin,
            mapped=False,
        ).unread()

    def with_notes(self, *notes: str) -> Self:
        """The same, with more `notes`."""
        return replace(self, notes=(*self.notes, *notes))

    def unread(self, kept_bytes: int | None = None) -> Self:
        """The same items, each to be read anew. Up to `kept_bytes` of them then stay in memory."""
        return self

    @abstractmethod
    def content_key(self, index: int) -> object:
        """Stands for the stored bytes of the item at `index`, whatever its name."""

    @abstractmethod
    def item_size(self, size: tuple[int, int] | None) -> int:
        """How many pixels or numbers an item has, given the argument `size=`."""

    @abstractmethod
    def built_in_sweeps(self) -> list[Sweep]:
        """The built-in sweeps that apply to such items, each over its default range."""

    @abstractmethod
    def default_suite(self) -> list[Sweep]:
        """The sweeps of an audit that is given none."""
