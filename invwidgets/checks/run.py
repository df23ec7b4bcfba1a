"""A single check while it runs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from invwidgets.data.sampling import FIRST_LOOK
from invwidgets.options import CheckOptions
from invwidgets.runtime.progress import CancelCheck, never_cancelled
from invwidgets.scores.check import SweepCheck, reference_of
from invwidgets.scores.findings import CheckFindings
from invwidgets.scores.looks import plan_looks
from invwidgets.scores.pausing import Run
from invwidgets.study import Study
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array


class CheckRun(Run[CheckFindings]):
    """Its looks suit only the limit that it is `asked` about."""

    def __init__(self, study: Study, sweep: Sweep, asked: CheckOptions) -> None:
        self.studies, self.suite, self.trial_sweep, self.asked = [study], [sweep], sweep, asked
        self.check: SweepCheck | None = None
        self._before_read: CancelCheck = never_cancelled

    @property
    def passes_left(self) -> int | None:
        return None if self.check is None else self.check.test.images_left

    @property
    def indices(self) -> Array:
        assert self.check is not None
        items = self.check.reference.items
        return np.concatenate([items.indices, items.extras])

    def steps(self, max_drop: float, before_read: CancelCheck) -> Iterator[None]:
        self._before_read = before_read
        check = self.check = self.check or self._set_up()
        while work := check.test.work_for_check():
            check.test.look(work)
            yield
        check.run_controls()
        check.find_examples()

    def find_examples(self) -> None:
        assert self.check is not None
        self.check.find_examples()

    def findings(self, note: str = "") -> CheckFindings:
        assert self.check is not None
        found, reference = (
            self.check.findings(self.studies[0].name, self.passes),
            self.check.reference,
        )
        notes = (
            note,
            self.resumed_note,
            reference.size_note("check", self.passes),
            *reference.notes,
            *found.notes,
        )
        return replace(found, notes=tuple(filter(None, notes)))

    def _set_up(self) -> SweepCheck:
        (study,), (sweep,), asked = self.studies, self.suite, self.asked
        reference = reference_of(study, self.readers[0], sweep, asked, lambda: self._before_read())
        looks = plan_looks(len(reference.items), asked.max_drop, asked.confidence, asked.stop_early)
        limits = replace(reference.limits(sweep, asked.max_drop), min_score=asked.min_score)
        check = SweepCheck(reference, sweep, limits, looks)
        reference.fill(FIRST_LOOK)
        return check
