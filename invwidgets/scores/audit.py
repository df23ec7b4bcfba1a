"""An audit while it runs: which sweep gets the next passes."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from invwidgets.data.dataset import DataError
from invwidgets.data.sampling import FIRST_LOOK
from invwidgets.features.reader import FeatureReader
from invwidgets.models.adapters import Model, model_name
from invwidgets.notes import Note, kind_of
from invwidgets.options import CheckOptions, StudyOptions
from invwidgets.runtime.hashing import content_digest
from invwidgets.runtime.progress import CancelCheck, never_cancelled
from invwidgets.scores import baseline as pairing
from invwidgets.scores.check import SweepCheck, check_size, reference_of
from invwidgets.scores.evidence import Limits
from invwidgets.scores.examples import preview_of
from invwidgets.scores.findings import AuditFindings, PreviewFindings, Row
from invwidgets.scores.looks import plan_looks
from invwidgets.scores.pausing import Run
from invwidgets.scores.scoring import Reference, Scoring
from invwidgets.scores.sequential import Work
from invwidgets.scores.setup import require_suited_preprocess
from invwidgets.scores.suite import checked_suite, has_own_reference, key_of, why_inapplicable
from invwidgets.scores.table import Recorded
from invwidgets.study import Study, open_study, read_data, sample_size
from invwidgets.tasks.base import Scorer
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.sweep import Sweep, Untransformed
from invwidgets.validation import Array, read_only
from invwidgets.wording import percent

# Every sweep reads the same images, so more of them stay decoded than in a single check.
_DECODED_BYTES = 256 * 2**20
# The search for a row's mildest failure ends once the row has had this share of its full work.
_CHEAP = 1 / 8


class Stage(IntEnum):
    """What passes are spent on. No row goes on while another is at an earlier stage."""

    ENDS = 0
    LABELS = 1
    BREAKS = 2
    CONTROLS = 3
    SAFE_RANGES = 4


@dataclass(eq=False)
class _RunningRow:
    sweep: Sweep
    summary: Row  # its findings are as of the last snapshot
    check: SweepCheck | None = None
    has_own_reference: bool = False
    scored: int = 0  # transformed images, whether from the model or the cache
    passes: int = 0
    kept: Array | None = None  # as the audit's, if it has its own reference
    has_changed: bool = True


class AuditRun(Run[AuditFindings]):
    """Making one checks the arguments of `audit`, and copies the models. `steps` does the work.

    Args:
        names: What to call the model and the baseline, where not None.
        private: Whether to copy the user's arrays, since the work may outlast the call.

    Attributes:
        stage: What the latest step was spent on.
    """

    def __init__(
        self,
        model: Model,
        data: Any,
        sweeps: Any,
        baseline: Model | AuditFindings | None,
        options: StudyOptions,
        asked: CheckOptions,
        names: tuple[str | None, str | None] = (None, None),
        private: bool = False,
    ) -> None:
        dataset = read_data(data, options, private).unread(_DECODED_BYTES)
        self.suite, self.asked = checked_suite(sweeps, dataset), asked
        self._earlier = baseline if isinstance(baseline, AuditFindings) else None
        self.baseline_name, self._notes = None, tuple[str, ...]()
        count = sample_size(model, dataset, options)
        if self._earlier:
            self._notes = pairing.check_earlier_audit(self._earlier, self.suite)
            count = pairing.earlier_samples(self._earlier, dataset, options.samples)
            self.baseline_name = names[1] or self._earlier.model
            self.key = self.baseline_name, content_digest(_scores_of(self._earlier))
        elif baseline is not None:
            self.baseline_name = names[1] or model_name(baseline)
        check_size(count, (1 if baseline is None else 2) * sum(map(len, self.suite)))
        self.studies = [
            open_study(model, dataset, options := replace(options, samples=count), names[0])
        ]
        if baseline is not None and not self._earlier:
            # Under one key, two functions of one name would take each other's outputs.
            key = options.cache_key and f"{options.cache_key} (baseline)"
            self.studies.append(
                open_study(baseline, dataset, replace(options, cache_key=key), names[1])
            )
        if self.baseline_name == self.studies[0].name:
            self.baseline_name = f"the other {self.baseline_name}"
        self.trial_sweep = Untransformed()
        self.stage, self._max_drop = Stage.LABELS, asked.max_drop
        self._references, self._rows = list[Reference](), list[_RunningRow]()
        self._images_key = ""
        self._preview: PreviewFindings | None = None
        self._kept: Array | None = None  # the rows whose every score a later audit can take
        self._before_read: CancelCheck = never_cancelled

    @property
    def has_untransformed_row(self) -> bool:
        """Whether the untransformed score is tested too, against a baseline or a floor."""
        return self.baseline_name is not None or self.asked.min_score is not None

    @property
    def scorers(self) -> list[Scorer]:
        """One for each study, once the work is set up."""
        return [each.scorer for each in self._references]

    @property
    def passes_left(self) -> int | None:
        checks = (row.check for row in self._rows if row.summary.settled_at != self._max_drop)
        images = sum(each.test.images_left for each in checks if each)
        return images * len(self.studies) if self._rows else None

    @property
    def indices(self) -> Array:
        items = [row.check.reference.items for row in self._rows if row.check]
        taken = [part for each in items for part in (each.indices, each.extras)]
        return np.unique(np.concatenate([self._references[0].items.indices, *taken]))

    @property
    def settled(self) -> int:
        """How many rows have their label, or have failed."""
        rows = (row.summary for row in self._rows)
        return sum(bool(row.error) or row.settled_at == self._max_drop for row in rows)

    def steps(
        self, max_drop: float, before_read: CancelCheck, safe_ranges: bool = False
    ) -> Iterator[None]:
        """Another call may also have another limit."""
        self._max_drop, self._before_read = max_drop, before_read
        if not self._rows:
            self._set_up()
        plans = {
            row: self._plan(row, safe_ranges)
            for row in self._rows
            if row.check and not row.summary.error
        }
        turns = dict.fromkeys(plans, (Stage.ENDS, 0))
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

    def find_examples(self) -> None:
        for row in self._rows:
            if row.check and not row.summary.error:
                with self._working_on(row):
                    row.check.find_examples()

    def findings(self, note: str = "") -> AuditFindings:
        study, (reference, *others) = self.studies[0], self._references
        compared = ""
        if self.baseline_name is not None:
            scores = self._earlier.reference if self._earlier else others[0].scores
            compared = f" The baseline scores {percent(reference.mean(scores))} on the same."
        for each in self._rows:
            if each.check and (each.has_changed or note):
                found = each.check.findings(
                    study.name,
                    each.passes,
                    compared,
                    self._kept if each.kept is None else each.kept,
                )
                each.summary, each.has_changed = replace(each.summary, findings=found), False
        notes = (*self._notes, *reference.notes)
        for other in others:
            notes += tuple(
                Note(f"The baseline: {n}", kind_of(n)) for n in other.notes if n not in notes
            )
        images = reference.items
        return AuditFindings(
            model=study.name,
            baseline=self.baseline_name,
            description=images.reader.describe(reference.scorer.description),
            opening=reference.opening + compared,
            rows=tuple(each.summary for each in self._rows),
            max_drop=self._max_drop,
            confidence=self.asked.confidence,
            samples=study.count,
            indices=read_only(images.indices.copy()),
            reference=read_only(reference.scores),
            images_key="" if note else self._images_key,
            preview=self._preview,
            recorded=None
            if self._kept is None
            else Scoring(reference, Untransformed()).recorded(self._kept),
            scoring=pairing.scoring_of(reference.scorer),
            class_names=getattr(study.task, "class_names", None) or (),
            passes=self.passes,
            notes=(
                *filter(None, [note, self.resumed_note]),
                reference.size_note("audit", self.passes),
                *notes,
            ),
        ).at_limit(self._max_drop)

    def _set_up(self) -> None:
        study, untransformed = self.studies[0], self.trial_sweep
        for other, reader in [*zip(self.studies, self.readers, strict=True)][
            len(self._references) :
        ]:
            try:
                if other is not study:
                    require_suited_preprocess(other, reader, self._check_cancelled)
                self._references.append(self._reference(other, reader, untransformed))
            except ValueError as error:
                if other is study or isinstance(error, DataError):
                    raise
                raise ValueError(f"For the baseline: {error}") from error
        reference = self._references[0]
        self._check_pairing()
        for each in self._references:
            each.fill(FIRST_LOOK if self.asked.stop_early else study.count)
        if not self.asked.stop_early:
            self._kept = self._fill_slices(*self._references)
            self._images_key = pairing.data_key(study.data, reference.items.index_of(self._kept))

        self._preview = preview_of(reference.items, reference.scorer)
        sweeps = [untransformed] * self.has_untransformed_row + self.suite
        rows = [_RunningRow(sweep, _row_of(sweep)) for sweep in sweeps]
        for row in rows:
            row.summary = replace(
                row.summary, inapplicable=why_inapplicable(row.sweep, reference.items)
            )
        limits = {}
        for row in (row for row in rows if not row.summary.inapplicable):
            with self._working_on(row):
                for each in self._references:
                    each.items.reader.place(row.sweep)
                row.has_own_reference = has_own_reference(row.sweep, reference.items.reader)
                limits[row] = self._limits(row)
        tests = sum(own.own_tests for own in limits.values())
        for row, own in limits.items():
            with self._working_on(row):
                row.check = self._start(row, replace(own, other_tests=tests - own.own_tests))
        self._rows = rows

    def _fill_slices(self, reference: Reference, *others: Reference) -> Array:
        """Score, untransformed, all items that slices need. Returns those rows and the sample's."""
        rows = np.arange(len(reference.items))
        if reference.limits(Untransformed(), self._max_drop).slice_limit < 1:
            reference.find_all_members()
            assert reference.members is not None
            rows = np.union1d(rows, reference.members.needed_rows)
        for each in (reference, *others):
            each.items.extras = reference.items.extras
            for chunk in each.items.reader.split(rows):
                each.fill_rows(chunk)
        return rows

    def _reference(self, study: Study, reader: FeatureReader, sweep: Sweep) -> Reference:
        return reference_of(study, reader, sweep, self.asked, self._check_cancelled, self._earlier)

    def _check_pairing(self) -> None:
        reference, *others = self._references
        if self.baseline_name is None:
            return
        if reference.items.data.skip_broken:  # Which images are taken is known only once read.
            for each in self._references:
                list(each.items.spans())
        old = self._earlier.scoring if self._earlier else pairing.scoring_of(others[0].scorer)
        pairing.check_same_scoring(pairing.scoring_of(reference.scorer), old)
        pairing.check_same_items(reference.items, self._earlier or others[0].items)
        if self._earlier:
            self._notes += pairing.missing_scores(self._earlier, reference.scorer)

    def _limits(self, row: _RunningRow) -> Limits:
        limits = self._references[0].limits(row.sweep, self._max_drop)
        is_compared, is_old = (
            self.baseline_name is not None,
            self._earlier and not self._earlier.recorded,
        )
        has_reference = row.has_own_reference or isinstance(row.sweep, Untransformed)
        return replace(
            limits,
            tested=limits.tested | (is_compared and has_reference),
            tests_strangers=limits.tests_strangers and not is_old,
            min_score=self.asked.min_score if has_reference else None,
            against_baseline=is_compared,
        )

    def _start(self, row: _RunningRow, limits: Limits) -> SweepCheck:
        references, sweep = self._references, row.sweep
        if row.has_own_reference:
            pairs = zip(self.studies, references, strict=True)
            references = [self._reference(study, each.items.reader, sweep) for study, each in pairs]
            references[0].fill(FIRST_LOOK)
            if self._kept is not None:
                row.kept = self._fill_slices(*references)
        baseline: Scoring | Recorded | None = None
        if len(references) > 1:
            baseline = Scoring(references[1], sweep)
        elif self._earlier:
            baseline = pairing.earlier_scores(self._earlier, sweep.name)
        # The looks must not depend on the limit, which a slider may move.
        looks = plan_looks(
            len(references[0].items), 1, self.asked.confidence, self.asked.stop_early
        )
        return SweepCheck(references[0], sweep, limits, looks, baseline)

    def _plan(self, row: _RunningRow, safe_ranges: bool) -> Iterator[tuple[Stage, int]]:
        """Does one row's work. Before each piece it yields its stage, and its total cost after it.

        The row that would then have cost least goes first, so cheap answers come early.
        """
        assert row.check is not None
        check, test = row.check, row.check.test
        test.evidence = test.evidence.at_limits(max_drop=self._max_drop)
        budget = int(_CHEAP * np.sum(test.evidence.limits.tested) * len(check.reference.items))

        def take(stage: Stage, work: Work) -> Iterator[tuple[Stage, int]]:
            yield stage, (scored := row.scored + test.cost_of(work))
            test.look(work)
            row.scored = scored

        if work := test.work_for_ends():
            yield from take(Stage.ENDS, work)
        yield Stage.LABELS, 0
        while work := test.work_for_label():
            yield from take(Stage.LABELS, work)
        row.summary = replace(row.summary, settled_at=self._max_drop)
        check.find_examples()
        # A further look may take back a failure that was only just shown.
        while work := (
            test.work_for_label()
            or test.work_for_breaks(budget - row.scored)
            or test.work_for_gain()
        ):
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
        except (CancelledError, DataError):
            raise
        except Exception as error:
            row.summary = replace(row.summary, error=f"{type(error).__name__}: {error}")
            # A failure that is already shown stands, whatever went wrong at another value.
            if not (row.check and row.check.test.evidence.breaks.any()):
                row.summary, row.check = replace(row.summary, findings=None), None
        finally:
            shared = sum(each.done for each in self._references) - shared
            row.passes += max(0, self.passes - passes - shared)

    def _check_cancelled(self) -> None:
        self._before_read()


def _scores_of(earlier: AuditFindings) -> list[Array]:
    return [earlier.reference, *(row.findings.table.swept for row in earlier.rows if row.findings)]


def _row_of(sweep: Sweep) -> Row:
    operation = sweep.fn.to_settings() if isinstance(sweep.fn, Operation) else None
    return Row(name=sweep.name, key=key_of(sweep), operation=operation)
