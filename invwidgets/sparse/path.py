"""A path of sparse linear layers, one for each λ."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from invwidgets.validation import Array


@dataclass(frozen=True, eq=False, repr=False)
class SparsePath:
    """Sparse linear layers, from the sparsest to the densest.

    Attributes:
        lambdas: (k,), falling.
        bias: (k, classes).
        converged: (k,), whether each sparse layer meets the optimality conditions.
    """

    lambdas: Array
    bias: Array
    converged: Array
    _rows: csr_array  # (classes · k, d): each class's k rows lie together

    @property
    def weights(self) -> Array:
        """A new dense array (k, classes, d), with classes in the sorted order of their labels."""
        k, classes = self.bias.shape
        return np.ascontiguousarray(self._rows.toarray().reshape(classes, k, -1).swapaxes(0, 1))

    def __repr__(self) -> str:
        k, classes = self.bias.shape
        state = "" if self.converged.all() else ", not converged"
        return f"<SparsePath: {k} λ × {classes} classes × {self._rows.shape[1]} features{state}>"


def rows_of(path: SparsePath) -> csr_array:
    """The weights in sparse form; row `label * k + row` is one class at one λ."""
    return path._rows


def class_weights(path: SparsePath, label: int) -> Array:
    """One class's weights, (k, d)."""
    rows, k = path._rows, len(path.lambdas)
    bounds = rows.indptr[label * k : (label + 1) * k + 1]
    span = slice(bounds[0], bounds[-1])
    dense = np.zeros((k, rows.shape[1]))
    dense[np.repeat(np.arange(k), np.diff(bounds)), rows.indices[span]] = rows.data[span]
    return dense


def features_used(path: SparsePath) -> Array:
    """The number of features that a class uses at each λ, on average; (k,)."""
    return np.diff(path._rows.indptr).reshape(-1, len(path.lambdas)).mean(0)
