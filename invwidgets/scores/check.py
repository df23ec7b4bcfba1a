"""The check of one sweep while it runs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from invwidgets.data.sampling import shuffled
from invwidgets.features.reader import FeatureReader
from invwidgets.options import CheckOptions
from invwidgets.runtime.limits import check_fits
from invwidgets.scores.controls import controls_of
from invwidgets.scores.evidence import Limits
from invwidgets.scores.examples import worst_examples
from invwidgets.scores.findings import AuditFindings, CheckFindings, Control, Example
from invwidgets.scores.looks import Look
from invwidgets.scores.scoring import Reference, Scoring
from invwidgets.scores.sequential import SequentialTest
from invwidgets.scores.setup import require_sound_setup
from invwidgets.scores.slice_report import leading_slice
from invwidgets.scores.table import Recorded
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
    earlier: AuditFindings | None = None,
) -> Reference:
    """Set up the task of a `study`, on its items at the identity of `sweep`.

    They come in a random order, or else are those that an `earlier` audit took.
    """
    if options.min_score is not None and not study.task.uses_targets:
        raise ValueError(_NO_FLOOR)
    require_sound_setup(study, reader, before_read)
    order = earlier.indices if earlier else shuffled(study.order, study.count, study.options.seed)
    items = ScoredItems(reader, sweep, order, study.count, study.order.group_of, before_read)
    items.is_imposed = earlier is not None
    scorer = study.task.scorer(items)
    if scorer.doubt:
        raise ValueError(scorer.doubt)
    if options.min_score is not None and not scorer.has_targets:
        raise ValueError(" ".join([_NO_FLOOR, *scorer.notes]))
    return Reference(scorer, earlier.all_indices if earlier else None)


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
        baseline: Scoring | Recorded | None = None,
    ) -> None:
        self.reference, self._sweep, inputs = reference, sweep, reference.items.inputs
        task = reference.scorer.task
        self._notes = (*inputs.notes_on_sweep(sweep), *task.check_sweep(inputs, sweep))
        self._scoring, self._baseline = Scoring(reference, sweep, baseline), baseline
        self.test = SequentialTest(self._scoring, limits, looks)
        self._controls: tuple[Control, ...] = ()
        self._examples: tuple[Example, ...] = ()

    def find_examples(self) -> None:
        """Picture the images that lose the most: those of a slice, if the answer starts with it."""
        evidence, members, rows = self.test.evidence, self.test.members, None
        if members and (leading := leading_slice(evidence)):
            rows = members.rows[members.codes == leading.code]
        table = self._scoring.table(rows)
        rows = np.arange(len(table)) if rows is None else rows
        other = self._baseline.reference.scorer if isinstance(self._baseline, Scoring) else None
        # They come from the values that break the model, or else from those that may.
        tested, is_scored = evidence.limits.tested, ~np.isnan(table.changes).all(1)
        kinds = evidence.breaks & is_scored, tested & ~evidence.holds & is_scored, tested
        steps = next(each for each in kinds if each.any() or each is tested)
        table = replace(table, swept=np.where(steps[:, None], table.swept, np.nan))
        self._examples = worst_examples(
            self.reference.scorer, self._sweep, table, rows, evidence.center, other
        )

    def run_controls(self) -> None:
        """Run the controls of the deciding step, if that loses too much and has none yet."""
        evidence = self.test.evidence
        limits, drops, step = evidence.limits, evidence.drops, evidence.deciding_step
        if step is None or limits.against_baseline or drops.mean[step] <= limits.max_drop:
            return
        if step not in (each.step for each in self._current_controls()):
            found = controls_of(self.reference, self._sweep, step, drops)
            self._controls = tuple(found)

    def findings(
        self, model: str, passes: int, baseline_opening: str = "", kept: Array | None = None
    ) -> CheckFindings:
        """What is known so far of the `model` of that name, with all scores of the `kept` rows."""
        scorer, items = self.reference.scorer, self.reference.items
        evidence = self._scoring.explained(self.test.evidence)
        return CheckFindings(
            model=model,
            task=scorer.task.name,
            description=items.reader.describe(scorer.description),
            **vars(evidence),
            opening=self.reference.opening + baseline_opening,
            obstacle=self._scoring.obstacle(),
            indices=read_only(items.indices.copy()),
            available=len(items.data),
            table=self._scoring.table(),
            recorded=None if kept is None else self._scoring.recorded(kept),
            examples=self._examples,
            controls=self._current_controls(),
            passes=passes,
            notes=self._notes,
        )

    def _current_controls(self) -> tuple[Control, ...]:
        """The controls, unless their step has been scored on more images since."""
        images = self.test.evidence.drops.images
        return tuple(each for each in self._controls if each.images == images[each.step])
