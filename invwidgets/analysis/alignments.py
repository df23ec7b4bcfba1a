"""The CKA matrix of a sweep, grown as transforms arrive."""

import numpy as np

from invwidgets.analysis.schedule import Pause
from invwidgets.checks import Array
from invwidgets.measures.hsic import (
    Centered,
    alignment,
    feature_form,
    gram_form,
    prefers_gram_form,
)

# The Gram form starts afresh each time, so it waits until there are this many times more slots.
_GROWTH = 3


class Alignments:
    """Linear CKA between the features of all slots."""

    def __init__(self, slots: int, count: int, width: int) -> None:
        self.done = np.zeros(slots, bool)
        self._features: dict[int, Centered] = {}
        self._products = np.full((slots, slots), np.nan)
        self._diagonals = np.zeros((slots, count))
        self._wide = prefers_gram_form(count, width, slots)

    def add(self, slot: int, features: Centered) -> None:
        """Take in one slot's features. The work waits for `update`."""
        self._features[slot] = features
        self._diagonals[slot] = features.diagonal

    def update(self, pause: Pause) -> None:
        """Compute the cells of new slots; all of them, once every slot is in."""
        old = [slot for slot in self._features if self.done[slot]]
        new = [slot for slot in self._features if not self.done[slot]]
        present, slots = len(self._features), len(self.done)
        worth_it = _GROWTH * len(old) <= present <= max(3, slots / _GROWTH) or present == slots
        if not new or (self._wide and not worth_it):
            return
        if self._wide:
            new, old = old + new, []
            products = gram_form([self._features[slot] for slot in new], pause)
        else:
            fresh, known = ([self._features[slot] for slot in part] for part in (new, old))
            products = feature_form(fresh, known, pause)
        self._products[np.ix_(new, new + old)] = products
        self._products[np.ix_(new + old, new)] = products.T
        self.done[new] = True

    def matrix(self, debiased: bool) -> Array:
        """(slots, slots)."""
        return alignment(self._products, self._diagonals, debiased)
