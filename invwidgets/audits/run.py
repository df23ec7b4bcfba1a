"""An audit while it runs: which sweep gets the next passes."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from invwidgets.audits import baseline as pairing
from invwidgets.audits.findings import AuditFindings, Row
from invwidgets.audits.result import Audit
from invwidgets.audits.storage import FORMAT, load_audit
from invwidgets.audits.suite import checked_suite, has_own_reference, key_of, why_inapplicable
from invwidgets.checks.inputs import CheckInputs, general_notes
from invwidgets.checks.run import SweepCheck
from invwidgets.checks.scores import Reference, SweepScores
from invwidgets.checks.sequential import FIRST_LOOK, Work, plan_looks
from invwidgets.data.bands import MisfitError
from invwidgets.data.dataset import BrokenImageError
from invwidgets.metrics.tolerance import Limits, percent
from invwidgets.models.names import model_name
from invwidgets.notes import Note, kind_of
from invwidgets.runtime import container
from invwidgets.runtime.progress import CancelCheck, never_cancelled
from invwidgets.transforms.sweep import Sweep, Untransformed, axis_of
from invwidgets.validation import Array, read_only

# Every sweep reads the same images, so more of them stay decoded than in a single check.
_DECODED_BYTES = 256 * 2**20
# The search for a row's mildest failure ends once the row has had this share of its full work.
_CHEAP = 1 / 8


class Stage(IntEnum):
    """What passes are spent on. No row goes on while another is at an earlier stage."""

    LABELS = 0
    BREAKS = 1
    CONTROLS = 2
    SAFE_RANGES = 3


@dataclass(eq=False)
class _RunningRow:
    sweep: Sweep
    summary: Row  # its findings are as of the last snapshot
    check: SweepCheck | None = None
    has_own_reference: bool = False
    scored: int = 0  # transformed images, whether from the model or the cache
    passes: int = 0
    has_changed: bool = True


class AuditRun:
    """Making one checks the `arguments` of `audit`, and copies the models. `steps` does the work.

    Attributes:
        models: The model, and the baseline if that is a model too.
        stage: What the latest step was spent on.
    """

    def __init__(self, arguments: Mapping[str, Any], private: bool = False) -> None:
        self.suite = checked_suite(arguments["sweeps"], arguments["layout"])
        baseline = arguments["baseline"]
        self._earlier = baseline._findings if isinstance(baseline, Audit) else None
        if isinstance(baseline, str | os.PathLike) and container.format_of(baseline) == FORMAT:
            self._earlier = load_audit(baseline)
        models, self._baseline_name = [arguments["model"]], None
        if self._earlier:
            pairing.check_earlier_audit(self._earlier, self.suite)
            self._baseline_name = self._earlier.model
        elif baseline is not None:
            models, self._baseline_name = [*models, baseline], model_name(baseline)
        steps = len(models) * sum(map(len, self.suite))
        usual_count = self._earlier.samples if self._earlier else None
        self.inputs = inputs = CheckInputs(arguments, steps, _DECODED_BYTES, private, usual_count)
        self.models = list(map(inputs.prepared, models))
        self.stage, self._max_drop = Stage.LABELS, inputs.max_drop
        self._references, self._rows = list[Reference](), list[_RunningRow]()
        self._images_key = ""
        self._before_read: CancelCheck = never_cancelled

    @property
    def has_untransformed_row(self) -> bool:
        """Whether the untransformed score is tested too, against a baseline or a floor."""
        return self._baseline_name is not None or self.inputs.min_score is not None

    @property
    def passes(self) -> int:
        """How many images have gone through the models."""
        return sum(each.images.reader.extractor.passes for each in self._references)

    def steps(
        self, max_drop: float, before_read: CancelCheck, safe_ranges: bool = False
    ) -> Iterator[None]:
        """Work toward the answer at `max_drop`, and yield after each look.

        `before_read` may raise to cancel. Another call goes on from there, also with another limit.
        """
        self._max_drop, self._before_read = max_drop, before_read
        if not self._rows:
            self._set_up()
        plans = {
            row: self._plan(row, safe_ranges)
            for row in self._rows
            if row.check and not row.summary.error
        }
        turns = dict.fromkeys(plans, (Stage.LABELS, 0))
        while turns:
            row = min(turns, key=turns.__getitem__)
            self.stage, turn = turns[row][0], None
            with self._working_on(row):
                turn = next(plans[row], None)
            if turn is None:
                del turns[row]
            else:
                turns[row] = turn
            yield
        for row in self._rows:  # The reference that they share may have grown.
            row.has_changed = True

    def findings(self) -> AuditFindings:
        """What is known so far. Call it between two steps."""
        inputs, (reference, *others) = self.inputs, self._references
        compared = ""
        if self._baseline_name is not None:
            scores = others[0].scores if others else self._earlier_scores("untransformed")[0]
            compared = f" The baseline scores {percent(scores[: reference.done].mean())}."
        for each in self._rows:
            if each.check and each.has_changed:
                found = each.check.findings(inputs.name, each.passes, compared)
                each.summary, each.has_changed = replace(each.summary, findings=found), False
        notes = general_notes(reference)
        for other in others:
            notes += tuple(
                Note(f"The baseline: {n}", kind_of(n))
                for n in general_notes(other)
                if n not in notes
            )
        images = reference.images
        return AuditFindings(
            model=inputs.name,
            baseline=self._baseline_name,
            description=images.reader.describe(reference.task.description),
            opening=reference.task.opening(reference.mean) + compared,
            rows=tuple(each.summary for each in self._rows),
            max_drop=self._max_drop,
            confidence=inputs.confidence,
            samples=inputs.count,
            reference=read_only(reference.scores[: len(images)].copy()),
            images_key=self._images_key,
            scoring=pairing.scoring_of(reference.task),
            passes=self.passes,
            notes=(
                f"The audit had {len(images):,} of {len(inputs.images):,} images to choose from, "
                f"and made {self.passes:,} passes.",
                *notes,
            ),
        ).at_limit(self._max_drop)

    def _set_up(self) -> None:
        inputs, untransformed = self.inputs, Untransformed()
        for model in self.models[len(self._references) :]:
            reader = inputs.reader(model, untransformed)
            self._references.append(inputs.reference(reader, untransformed, self._check_cancelled))
        reference = self._references[0]
        self._check_pairing()
        for each in self._references:
            each.fill(FIRST_LOOK if inputs.stop_early else inputs.count)
        if not inputs.stop_early:
            self._images_key = pairing.images_key(reference.images)

        sweeps = [untransformed] * self.has_untransformed_row + self.suite
        rows = [_RunningRow(sweep, Row(name=sweep.name, key=key_of(sweep))) for sweep in sweeps]
        for row in rows:
            row.summary = replace(
                row.summary, inapplicable=why_inapplicable(row.sweep, reference.images)
            )
        limits = {}
        for row in (row for row in rows if not row.summary.inapplicable):
            with self._working_on(row):
                row.has_own_reference = has_own_reference(row.sweep, reference.images.reader)
                limits[row] = self._limits(row)
        tests = sum(own.tests for own in limits.values())
        for row, own in limits.items():
            with self._working_on(row):
                row.check = self._start(row, replace(own, other_tests=tests - own.tests))
        self._rows = rows

    def _check_pairing(self) -> None:
        reference, *others = self._references
        if self._baseline_name is None:
            return
        if self.inputs.extraction.skip_broken:  # Which images are taken is known only once read.
            for each in self._references:
                list(each.images.spans())
        old = self._earlier.scoring if self._earlier else pairing.scoring_of(others[0].task)
        pairing.check_same_scoring(pairing.scoring_of(reference.task), old)
        pairing.check_same_images(reference.images, self._earlier or others[0].images)

    def _limits(self, row: _RunningRow) -> Limits:
        axis, is_compared = axis_of(row.sweep), self._baseline_name is not None
        has_floor = row.has_own_reference or isinstance(row.sweep, Untransformed)
        return Limits(
            axis=axis,
            tested=axis.changing | is_compared,
            max_drop=self._max_drop,
            min_score=self.inputs.min_score if has_floor else None,
            against_baseline=is_compared,
        )

    def _start(self, row: _RunningRow, limits: Limits) -> SweepCheck:
        inputs, references, sweep = self.inputs, self._references, row.sweep
        readers = [each.images.reader for each in references]
        if row.has_own_reference:
            references = [inputs.reference(each, sweep, self._check_cancelled) for each in readers]
            references[0].fill(FIRST_LOOK)
        baseline: SweepScores | Array | None = None
        if len(references) > 1:
            baseline = SweepScores(references[1], sweep)
        elif self._earlier:
            baseline = self._earlier_scores(sweep.name, len(references[0].scores))
        # The looks must not depend on the limit, which a slider may move.
        looks = plan_looks(len(references[0].images), 1, inputs.confidence, inputs.stop_early)
        return SweepCheck(references[0], sweep, limits, looks, baseline)

    def _earlier_scores(self, name: str, count: int | None = None) -> Array:
        assert self._earlier is not None
        return pairing.earlier_scores(self._earlier, name, count or len(self._earlier.reference))

    def _plan(self, row: _RunningRow, safe_ranges: bool) -> Iterator[tuple[Stage, int]]:
        """Does one row's work. Before each piece it yields its stage, and its total cost after it.

        The row that would then have cost least goes first, so cheap answers come early.
        """
        assert row.check is not None
        check, test = row.check, row.check.test
        test.limits = replace(test.limits, max_drop=self._max_drop)
        budget = int(_CHEAP * np.sum(test.limits.tested) * len(check.reference.images))

        def take(stage: Stage, work: Work) -> Iterator[tuple[Stage, int]]:
            yield stage, (scored := row.scored + test.cost_of(work))
            test.look(work)
            row.scored = scored

        while work := test.work_for_label():
            yield from take(Stage.LABELS, work)
        row.summary = replace(row.summary, settled_at=self._max_drop)
        check.find_examples()
        # A further look may take back a failure that was only just shown.
        while work := test.work_for_label() or test.work_for_breaks(budget - row.scored):
            yield from take(Stage.BREAKS, work)
        yield Stage.CONTROLS, row.scored
        check.run_controls()
        while safe_ranges and (work := test.work_for_safe_range()):
            yield from take(Stage.SAFE_RANGES, work)
        check.run_controls()
        check.find_examples()

    @contextmanager
    def _working_on(self, row: _RunningRow) -> Iterator[None]:
        """Count the passes inside as the row's. An error of its transform ends that row alone."""
        passes, shared = self.passes, sum(each.done for each in self._references)
        row.has_changed = True
        try:
            yield
        except (CancelledError, BrokenImageError, MisfitError):
            raise
        except Exception as error:
            row.summary = replace(row.summary, error=f"{type(error).__name__}: {error}")
            # A failure that is already shown stands, whatever went wrong at another value.
            if not (row.check and row.check.test.limits.breaks(row.check.test.drops).any()):
                row.summary, row.check = replace(row.summary, findings=None), None
        finally:
            shared = sum(each.done for each in self._references) - shared
            row.passes += max(0, self.passes - passes - shared)

    def _check_cancelled(self) -> None:
        self._before_read()
