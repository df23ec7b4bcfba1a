"""The check of one sweep while it runs."""

from collections.abc import Callable

import numpy as np

from invwidgets.data.sampling import shuffled
from invwidgets.features.reader import FeatureReader
from invwidgets.options import CheckOptions
from invwidgets.runtime.limits import check_fits
from invwidgets.scores.controls import controls_of
from invwidgets.scores.estimates import Limits
from invwidgets.scores.examples import worst_examples
from invwidgets.scores.findings import CheckFindings, Control, Example
from invwidgets.scores.scoring import Reference, Scoring
from invwidgets.scores.sequential import Look, SequentialTest
from invwidgets.study import Study
from invwidgets.tasks.items import ScoredItems
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array, read_only

_BYTES_OF_A_SCORE = 48  # with what a task keeps beside it, and the copies made for the answer
_NO_FLOOR = (
    "min_score needs labels or masks to be right by. Here the untransformed score is 1 by "
    "definition, so leave it out."
)


def check_size(count: int, steps: int) -> None:
    """Refuse too few images to check, or too many scores at that many `steps`."""
    if count < 2:
        raise ValueError(f"Too few images: {count}. A limit of one point needs at least 368.")
    what = f"The scores of {count:,} images at {steps:,} steps"
    check_fits(what, _BYTES_OF_A_SCORE * count * steps, "Lower samples=, or the sweep's steps=.")


def reference_of(
    study: Study,
    reader: FeatureReader,
    sweep: Sweep,
    options: CheckOptions,
    before_read: Callable[[], None],
    order: Array | None = None,
) -> Reference:
    """Set up the task of a `study`, on its items at the identity of `sweep`.

    They come in a random order, unless another `order` is given.
    """
    if options.min_score is not None and not study.task.uses_targets:
        raise ValueError(_NO_FLOOR)
    order = shuffled(study.order, study.count, study.options.seed) if order is None else order
    items = ScoredItems(reader, sweep, order, study.count, study.order.group_of, before_read)
    scorer = study.task.scorer(items)
    if scorer.doubt:
        raise ValueError(scorer.doubt)
    if options.min_score is not None and not scorer.has_targets:
        raise ValueError(" ".join([_NO_FLOOR, *scorer.notes]))
    return Reference(scorer)


class SweepCheck:
    """Holds the scores of one sweep and their sequential `test`, which its owner drives.

    Args:
        baseline: As for `Scoring`.
    """

    def __init__(
        self,
        reference: Reference,
        sweep: Sweep,
        limits: Limits,
        looks: list[Look],
        baseline: Scoring | Array | None = None,
    ) -> None:
        self.reference, self._sweep, inputs = reference, sweep, reference.items.inputs
        task = reference.scorer.task
        self._notes = (*inputs.notes_on_sweep(sweep), *task.check_sweep(inputs, sweep))
        self._scoring = Scoring(reference, sweep, baseline)
        self.test = SequentialTest(self._scoring, limits, looks)
        self._controls: tuple[Control, ...] = ()
        self._examples: tuple[Example, ...] = ()

    def find_examples(self) -> None:
        """Picture the images that lose the most so far."""
        center, table = self.test.limits.center(self.test.drops), self._scoring.table
        self._examples = worst_examples(self.reference.scorer, self._sweep, table, center)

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
        scorer, items = self.reference.scorer, self.reference.items
        labels, class_codes, class_names = items.data.labels, None, tuple[str, ...]()
        if labels:
            present, class_codes = np.unique(labels.codes[items.indices], return_inverse=True)
            class_names = tuple(labels.names[code] for code in present)
        return CheckFindings(
            model=model,
            task=scorer.task.name,
            description=items.reader.describe(scorer.description),
            limits=self.test.limits,
            drops=self.test.drops,
            shortfall=self.test.shortfall,
            opening=self.reference.opening + baseline_opening,
            obstacle=self._scoring.obstacle(),
            indices=read_only(items.indices.copy()),
            table=self._scoring.snapshot(),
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
