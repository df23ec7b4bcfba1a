"""The check of one sweep while it runs."""

import numpy as np

from invwidgets.checks.controls import controls_of
from invwidgets.checks.examples import worst_examples
from invwidgets.checks.findings import CheckFindings, Control, Example
from invwidgets.checks.images import SweepStep
from invwidgets.checks.scores import Reference, SweepScores
from invwidgets.checks.sequential import Look, SequentialTest
from invwidgets.metrics.tolerance import Limits
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array, read_only


class SweepCheck:
    """Holds the scores of one sweep and their sequential `test`, which its owner drives.

    Args:
        baseline: As for `SweepScores`.
    """

    def __init__(
        self,
        reference: Reference,
        sweep: Sweep,
        limits: Limits,
        looks: list[Look],
        baseline: SweepScores | Array | None = None,
    ) -> None:
        self.reference, self._task, self._sweep = reference, reference.task, sweep
        inputs = reference.images.reader.inputs
        self._notes = (*inputs.padding_notes(sweep), *self._task.accept(sweep))
        self._scores = SweepScores(reference, sweep, baseline)
        self.test = SequentialTest(self._scores, limits, looks)
        self._controls: tuple[Control, ...] = ()
        self._examples: tuple[Example, ...] = ()

    def find_examples(self) -> None:
        """Picture the images that lose the most so far."""
        center = self.test.limits.center(self.test.drops)
        self._examples = worst_examples(self._task, self._sweep, self._scores, center)

    def run_controls(self) -> None:
        """Run the controls of the deciding step, if that loses too much and has none yet."""
        limits, drops = self.test.limits, self.test.drops
        step = limits.deciding_step(drops)
        if step is None or limits.against_baseline or drops.mean[step] <= limits.max_drop:
            return
        if step not in (each.step for each in self._current_controls()):
            found = controls_of(self.reference, self._sweep, step, drops)
            self._controls = tuple(found)

    def findings(self, model: str, passes: int, baseline_opening: str = "") -> CheckFindings:
        """What is known so far, of the `model` of that name."""
        task, images, scores = self._task, self.reference.images, self._scores
        limits, drops, count = self.test.limits, self.test.drops, len(images)
        labels, class_codes, class_names = images.data.labels, None, tuple[str, ...]()
        if labels:
            present, class_codes = np.unique(labels.codes[images.indices], return_inverse=True)
            class_names = tuple(labels.names[code] for code in present)
        baseline = _frozen(scores.compared[:, :count]) if limits.against_baseline else None
        return CheckFindings(
            model=model,
            task=task.name,
            description=images.reader.describe(task.description),
            limits=limits,
            drops=drops,
            shortfall=self.test.shortfall,
            opening=task.opening(self.reference.mean) + baseline_opening,
            obstacle=scores.obstacle(),
            indices=_frozen(images.indices),
            reference=_frozen(scores.reference[:count]),
            scores=_frozen(scores.swept[:, :count]),
            baseline=baseline,
            cosine=self._mean_cosines(),
            class_codes=class_codes,
            class_names=class_names,
            examples=self._examples,
            controls=self._current_controls(),
            passes=passes,
            notes=self._notes,
        )

    def _current_controls(self) -> tuple[Control, ...]:
        """The controls, unless their step has been scored on more images since."""
        images = self.test.drops.images
        return tuple(each for each in self._controls if each.images == images[each.step])

    def _mean_cosines(self) -> Array | None:
        """For an embedding, the mean cosine to the untransformed image at each step."""
        if (cosines := self._task.cosines) is None:
            return None
        means = np.where(self.test.limits.axis.changing, np.nan, 1)
        for step in range(len(means)):
            if (at := SweepStep(self._sweep, step)) in cosines:
                means[step] = np.nanmean(cosines[at], dtype=np.float64)
        return read_only(means)


def _frozen(array: Array) -> Array:
    return read_only(array.copy())
