"""A sweep's matrix by a measure other than CKA, grown as transforms arrive."""

from itertools import product

import numpy as np

from invwidgets.analysis.schedule import Pause
from invwidgets.analysis.shelf import Shelf
from invwidgets.similarity.hsic import Centered
from invwidgets.similarity.matrix import Matrix
from invwidgets.similarity.subspaces import Directions, directions
from invwidgets.similarity.table import Scorer


class Likenesses:
    """SVCCA, PWCCA or Procrustes between the features of all slots."""

    def __init__(self, slots: int, measure: str, shelf: Shelf) -> None:
        self.matrix, self.scorer = np.full((slots, slots), np.nan), Scorer(measure)
        self._shelf, self._known = shelf, np.zeros((slots, slots), bool)
        self._features: dict[int, Centered] = {}
        self._kept: dict[int, list[Matrix]] = {}

    def add(self, slot: int, features: Centered) -> None:
        """Take in one slot's features. The work waits for `update`."""
        self._features[slot] = features

    def update(self, pause: Pause) -> None:
        """Compute the missing cells."""
        for i, j in product(self._features, repeat=2):
            if not self._known[i, j]:
                pause()
                self.matrix[i, j] = self.scorer.of_directions(self._of(i), self._of(j))
                self._known[i, j] = True
                if self.scorer.measure != "pwcca":  # That one weights by one side.
                    self.matrix[j, i], self._known[j, i] = self.matrix[i, j], True

    def _of(self, slot: int) -> Directions:
        features = self._features[slot]
        if slot not in self._kept:
            parts = directions(features, self.scorer.measure)
            self._kept[slot] = [self._shelf.keep(part) for part in parts if part is not None]
        return Directions(*(part.read(features.device) for part in self._kept[slot]))
