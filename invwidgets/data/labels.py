"""One class for each image: numbering the classes, and refusing labels that are none."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from invwidgets.validation import Array, as_array, finite

# An empty cell as programs write it, or a spreadsheet's error in any language.
_MISSING = re.compile(r"|NA|na|NaT|(?i:<na>|n/a|n\.a\.|nan|null|#n/?[avd]|#\S+[!?]|err:\d+)|#{3,}")


@dataclass(frozen=True, eq=False)
class Labels:
    """One class for each image."""

    codes: Array  # (n,) indices into `classes`
    classes: Array  # the distinct labels as given, sorted
    names: tuple[str, ...]
    origin: Literal["given", "folders", "table"] = "given"

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def of(cls, labels: Any, count: int, origin: Any = "given") -> "Labels":
        """Each distinct one of `count` labels as a class."""
        classes, codes = encode("labels", labels, count)
        return cls(codes, classes, tuple(map(str, classes)), origin)


def is_missing(text: str) -> bool:
    """Whether `text` stands for no value at all."""
    return _MISSING.fullmatch(text) is not None


def encode_labels(labels: Any, count: int, names: Sequence[Any] | None = None) -> Labels:
    """Number the classes of `count` labels or one-hot rows. `names` is indexed by label."""
    if isinstance(labels, list | tuple) and len({np.size(each) for each in labels[:1000]}) > 1:
        raise ValueError('The images have several labels, or none. Pass task="multilabel".')
    array = as_array("labels", labels)
    if array.ndim == 2 and array.shape[1] > 1 and np.isin(array, (0, 1)).all():
        for index in np.flatnonzero(array.sum(1) != 1)[:1]:
            raise ValueError(
                f"The one-hot labels give image {index} {array[index].sum():g} classes. Give each "
                'image one, or for a model of several labels pass task="multilabel".'
            )
        array = np.array(getattr(labels, "columns", range(array.shape[1])))[array.argmax(1)]
    found = Labels.of(array, count)
    classes = found.classes
    if classes.dtype.kind == "f":
        raise ValueError(
            f"Labels must be classes, but they include {classes[classes % 1 != 0][0]:g}. "
            "Use whole numbers or strings, or pass task=iw.tasks.Regression(tolerance=ERROR)."
        )
    for code, name in enumerate(found.names):
        if is_missing(name.strip()):
            raise ValueError(
                f"The label at index {np.argmax(found.codes == code)} is {name!r}, which marks a "
                "missing value. Fill it in, or remove that image. If it is a class, rename it."
            )
    if names is None or not are_indices(classes, len(names)):
        return found
    return Labels(found.codes, classes, tuple(str(names[label]) for label in classes))


def check_two_classes(labels: Labels) -> Labels:
    """Return `labels` if sparse layers can be fitted to them."""
    if len(labels.classes) < 2:
        raise ValueError(
            f"The labels hold only one class, {labels.classes.tolist()[0]!r}. Sparse layers tell "
            "classes apart, so give images of at least two classes."
        )
    return labels


def are_indices(classes: Array, length: int) -> bool:
    """Whether the sorted `classes` can index a list of `length`."""
    return classes.dtype.kind == "i" and bool(classes[0] >= 0 and classes[-1] < length)


def encode(what: str, values: Any, count: int) -> tuple[Array, Array]:
    """The sorted distinct values, and each of the `count` images' index among them."""
    if isinstance(values, str):
        raise TypeError(
            f"The {what} must be one value for each image, and not a name. Of a data frame, pass "
            f"the column itself: frame[{values!r}]."
        )
    array = as_array(what, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"The {what} must be one value for each image, but have shape {array.shape}. "
            "For rows of scores, pass their argmax."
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
