"""Working storage for features and outputs that are needed again, and may not all fit in memory."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Hashable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from invwidgets.features.cache import cache_folder, disk_capacity, has_room, size_of
from invwidgets.runtime.devices import free_bytes
from invwidgets.runtime.limits import check_fits
from invwidgets.similarity.tiles import Matrix
from invwidgets.validation import Array

MEMORY_BYTES = 40 * 2**20


class SpillStore:
    """Keeps features on their GPU while it has room, then in memory, and then in nameless files."""

    def __init__(self) -> None:
        self._on_device = self._in_memory = 0

    def keep(self, features: Tensor) -> Matrix:
        """Store `features` (n, d), for as long as the returned matrix is held."""
        size = features.nbytes
        if features.is_cuda and 3 * (self._on_device + size) <= free_bytes(features.device):
            self._on_device += size
            return Matrix(features)
        features = features.cpu()
        if size and self._in_memory + size > MEMORY_BYTES:
            if spilled := _spill(features):
                return spilled
            cure = "The disk has no room for them. Free some, or lower samples=."
            check_fits("The features", self._in_memory + size, cure)
        self._in_memory += size
        return Matrix(features)


class KeptValues:
    """Keeps any values by key: in memory at first, then in a nameless file while it has room."""

    def __init__(self) -> None:
        self._in_memory, self._bytes = dict[Hashable, Any](), 0
        self._places: dict[Hashable, int] = {}
        self._file: IO[bytes] | None = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._in_memory or key in self._places

    def get(self, key: Hashable) -> Any:
        """The value under `key`; None if it was not kept."""
        if self._file is None or key not in self._places:
            return self._in_memory.get(key)
        self._file.seek(self._places[key])
        return pickle.load(self._file)

    def put(self, key: Hashable, value: Any, is_needed: bool = False) -> None:
        """Keep `value`, if that is possible. One that `is_needed` stays in memory if need be."""
        self._bytes += (size := size_of(value))
        if self._bytes <= MEMORY_BYTES:
            self._in_memory[key] = value
        elif self._bytes <= disk_capacity():
            with suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
                if folder := _folder_with_room(size):
                    self._write(key, pickle.dumps(value), folder)
        if is_needed and key not in self:
            self._in_memory[key] = value

    def _write(self, key: Hashable, content: bytes, folder: str | Path) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        place = self._file.seek(0, os.SEEK_END)
        self._file.write(content)
        self._file.flush()
        self._places[key] = place


def stack_rows(chunks: Iterable[Tensor], count: int) -> Array | Tensor:
    """The `count` rows of `chunks` as one matrix, in a nameless file if they are large."""
    rest = iter(chunks)
    first = next(rest)
    size, all_chunks = count * first[0].nbytes, chain([first], rest)
    if size > 4 * MEMORY_BYTES and (folder := _folder_with_room(size)):
        return _write_and_map(all_chunks, folder, count)
    check_fits("The features", 2 * size, "The disk has no room for them. Lower samples=.")
    return torch.cat(list(all_chunks))


def _spill(features: Tensor) -> Matrix | None:
    with suppress(OSError):
        if folder := _folder_with_room(features.nbytes):
            return Matrix(_write_and_map([features], folder, len(features)))
    return None


def _folder_with_room(size: int) -> str | Path | None:
    # The folder for temporary files comes second, because it is often held in memory.
    for folder in (cache_folder, tempfile.gettempdir):
        with suppress(OSError):
            if has_room(folder(), size) and os.access(folder(), os.W_OK):
                return folder()
    return None


def _write_and_map(chunks: Iterable[Tensor], folder: str | Path, count: int) -> Array:
    # Written and then mapped, because a full disk kills a process that writes through a map.
    with tempfile.TemporaryFile(dir=folder) as file:
        for chunk in chunks:
            array = chunk.cpu().contiguous().numpy()
            file.write(array.data)
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=(count, array.shape[1]))
