"""Rows that are parts of images, such as pixels or boxes, of which each image gives a few."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from invwidgets.data.sampling import Sample
from invwidgets.validation import Array


class PartRows:
    """Made from the class `codes` (n, places) of a `sample`'s parts, negative where there is none.

    With fewer than two classes it raises the `complaint`.

    Attributes:
        rows: For each part its image, with that image's group and sides, and its class.
        names: Those of the classes that have parts.
    """

    def __init__(self, sample: Sample, codes: Array, names: Sequence[str], complaint: str) -> None:
        self._is_taken = codes >= 0
        classes, codes = np.unique(codes[self._is_taken], return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"{complaint} Narrow the range, or use check().")
        self.names = tuple(names[each] for each in classes)
        images = sample.part(np.nonzero(self._is_taken)[0])
        self.rows = replace(images, codes=codes, class_sizes=np.bincount(codes))

    def taken(self, features: Tensor) -> Tensor:
        """The rows (r, d) among the `features` (n, places, d) of those parts."""
        return features.flatten(0, 1)[np.flatnonzero(self._is_taken)]
