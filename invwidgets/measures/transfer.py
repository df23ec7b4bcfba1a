"""Applies sparse layers to the features of other transforms."""

import numpy as np

from invwidgets.checks import Array
from invwidgets.sparse.compiled import kernel
from invwidgets.sparse.path import SparsePath, rows_of


def predict(path: SparsePath, columns: Array, bias: Array | None = None) -> Array:
    """The class that each layer picks for each image, (k, n). `columns` is (d, n), float32."""
    rows = rows_of(path)
    return _predict(
        rows.indptr.astype(np.int64),
        rows.indices.astype(np.int64),
        rows.data,
        path.bias if bias is None else bias,
        columns,
    )


@kernel
def _predict(starts: Array, features: Array, weights: Array, bias: Array, columns: Array) -> Array:
    k, classes = bias.shape
    count = columns.shape[1]
    chosen = np.zeros((k, count), np.int64)
    score, best = np.empty(count), np.empty(count)
    for row in range(k):
        winner = chosen[row]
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
    return chosen
