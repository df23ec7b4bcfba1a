"""Reduces a result or an audit to the summary that a survey keeps of it."""

from dataclasses import replace

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.scores.evidence import Evidence
from invwidgets.scores.findings import AuditFindings
from invwidgets.surveys.records import QuantizedArray, ResultSummary, WorstDrop
from invwidgets.validation import Array
from invwidgets.views.sparse_layers import layer_picture

_EXAMPLES, _COLUMNS = 40, 128


def summarize(findings: Findings) -> ResultSummary:
    """The summary of a finished analysis."""
    assert findings.verdict is not None
    behavior, predictions = findings.behavior, findings.predictions
    matrices = {
        "response": findings.matrix("response"),
        "cosine": findings.matrix("cosine"),
        "cka": findings.over_sweep(findings.cka_debiased),
        "transfer": findings.over_sweep(findings.transfer[-1]),
    }
    reference = findings.info.reference
    transfer = findings.transfer[-1, reference]
    first = reference if reference < findings.steps else 0
    cell = first, int(np.nan_to_num(matrices["response"][first]).argmax())
    weights = layer_picture(findings, cell, columns=_COLUMNS).weights
    roots = np.sign(weights) * np.sqrt(np.abs(weights))
    largest = float(np.abs(roots).max()) or 1.0
    figures = {
        "accuracy": behavior.reference_accuracy,
        "worst_accuracy": np.fmin.reduce(behavior.accuracy),
        "flip_rate": np.fmax.reduce(behavior.flip_rate),
        **{name: _off_diagonal_mean(matrices[name]) for name in ("response", "cosine", "cka")},
        "transfer_loss": 1 - transfer[: findings.steps].min() / (transfer[reference] or np.nan),
        "associativity": findings.associativity.score("cosine", "magnitude"),
    }
    nothing = np.zeros((findings.steps, 0), np.int64)
    return ResultSummary(
        axis=findings.info.axis,
        verdict=findings.verdict,
        figures={name: round(float(value), 6) for name, value in figures.items()},
        matrices={name: QuantizedArray.of(matrix) for name, matrix in matrices.items()},
        roots=QuantizedArray.of(roots, (-largest, largest)),
        cell=cell,
        lambdas=findings.lambdas,
        curves=np.vstack([behavior.accuracy, behavior.accuracy_interval.T, behavior.flip_rate]),
        source=behavior.source,
        examples=predictions.images[:_EXAMPLES] if predictions else nothing[0],
        predictions=predictions.predicted[:, :_EXAMPLES] if predictions else nothing,
    )


def drops_of_analysis(findings: Findings) -> dict[str, WorstDrop]:
    """The worst drop of a finished analysis, by its transform's name; none without any images."""
    if findings.evidence is None:
        return {}
    return {findings.info.transform: _worst_drop(findings.evidence, findings.obstacle(0) is None)}


def drops_of_audit(findings: AuditFindings) -> dict[str, WorstDrop]:
    """The worst drop under each transform that applies. A missed floor is outside any limit."""
    drops = {}
    for row in findings.rows:
        if (found := row.findings) is not None:
            floor = found.meets_floor
            can_be_within = bool(floor) and not (found.obstacle or row.error)
            drop = _worst_drop(found.at_limits(max_drop=0), can_be_within)
            drops[row.name] = replace(drop, low=1.0, high=1.0) if floor is False else drop
        elif row.error:
            drops[row.name] = WorstDrop(np.nan, -1, 1, False)
    return drops


def _worst_drop(evidence: Evidence, can_be_within: bool) -> WorstDrop:
    """From `evidence` at a limit of 0."""
    limits, means = evidence.limits, [evidence.drops, evidence.strangers or evidence.drops]
    tested, seen = limits.tested, limits.tested & (evidence.drops.images > 0)

    def as_limit(levels: Array) -> float:
        """The `max_drop` below which the highest of the slices' `levels` is beyond their limit."""
        if (excess := float(levels.max(initial=-1)) - limits.slice_limit) <= 0:
            return -1
        return excess if limits.max_slice_drop is None else 1

    return WorstDrop(
        drop=float(evidence.largest.mean[seen].max()) if seen.any() else np.nan,
        low=max(float(each.low(limits.tests)[seen].max(initial=-1)) for each in means),
        high=max(
            float(np.where(seen, each.high, 1)[tested].max(initial=-1).clip(max=1))
            for each in means
        ),
        can_be_within=can_be_within and not evidence.untried.any(),
        slice_low=as_limit(evidence.slice_lows),
        slice_doubt=as_limit(np.maximum(evidence.slice_doubts, evidence.unsettled)),
    )


def _off_diagonal_mean(matrix: Array) -> float:
    return float(matrix[~np.eye(len(matrix), dtype=bool)].mean())
