"""Labels of any type, as class indices with names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invwidgets.checks import Array, as_array, finite


@dataclass(frozen=True, eq=False)
class Labels:
    """One class for each image."""

    codes: Array  # (n,) indices into `classes`
    classes: Array  # the distinct labels as given, sorted
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.codes)


def encode_labels(labels: Any, count: int, names: Sequence[Any] | None = None) -> Labels:
    """Check that there are `count` labels of two or more classes. `names` is indexed by label."""
    classes, codes = encode("labels", labels, count)
    if classes.dtype.kind == "f":
        raise ValueError(
            f"Labels must be classes, but they include {classes[classes % 1 != 0][0]:g}. "
            "Use whole numbers or strings."
        )
    if len(classes) < 2:
        raise ValueError(
            f"The labels hold only one class, {classes.tolist()[0]!r}. Sparse layers tell classes "
            "apart, so give images of at least two classes."
        )
    if names is None or not are_indices(classes, len(names)):
        return Labels(codes, classes, tuple(map(str, classes)))
    return Labels(codes, classes, tuple(str(names[label]) for label in classes))


def are_indices(classes: Array, length: int) -> bool:
    """Whether the sorted `classes` can index a list of `length`."""
    return classes.dtype.kind == "i" and bool(classes[0] >= 0 and classes[-1] < length)


def encode(what: str, values: Any, count: int) -> tuple[Array, Array]:
    """The sorted distinct values, and each of the `count` images' index among them."""
    array = as_array(what, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"The {what} must be one value for each image, but have shape {array.shape}. "
            "For one-hot rows, pass their argmax."
        )
    if len(array) != count:
        raise ValueError(
            f"The lengths differ: {count} images but {len(array)} {what}. Give one for each image."
        )
    if count == 0:
        raise ValueError("There are no images. Give images of at least two classes.")
    if array.dtype.kind == "O":
        for index, value in enumerate(array):
            if value is None or str(value) in ("nan", "<NA>"):
                raise ValueError(
                    f"The {what} have a missing value (None or NaN) at index {index}. "
                    "Fill it in, or remove that image."
                )
        array = np.array(array.tolist())
    if array.dtype.kind == "u" or (array.dtype.kind == "f" and not (finite(what, array) % 1).any()):
        array = array.astype(np.int64)
    distinct, codes = np.unique(array, return_inverse=True)
    return distinct, codes.astype(np.int64)
