"""One image at any value of a sweep, scored as a check would score it."""

from copy import copy
from typing import NamedTuple

import numpy as np

from invwidgets.data.dataset import Dataset
from invwidgets.runtime.progress import CancelCheck
from invwidgets.tasks.base import Scorer, Shown
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.values import SCORE
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.sweep import Sweep, axis_of, spaced

_STOPS, _SIDE = 21, 420


class Seen(NamedTuple):
    """What a model makes of one image at one value."""

    score: float
    shown: Shown


class Watcher:
    """Runs a model's twin on single images, so that it never waits for another task's batch."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._reader = scorer, scorer.items.reader.twin()

    def watch(self, data: Dataset, index: int, sweep: Sweep, before_read: CancelCheck) -> "Watched":
        """Follow the image at `index` of some `data`, which may be other than the scorer's."""
        given, places = self._scorer, np.array([index])
        if data.items is given.items.data.items:
            rows = np.flatnonzero(given.items.indices == index)
            if len(rows) or len(given.spare(places)):
                items = given.items.read_by(self._reader, sweep, before_read)
                items.extras = places[len(rows) :]
                return Watched(given.on(items), int(rows[0]) if len(rows) else len(items))
        alone = copy(data.part(places, data.origin))
        vars(alone).update(labels=None, targets=None, slicings=())
        first = np.zeros(1, np.int64)
        items = ScoredItems(self._reader.on(alone), sweep, first, 1, first, before_read)
        return Watched(given.without_targets(items), 0)


class Watched:
    """One image under the reference sweep of a `scorer`'s items. Each step runs the model once.

    Attributes:
        seen: By step.
    """

    def __init__(self, scorer: Scorer, row: int) -> None:
        self.scorer, self._rows, self.seen = scorer, np.array([row]), dict[int, Seen]()
        scorer.task.check_sweep(scorer.items.inputs, scorer.items.reference_sweep)

    def at(self, step: int) -> Seen:
        """The image's score and the model's answer at one `step`."""
        scorer, rows, sweep = self.scorer, self._rows, self.scorer.items.reference_sweep
        if step not in self.seen:
            if np.isnan(scorer.values.get(SCORE, None, rows)[0]):
                scorer.values.put(SCORE, None, rows, np.ravel(scorer.score_reference(rows)))
            at = SweepStep(sweep, step) if axis_of(sweep).changing[step] else None
            outputs = scorer.items.kept(("one", at), rows, lambda: scorer.items.outputs(rows, at))
            if at is not None:
                scorer.values.put(SCORE, at, rows, np.ravel(scorer.score(rows, outputs, at)))
            score = float(scorer.values.get(SCORE, at, rows)[0])
            self.seen[step] = Seen(score, scorer.shown(int(rows[0]), at, outputs, _SIDE))
        return self.seen[step]


def with_finer_steps(sweep: Sweep) -> Sweep:
    """A built-in `sweep` with more values between its own, so that a slider moves smoothly."""
    if not isinstance(sweep.fn, Operation) or sweep.fn.kind.words or len(sweep) >= _STOPS:
        return sweep
    own = sweep.values
    more = spaced(own.min(), own.max(), _STOPS).round(0 if sweep.fn.kind.integer else 12)
    is_apart = np.abs(more[:, None] - own).min(1) > np.ptp(own) / (2 * _STOPS)
    values = np.union1d(own, more[is_apart].astype(own.dtype))
    return Sweep(sweep.fn, values, sweep.name, sweep.unit, sweep.identity)
