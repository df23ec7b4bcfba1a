"""From a repair's arguments, which start with a result or an audit, to its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.model_source import ModelSource
from invwidgets.analysis.model_sweep import ModelSweep
from invwidgets.analysis.pipeline import Analysis
from invwidgets.data.dataset import Dataset
from invwidgets.features.cache import FeatureCache
from invwidgets.models.adapters import Model
from invwidgets.options import FitOptions, StudyOptions, select
from invwidgets.repairs.inputs import (
    FEWEST_HELD_OUT,
    PASS_THE_SAME,
    RepairInputs,
    check_same_task,
    inputs_of_result,
    refuse_other_tasks,
    task_of,
)
from invwidgets.repairs.sweeps import checked_sweeps
from invwidgets.runtime.devices import within_cores
from invwidgets.runtime.progress import CancelCheck, never_cancelled
from invwidgets.scores.findings import AuditFindings
from invwidgets.scores.table import ScoreTable
from invwidgets.study import SHORTHANDS, open_study, read_data
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import suggest
from invwidgets.wording import listed


def repair_inputs(
    result: Any,
    model: Model,
    data: Any,
    sweep: Sweep | Sequence[Sweep] | None,
    /,
    *,
    test: Any = None,
    suite: Sequence[Sweep] | None = None,
    **given: Any,
) -> RepairInputs:
    """Check a repair's arguments. The options are those of the analysis or the audit.

    Args:
        test: Images of your own to report on, with targets as the data has them.
        suite: The other transforms whose cost is reported, by default those of `camera()`.
    """
    suite = None if suite is None else checked_sweeps("suite", suite)
    findings = getattr(result, "_findings", None)
    if isinstance(findings, Findings):
        inputs = inputs_of_result(findings, model, data, sweep, given)
    elif isinstance(findings, AuditFindings):
        inputs = inputs_of_audit(findings, model, data, sweep, given)
    else:
        raise TypeError(
            f"result must be what analyze or audit returned, not a {type(result).__name__}."
        )
    if test is not None:
        if any(map(conditions_of, [*inputs.sweeps, *(suite or ())])):
            raise ValueError(
                "Real conditions have no photos of the items in test=. Leave that out."
            )
        options = replace(inputs.study.options, groups=None, by=None, skip_broken=True)
        test = _checked_test(read_data(test, options, private=True), inputs.findings)
    return replace(inputs, test=test, suite=suite)


def _checked_test(test: Dataset, findings: Findings) -> Dataset:
    if not findings.classifies:
        return test
    if test.labels is None:
        raise ValueError("test= needs labels, to tell better from worse. Give labelled images.")
    known = findings.info.class_names
    if unknown := [name for name in test.labels.names if name not in known]:
        raise ValueError(
            f"test= has the class {unknown[0]!r}, which the result lacks. "
            f"{suggest(unknown[0], known)}"
        )
    return test


def inputs_of_audit(
    audit: AuditFindings,
    model: Model,
    data: Any,
    sweep: Sweep | Sequence[Sweep] | None,
    given: Mapping[str, Any],
    check_cancelled: CancelCheck = never_cancelled,
) -> RepairInputs:
    """An audit holds no split and no penalties, so a short analysis supplies those."""
    name = audit.scoring["task"]
    refuse_other_tasks(name, audit.scoring)
    given = {option: value for option, value in given.items() if value is not None}
    sweeps = _broken(audit) if sweep is None else sweep
    sweeps = checked_sweeps("sweep", [sweeps] if isinstance(sweeps, Sweep) else sweeps)
    if not sweeps:
        raise ValueError("The list of sweeps is empty. Give one, or None for those that break it.")
    settings = audit.scoring | {"class_names": audit.class_names or None}
    task = name if given.keys() & SHORTHANDS else task_of(name, settings)
    options = select(StudyOptions, {"task": task, "samples": audit.samples, **given})
    # Few images give up a larger share, so that enough are left for the report.
    holdout = float(np.clip(1.1 * FEWEST_HELD_OUT / audit.samples, FitOptions.holdout, 0.5))
    dataset, fitting = (
        read_data(data, options, private=True),
        FitOptions(seed=options.seed, holdout=holdout),
    )
    study = open_study(model, dataset, options, audit.model, fitting.holdout)
    check_same_task(study.task, name, audit.scoring)
    with within_cores():
        swept = ModelSweep(study, _shortened(sweeps[0]), fitting, cache := FeatureCache())
        swept.check_size()
        analysis = Analysis(ModelSource(swept, check_cancelled, is_scored=False), fitting)
        for _ in analysis.steps(check_cancelled):
            pass
        findings = analysis.snapshot()
    theirs, ours = (each.description.partition(",")[0] for each in (audit, findings.info))
    if ours != theirs:
        raise ValueError(
            f"The audit had the {theirs.lower()}, and this the {ours.lower()}. {PASS_THE_SAME}"
        )
    inputs = RepairInputs.checked(findings, model, dataset, options, sweeps, cache)
    is_known = ~np.isnan(audit.reference)
    # In another gallery, the same model would find other images.
    if study.task.cure != "adapt" or set(audit.indices) == set(findings.indices):
        reference, images = audit.reference[is_known], audit.indices[is_known]
        table = ScoreTable(reference=reference, swept=reference[None][:0], groups=images)
        inputs = replace(inputs, expected=(images, table))
    if findings.predictions:
        inputs.check_scores(findings.predictions.images, findings.table)
    return inputs


def _broken(audit: AuditFindings) -> list[Sweep]:
    """The sweeps that are shown to break the audit's model."""
    rows = [
        (row, row.findings.limits.axis)
        for row in audit.rows
        if row.findings and row.findings.label == "outside" and row.name != "untransformed"
    ]
    if not rows:
        raise ValueError(
            "No transform of the audit is shown to break the model. To repair for some all the "
            "same, pass them as sweep=[…]."
        )
    if not all(row.operation for row, _ in rows):
        raise ValueError(
            f"The model breaks under {listed([row.name for row, _ in rows])}, and an audit does "
            "not hold joint sweeps or your own. Pass them all as a list, in sweep=[…]."
        )
    return [
        Sweep(
            Operation.from_settings(row.operation or {}),
            axis.values,
            row.name,
            axis.unit,
            axis.identity,
        )
        for row, axis in rows
    ]


def _shortened(sweep: Sweep) -> Sweep:
    """`sweep` at its ends, if it is a built-in one."""
    if not isinstance(sweep.fn, Operation):
        return sweep
    return Sweep(sweep.fn, sweep.values[[0, -1]], sweep.name, sweep.unit, sweep.identity)
