"""Where features wait for CKA and transfer, which need those of every transform."""

import tempfile
from contextlib import suppress

import numpy as np
from torch import Tensor

from invwidgets.analysis.disk import cache_folder, has_room
from invwidgets.data.limits import check_fits
from invwidgets.models.devices import free_bytes
from invwidgets.similarity.matrix import Matrix

MEMORY_BYTES = 64 * 2**20


class Shelf:
    """Keeps features on their GPU while it has room, then in memory, and then in nameless files."""

    def __init__(self) -> None:
        self._on_device = self._in_memory = 0

    def keep(self, features: Tensor) -> Matrix:
        """`features`, for as long as the result is held."""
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


def _spill(features: Tensor) -> Matrix | None:
    array = features.contiguous().numpy()
    # The folder for temporary files comes second, because it is often held in memory.
    for folder in (cache_folder, tempfile.gettempdir):
        with suppress(OSError):
            if has_room(folder(), array.nbytes):
                with tempfile.TemporaryFile(dir=folder()) as file:
                    file.write(array.data)
                    file.flush()
                    return Matrix(np.memmap(file, array.dtype, "r", shape=array.shape))
    return None
