"""A few of a model's outputs, which tell later whether it is still the same model."""

from typing import Any

import numpy as np
from torch import Tensor

from invwidgets.features.extractor import FeatureBatch
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array

_UNTRANSFORMED, _AT_EACH_VALUE = 64, 3


class Samples:
    """Keeps those of the first untransformed items, and of a few other ones for each value."""

    def __init__(self) -> None:
        self.kept: list[tuple[Array, FeatureBatch, Sweep, float | None]] = []
        self._values, self._untransformed = set[tuple[Sweep, float | None]](), list[int]()

    def offer(self, indices: Array, batch: FeatureBatch, sweep: Sweep, value: float | None) -> None:
        """Take what is still wanted of a `batch`; all of it, if it cannot be cut."""
        rows = np.arange(len(indices))
        if value == sweep.identity:
            room = _UNTRANSFORMED - len(self._untransformed)
            rows = rows[~np.isin(indices, self._untransformed)][:room]
            self._untransformed += indices[rows].tolist()
        elif (sweep, value) in self._values:
            return
        else:
            rows = np.roll(rows, -_AT_EACH_VALUE * len(self._values))[:_AT_EACH_VALUE]
            self._values.add((sweep, value))
        if len(rows) and isinstance(batch.outputs, Tensor | None):
            parts: Any = (each if each is None else each[rows] for each in batch)
            indices, batch = indices[rows], FeatureBatch(*parts)
        if len(rows):
            self.kept.append((indices, batch, sweep, value))
