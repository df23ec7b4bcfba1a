"""`audit`: the check over a suite of sweeps."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from tqdm.auto import tqdm

from invwidgets.audits.result import Audit
from invwidgets.audits.storage import load_audit
from invwidgets.models.adapters import Model
from invwidgets.notes import warn_of_misleading_scores
from invwidgets.options import CheckKeywords, CheckOptions, StudyOptions, select
from invwidgets.runtime.container import is_container
from invwidgets.runtime.devices import within_cores
from invwidgets.scores.audit import AuditRun
from invwidgets.scores.findings import AuditFindings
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
    progress: bool = True,
    **options: Unpack[AuditKeywords],
) -> Audit:
    """Check a model under every sweep of a suite.

    The overall label keeps the error rates of one check. A transform that raises is reported in
    its row, and the others go on.

    Args:
        model, data: As in `check`.
        sweeps: A list, or a dict from names to sweeps. None is `camera()`.
        baseline: A model; or its audit of the same images and sweeps with `stop_early=False`, or
            that audit's file. The question then is whether `model` scores more than `max_drop`
            below it at any value, untransformed included.
        progress: Whether to show a progress bar.
    """
    run, hidden = open_audit(model, data, sweeps, baseline, options), not progress
    with within_cores(), tqdm(desc="audit", unit=" passes", leave=False, disable=hidden) as bar:

        def show_progress() -> None:
            bar.update(run.passes - bar.n)

        for _ in run.steps(run.asked.max_drop, show_progress):
            pass
        found = Audit(run.findings())
    warn_of_misleading_scores(found.notes)
    return found


def open_audit(
    model: Model,
    data: Any,
    sweeps: Any,
    baseline: Any,
    options: Mapping[str, Any],
    private: bool = False,
) -> AuditRun:
    """An audit that is ready to run, from the arguments of `audit`."""
    settings, asked = select(StudyOptions, options), select(CheckOptions, options)
    return AuditRun(model, data, sweeps, checked_baseline(baseline), settings, asked, private)


def checked_baseline(baseline: Any) -> Model | AuditFindings | None:
    """The argument `baseline`, with an audit or its file as its findings."""
    if isinstance(baseline, int | float):
        raise TypeError(
            f"baseline must be a model or an audit. For a limit, pass max_drop={baseline}."
        )
    if isinstance(baseline, str | os.PathLike) and is_container(baseline):
        return load_audit(baseline)
    return baseline._findings if isinstance(baseline, Audit) else baseline
