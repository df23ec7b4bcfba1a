"""Working storage for features that are needed again, and may not all fit in memory."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from invwidgets.features.cache import cache_folder, has_room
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
