"""`audit`: the check over a suite of sweeps."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

from invwidgets.audits.answers import row_answers
from invwidgets.audits.result import Audit
from invwidgets.audits.storage import load_audit
from invwidgets.checks.progress import Reporter
from invwidgets.models.adapters import Model
from invwidgets.notes import warn_of_misleading_scores
from invwidgets.options import (
    CheckKeywords,
    CheckOptions,
    StudyOptions,
    check_name,
    deadline_of,
    select,
)
from invwidgets.runtime.container import is_container
from invwidgets.runtime.devices import within_cores
from invwidgets.scores.audit import AuditRun, Stage
from invwidgets.scores.findings import AuditFindings
from invwidgets.scores.pausing import answer_by, resumed
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import takes_options


class AuditKeywords(CheckKeywords, total=False):
    """`StudyOptions` and `CheckOptions`, for type checkers."""

    max_drop: float
    confidence: float


@takes_options(CheckOptions, StudyOptions)
def audit(
    model: Model,
    data: Any = None,
    sweeps: Sweep | Sequence[Sweep] | Mapping[str, Sweep] | None = None,
    baseline: Model | Audit | None = None,
    *,
    time_limit: float | None = None,
    name: str | None = None,
    baseline_name: str | None = None,
    progress: bool = True,
    **options: Unpack[AuditKeywords],
) -> Audit:
    """Check a model under every sweep of a suite.

    The overall label keeps the error rates of one check. A transform that raises is reported in
    its row, and the others go on.

    >>> audit = iw.audit("full-rotation", sweeps=[iw.translation(steps=3)], max_drop=0.03)
    >>> audit["translation"].label
    'outside'

    Args:
        model, data, time_limit, name: As in `check`.
        sweeps: A list, or a dict from names to sweeps. None is `camera()`.
        baseline: A model; or its audit of the same images and sweeps with `stop_early=False`, or
            that audit's file. The question then is whether `model` scores more than `max_drop`
            below it at any value, untransformed included.
        baseline_name: What to call the baseline.
        progress: Whether to show a progress bar, and the rows of slow work as they come.
    """
    deadline = deadline_of(time_limit)
    fresh = open_audit(model, data, sweeps, baseline, options, (name, baseline_name))
    with within_cores():
        run = cast("AuditRun", resumed(fresh))
        with Reporter(run, "audit", deadline, not progress) as reporter:
            found = answer_by(deadline, run, Audit, reporter.update, _RowPrinter(run, reporter))
    warn_of_misleading_scores(found.notes)
    return found


class _RowPrinter:
    """Prints all rows once they have a first estimate, and then each as it gets its label."""

    def __init__(self, run: AuditRun, reporter: Reporter) -> None:
        self._run, self._reporter, self._settled = run, reporter, -1
        self._printed: dict[str, str] = {}

    def __call__(self) -> None:
        run, reporter = self._run, self._reporter
        if not reporter.is_due or run.stage == Stage.ENDS or run.settled == self._settled:
            return
        self._settled, findings = run.settled, run.findings()
        width = max(len(row.name) for row in findings.rows)
        for each in row_answers(findings):
            if each.summary and self._printed.get(each.row.name) != each.verdict:
                is_first = each.row.name not in self._printed
                self._printed[each.row.name] = each.verdict
                left = "" if is_first or not reporter.time_left else f"; {reporter.time_left}"
                summary = " ".join(each.summary.split())
                reporter.say(f"{each.row.name:{width}}  {each.verdict:12}  {summary}{left}")
        if reporter.wants_forecast:
            reporter.foretell([row.findings for row in findings.rows if row.findings])


def open_audit(
    model: Model,
    data: Any,
    sweeps: Any,
    baseline: Any,
    options: Mapping[str, Any],
    names: tuple[object, object] = (None, None),
    private: bool = False,
) -> AuditRun:
    """An audit that is ready to run, from the arguments of `audit`."""
    settings, asked = select(StudyOptions, options), select(CheckOptions, options)
    name, baseline_name = map(check_name, ("name", "baseline_name"), names)
    if baseline_name and baseline is None:
        raise ValueError("baseline_name= names a baseline, and there is none. Pass baseline=.")
    checked = checked_baseline(baseline)
    if isinstance(checked, AuditFindings) and isinstance(baseline, str | os.PathLike):
        baseline_name = baseline_name or f"{checked.model} in {os.path.basename(baseline)}"
    return AuditRun(model, data, sweeps, checked, settings, asked, (name, baseline_name), private)


def checked_baseline(baseline: Any) -> Model | AuditFindings | None:
    """The argument `baseline`, with an audit or its file as its findings."""
    if isinstance(baseline, int | float):
        raise TypeError(
            f"baseline must be a model or an audit. For a limit, pass max_drop={baseline}."
        )
    if isinstance(baseline, str | os.PathLike) and is_container(baseline):
        return load_audit(baseline)
    return baseline._findings if isinstance(baseline, Audit) else baseline
