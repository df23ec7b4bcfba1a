"""Scores a check's images by its task, as the sequential test asks for them."""

from collections.abc import Sequence

import numpy as np

from invwidgets.checks.images import SweepStep
from invwidgets.checks.task import Task
from invwidgets.data.sampling import first_of_groups
from invwidgets.metrics.verdict import NO_OP_REASON
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array


class Reference:
    """One model's scores of the untransformed images, which any number of sweeps can share.

    Attributes:
        scores: (n,); NaN where not yet computed.
        done: How many images are scored.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.images = task, task.images
        self.scores, self.done = np.full(len(task.images), np.nan), 0
        self._groups: Array | None = None

    @property
    def mean(self) -> float:
        """The mean of the scores that are known."""
        return float(self.scores[: self.done].mean())

    @property
    def groups(self) -> Array:
        """The group of each image, (n,). Copies among those that are scored share theirs."""
        indices = self.images.indices
        if self._groups is None or len(self._groups) != len(indices):
            groups = np.unique(self.images.group_of[indices], return_inverse=True)[1]
            digests = self.images.reader.inputs.digests(indices[: self.done])
            if len(set(digests)) < len(digests):
                groups[: self.done] = groups[first_of_groups(groups[: self.done], digests)]
            self._groups = groups
        return self._groups

    def fill(self, images: int) -> None:
        """Score the first `images`."""
        for span in self.images.spans(images, self.done):
            self.scores[span] = self.task.score(span, None)
            self.done, self._groups = span.stop, None


class SweepScores:
    """The `Scores` of one model under one sweep.

    Args:
        baseline: What the scores are compared with in place of the reference's: another model's
            scores under the same sweep, or all of those (τ, n).
    """

    def __init__(
        self, reference: Reference, sweep: Sweep, baseline: "SweepScores | Array | None" = None
    ) -> None:
        self._reference, self._images, self._sweep = reference, reference.images, sweep
        self._baseline = baseline if isinstance(baseline, SweepScores) else None
        self._changing, self._changes_pixels = axis_of(sweep).changing, False
        self._done = np.zeros(len(sweep), int)  # how many images, at each step
        self.reference = reference.scores
        self.swept: Array = np.full((len(sweep), len(self.reference)), np.nan)
        compared = baseline.swept if isinstance(baseline, SweepScores) else baseline
        self.compared = np.broadcast_to(
            self.reference if compared is None else compared, self.swept.shape
        )

    @property
    def groups(self) -> Array:
        """The group of each image, (n,)."""
        return self._reference.groups

    def fill(self, steps: Sequence[int], images: int) -> None:
        """Score the first `images` untransformed and at each of `steps`, one span after another."""
        wanted = [step for step in steps if self._changing[step]]
        for span in self._images.spans(images, min([self._reference.done, *self._done[wanted]])):
            self._reference.fill(span.stop)
            for step in wanted:
                if self._done[step] < span.stop:
                    at = SweepStep(self._sweep, step)
                    self.swept[step, span] = self._reference.task.score(span, at)
                    self._done[step] = span.stop
        self.swept[~self._changing] = self.reference
        if self._baseline:
            self._baseline.fill(steps, images)

    def obstacle(self) -> str | None:
        """A sentence on why "within" would mean nothing, by the images so far; or None."""
        images, reference = self._images, self._reference
        self._changes_pixels = self._changes_pixels or any(
            images.reader.inputs.changes_pixels(images.indices[:done], self._sweep, value)
            for done, value in zip(self._done, self._sweep.values.tolist(), strict=True)
            if done
        )
        if self._done.any() and not self._changes_pixels:
            return NO_OP_REASON
        return reference.task.obstacle(reference.scores[: reference.done])
