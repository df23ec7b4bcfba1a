"""Features that are read in pieces from wherever they lie: a device, memory or a mapped file."""

import math
import mmap
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invwidgets.validation import Array

ALL = slice(None)


def spans(length: int, size: int) -> list[slice]:
    """Slices of at most `size`, and of nearly one length, that cover `range(length)`."""
    count = max(1, -(-length // max(1, size)))
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]


class Matrix:
    """The rows `indices` of an array or tensor, further axes flattened. It is never changed."""

    def __init__(
        self, values: Array | Tensor, indices: Array | None = None, dtype: torch.dtype | None = None
    ) -> None:
        self._values, self._indices = values, indices
        self.count = len(values if indices is None else indices)
        self.width = math.prod(values.shape[1:])
        single = str(values.dtype).endswith(("float16", "float32"))
        natural = torch.float32 if single else torch.float64
        self.dtype, self.rounding = dtype or natural, torch.finfo(natural).eps

    def read(self, device: torch.device, rows: slice | Array = ALL, columns: slice = ALL) -> Tensor:
        """Some rows and columns, as floats. They may share memory, so must not be written to."""
        rows = rows if self._indices is None else self._indices[rows]
        # Only the part of the second axis that holds the columns is flattened, which may copy it.
        inner, (start, stop, _) = self.width // self._values.shape[1], columns.indices(self.width)
        piece = self._values[rows, start // inner : -(-stop // inner)]
        piece = piece.reshape(len(piece), math.prod(piece.shape[1:]))
        piece = piece[:, start % inner : start % inner + stop - start]
        if isinstance(piece, Tensor):
            return piece.detach().to(device).to(self.dtype)
        dtype = np.float32 if self.dtype == torch.float32 else np.float64
        # One row of a reversed array counts as contiguous, but torch refuses its negative stride.
        flat = np.require(piece, dtype, ["C", "W", "E"]).ravel()
        tensor = torch.from_numpy(flat.reshape(piece.shape)).to(device)
        _release_pages(self._values)
        return tensor


def _release_pages(array: Any) -> None:
    """Pages of a mapped file count as our memory until they are handed back to the file cache."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    # A copy-on-write map would lose its changes.
    shared = isinstance(array, np.memmap) and array.mode != "c"
    if shared and isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)
