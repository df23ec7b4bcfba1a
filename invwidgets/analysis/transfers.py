"""The transfer matrix of a sweep, grown as transforms arrive."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from invwidgets.analysis.scaling import Scaler
from invwidgets.analysis.schedule import Pause
from invwidgets.analysis.store import Store
from invwidgets.checks import Array
from invwidgets.data.sampling import Sample
from invwidgets.measures.transfer import predict
from invwidgets.similarity.matrix import Matrix
from invwidgets.sparse.path import SparsePath
from invwidgets.sparse.threads import map_on_cores

_KEPT_BYTES = 16 * 2**20


class Transfers:
    """The held-out accuracy of every slot's layers on every slot's features."""

    def __init__(
        self, rows: int, slots: int, sample: Sample, scaler: Scaler, device: torch.device
    ) -> None:
        self.accuracy = np.full((rows, slots, slots), np.nan)  # [λ, fitted at, tested at]
        self._rows, self._scaler, self._device = np.flatnonzero(sample.held_out), scaler, device
        self._truth = sample.codes[self._rows]
        self._paths: dict[int, SparsePath] = {}
        self._features: dict[int, Matrix] = {}
        self._gains: dict[int, float] = {}
        self._kept: Store[Array] = Store(_KEPT_BYTES)

    def add(self, slot: int, path: SparsePath, features: Matrix, gain: float) -> None:
        """Take in one slot, whose layers read features divided by `gain`. The work waits."""
        self._paths[slot], self._features[slot], self._gains[slot] = path, features, gain

    def read(self, slot: int, rows: Array) -> Tensor:
        """Some images' features, as the model gave them."""
        return self._features[slot].read(self._device, rows)

    def update(self, pause: Pause) -> None:
        """Compute the missing cells, with one slot's features in memory at a time."""
        for tested in self._features if len(self._truth) else ():
            missing = [slot for slot in self._paths if np.isnan(self.accuracy[0, slot, tested])]
            if missing:
                pause()
                score = partial(self._score, self.held_out(tested))
                self.accuracy[:, missing, tested] = np.transpose(map_on_cores(score, missing))

    def held_out(self, slot: int) -> Array:
        """The scaled features of the held-out images, (d, images)."""
        columns = self._kept.get(slot)
        if columns is None:
            columns = self._scaler.columns(self.read(slot, self._rows) / self._gains[slot])
            self._kept.put(slot, columns, columns.nbytes)
        return columns

    def _score(self, columns: Array, fitted: int) -> Array:
        return np.mean(predict(self._paths[fitted], columns) == self._truth, axis=1)
