"""Reduces a result to the summary that a survey keeps of it."""

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.surveys.records import QuantizedArray, ResultSummary
from invwidgets.validation import Array
from invwidgets.views.sparse_layers import default_cell, layer_picture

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
    first = default_cell(findings)[0]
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
        examples=predictions.images[:_EXAMPLES],
        predictions=predictions.predicted[:, :_EXAMPLES],
    )


def _off_diagonal_mean(matrix: Array) -> float:
    return float(matrix[~np.eye(len(matrix), dtype=bool)].mean())
