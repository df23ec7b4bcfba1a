"""Items that are no images, such as waveforms, table rows or sentences. They stay as they are."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from invwidgets.data.dataset import Dataset
from invwidgets.runtime.hashing import bytes_digest, content_digest
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import numeric


@dataclass(frozen=True, eq=False)
class RawSet(Dataset):
    """Its items are one array if they are numbers of one shape and type, and otherwise a list."""

    noun = "item"

    origin: str = "given items"

    @classmethod
    def of(cls, given: Any, private: bool) -> "RawSet":
        """The items of an array or of any sequence. With `private`, they are copied."""
        if len(given) == 0:
            raise ValueError("There are no items. Give an array or a list of them.")
        if hasattr(given, "shape"):
            with suppress(TypeError):
                array, mapped = numeric("inputs", given), isinstance(given, np.memmap)
                return cls(array.copy() if private and not mapped else array, mapped=mapped)
        items = given.to_dict("records") if hasattr(given, "columns") else list(given)
        if all(map(_may_be_numbers, items)):
            with suppress(TypeError, ValueError):
                rows = [numeric("inputs", item) for item in items]
                if len({(row.shape, row.dtype) for row in rows}) == 1:
                    return cls(np.stack(rows))
        return cls(copy.deepcopy(items) if private else items)

    def content_key(self, index: int) -> object:
        if not isinstance(self.items, np.ndarray):
            return content_digest(self.items[index])
        row = self.items[index]
        return np.shape(row), bytes_digest(np.ascontiguousarray(row).data)

    def item_size(self, size: tuple[int, int] | None) -> int:
        return self.items[0].size if isinstance(self.items, np.ndarray) else 1

    def built_in_sweeps(self) -> list[Sweep]:
        return []

    def default_suite(self) -> list[Sweep]:
        return []


def _may_be_numbers(item: Any) -> bool:
    is_container = hasattr(item, "shape") and not isinstance(item, Mapping)
    return is_container or isinstance(item, int | float | list | tuple)
