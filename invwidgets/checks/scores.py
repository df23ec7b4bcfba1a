"""Scores a check's images by its task, as the sequential test asks for them."""

from collections.abc import Sequence

import numpy as np

from invwidgets.checks.task import Task
from invwidgets.data.sampling import first_of_groups
from invwidgets.metrics.verdict import NO_OP_REASON
from invwidgets.validation import Array

_NOTHING_TO_LOSE = "That is no more than your limit, so it has nothing to lose."


class TaskScores:
    """The `Scores` of one task."""

    def __init__(self, task: Task, max_drop: float) -> None:
        self._task, self._images = task, task.images
        self._max_drop = max_drop
        sweep, count = task.images.sweep, len(task.images)
        self.tested: Array = sweep.values != (np.nan if sweep.identity is None else sweep.identity)
        self.reference = np.full(count, np.nan)
        self.swept = np.full((len(sweep), count), np.nan)
        self._done = dict.fromkeys([None, *range(len(sweep))], 0)  # how many images, at each step
        self._changes_pixels = False

    @property
    def groups(self) -> Array:
        """The group of each image, (n,). Copies among those that are scored share theirs."""
        indices = self._images.indices
        groups = np.unique(self._images.group_of[indices], return_inverse=True)[1]
        digests = self._images.reader.inputs.digests(indices[: self._done[None]])
        if len(set(digests)) < len(digests):
            groups[: len(digests)] = groups[first_of_groups(groups[: len(digests)], digests)]
        return groups

    @property
    def scored_reference(self) -> Array:
        """The untransformed scores that are known."""
        return self.reference[: self._done[None]]

    def fill(self, steps: Sequence[int], images: int) -> None:
        """Score the first `images` untransformed and at each of `steps`, one span after another."""
        wanted = [None, *steps]
        for span in self._images.spans(images, min(self._done[step] for step in wanted)):
            for step in wanted:
                if self._done[step] < span.stop:
                    row = self.reference if step is None else self.swept[step]
                    row[span], self._done[step] = self._task.score(span, step), span.stop
            self.swept[~self.tested, span] = self.reference[span]

    def obstacle(self) -> str | None:
        """A sentence on why "within" would mean nothing, by the images so far; or None."""
        reference, images = self.scored_reference, self._images
        self._changes_pixels = self._changes_pixels or any(
            images.reader.inputs.changes_pixels(
                images.indices[: self._done[step]], images.sweep, value
            )
            for step, value in enumerate(images.sweep.values.tolist())
            if self._done[step]
        )
        if not self._changes_pixels:
            return NO_OP_REASON
        if found := self._task.obstacle(reference):
            return found
        return _NOTHING_TO_LOSE if reference.mean() <= self._max_drop else None
