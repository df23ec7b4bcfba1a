"""The CKA matrix of a sweep, grown as transforms arrive."""

import numpy as np

from invwidgets.analysis.schedule import Pause
from invwidgets.checks import Array
from invwidgets.similarity.hsic import Centered, alignment, feature_form, gram_form, sampled_form
from invwidgets.similarity.matrix import spans

# The Gram form takes time by the square of the images. Past this many, it samples pairs of them.
EXACT_IMAGES, BATCH = 3000, 500

# It also starts afresh each time, so it waits until there are this many times more slots.
_GROWTH = 3


class Alignments:
    """Linear CKA between the features of all slots."""

    def __init__(self, slots: int, count: int, width: int, seed: int) -> None:
        self.done = np.zeros(slots, bool)
        self.error = 0.0  # the largest standard error of a cell
        self._features: dict[int, Centered] = {}
        self._products = np.full((slots, slots), np.nan)
        self._diagonals = np.zeros((slots, count))
        # Whether n × n kernels cost under half of d × d cross-products.
        self._wide = 2 * min(count, EXACT_IMAGES) * (width + 4 * slots) < (slots + 1) * width**2
        self._batches = []
        if self._wide and count > EXACT_IMAGES:
            # The images' own order is stratified, so neighbors in it are no fair sample of pairs.
            order = np.random.default_rng(seed).permutation(count)
            self._batches = [np.sort(order[span]) for span in spans(count, BATCH)]

    def add(self, slot: int, features: Centered) -> None:
        """Take in one slot's features. The work waits for `update`."""
        self._features[slot] = features
        self._diagonals[slot] = features.diagonal

    def update(self, pause: Pause) -> None:
        """Compute the cells of new slots; all of them, once every slot is in."""
        old = [slot for slot in self._features if self.done[slot]]
        new = [slot for slot in self._features if not self.done[slot]]
        present, slots = len(self._features), len(self.done)
        worth_it = _GROWTH * len(old) <= present <= max(9, slots / _GROWTH) or present == slots
        if not new or (self._wide and not worth_it):
            return
        if self._wide:
            new, old = old + new, []
        fresh, known = ([self._features[slot] for slot in part] for part in (new, old))
        if self._batches:
            products, self.error = sampled_form(fresh, pause, self._batches)
        else:
            products = gram_form(fresh, pause) if self._wide else feature_form(fresh, known, pause)
        self._products[np.ix_(new, new + old)] = products
        self._products[np.ix_(new + old, new)] = products.T
        self.done[new] = True

    def matrix(self, debiased: bool) -> Array:
        """(slots, slots)."""
        return alignment(self._products, self._diagonals, debiased)
