"""Transfer: how accurate the sparse layers of one value are on the features of another."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from invwidgets.data.sampling import Sample
from invwidgets.runtime.devices import map_on_cores
from invwidgets.runtime.lru import LRUCache
from invwidgets.runtime.progress import CancelCheck
from invwidgets.similarity.tiles import Matrix
from invwidgets.sparse.moments import Scaler
from invwidgets.sparse.path import SparsePath, rows_of
from invwidgets.sparse.solver_cpu import kernel
from invwidgets.validation import Array

_CACHE_BYTES = 16 * 2**20


def predict(path: SparsePath, columns: Array) -> Array:
    """The class (k, n) that each sparse layer picks for each image. `columns` (d, n) is float32."""
    rows = rows_of(path)
    starts, features = rows.indptr.astype(np.int64), rows.indices.astype(np.int64)
    return _predict(starts, features, rows.data, path.bias, columns)


@kernel
def _predict(starts: Array, features: Array, weights: Array, bias: Array, columns: Array) -> Array:
    k, classes = bias.shape
    count = columns.shape[1]
    predicted = np.zeros((k, count), np.int64)
    score, best = np.empty(count), np.empty(count)
    for row in range(k):
        winner = predicted[row]
        for label in range(classes):
            for image in range(count):
                score[image] = bias[row, label]
            first, stop = starts[label * k + row], starts[label * k + row + 1]
            rest = stop - (stop - first) % 4
            # Four features at a time, because storing the scores is what takes the time.
            for entry in range(first, rest, 4):
                wa, a = weights[entry], columns[features[entry]]
                wb, b = weights[entry + 1], columns[features[entry + 1]]
                wc, c = weights[entry + 2], columns[features[entry + 2]]
                wd, d = weights[entry + 3], columns[features[entry + 3]]
                for image in range(count):
                    score[image] += wa * a[image] + wb * b[image] + wc * c[image] + wd * d[image]
            for entry in range(rest, stop):
                weight, column = weights[entry], columns[features[entry]]
                for image in range(count):
                    score[image] += weight * column[image]
            for image in range(count):
                wins = (label == 0) | (score[image] > best[image])
                best[image] = score[image] if wins else best[image]
                winner[image] = label if wins else winner[image]
    return predicted


class TransferMatrix:
    """The held-out accuracy of every slot's sparse layers on every slot's features.

    Attributes:
        accuracy: (k, slots, slots), indexed by λ, the slot fitted at and the slot tested at. NaN
            until `update` has computed a cell, and if no image is held out.
    """

    def __init__(
        self, path_length: int, slots: int, sample: Sample, scaler: Scaler, device: torch.device
    ) -> None:
        self.accuracy = np.full((path_length, slots, slots), np.nan)
        self._rows, self._scaler, self._device = np.flatnonzero(sample.held_out), scaler, device
        self._labels = sample.codes[self._rows]
        self._paths: dict[int, SparsePath] = {}
        self._features: dict[int, Matrix] = {}
        self._gains: dict[int, float] = {}
        self._cached_columns: LRUCache[Array] = LRUCache(_CACHE_BYTES)

    def add(self, slot: int, path: SparsePath, features: Matrix, gain: float) -> None:
        """Take in a slot whose path reads `features` (n, d) over `gain`. `update` does the work."""
        self._paths[slot], self._features[slot], self._gains[slot] = path, features, gain

    def update(self, check_cancelled: CancelCheck) -> None:
        """Compute the missing cells, with one slot's features in memory at a time."""
        if len(self._labels) == 0:
            return
        for tested in self._features:
            missing = [slot for slot in self._paths if np.isnan(self.accuracy[0, slot, tested])]
            if missing:
                check_cancelled()
                score = partial(self._score, self._columns(tested))
                self.accuracy[:, missing, tested] = np.transpose(map_on_cores(score, missing))

    def predictions_without_bias(self, slot: int) -> Array:
        """Each held-out image's class in `slot`, by the weights of its densest sparse layer."""
        path = self._paths[slot]
        return predict(replace(path, bias=np.zeros_like(path.bias)), self._columns(slot))[-1]

    def accuracy_of(self, path: SparsePath, slots: int) -> Array:
        """The held-out accuracy (slots,) of the densest sparse layer of any `path`."""
        if len(self._labels) == 0:
            return np.full(slots, np.nan)
        hits = [predict(path, self._columns(slot))[-1] == self._labels for slot in range(slots)]
        return np.mean(hits, 1)

    def _columns(self, slot: int) -> Array:
        """The scaled features of the held-out images, (d, images)."""
        columns = self._cached_columns.get(slot)
        if columns is None:
            features = self._features[slot].read(self._device, self._rows)
            columns = self._scaler.columns(features / self._gains[slot])
            self._cached_columns.put(slot, columns, columns.nbytes)
        return columns

    def _score(self, columns: Array, fitted: int) -> Array:
        return np.mean(predict(self._paths[fitted], columns) == self._labels, axis=1)
