"""Findings as data frames, and data frames as CSV."""

import csv
import os

import numpy as np
import pandas as pd

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.task_answers import lost_at
from invwidgets.metrics.names import DIVERGENCES
from invwidgets.runtime.files import atomic_write
from invwidgets.validation import one_of

_FORMULA_STARTS = ("=", "+", "-", "@", *map(chr, (0xFF1D, 0xFF0B, 0xFF0D, 0xFF20)))


def table(findings: Findings, name: str) -> pd.DataFrame:
    """One of the tables of `findings`: "behavior", "classes", "images" or "matrix"."""
    tables = {"behavior": _behavior, "classes": _classes, "images": _images, "matrix": _matrix}
    return tables[one_of("table", name, tables)](findings)


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `frame`, without its index, so that a spreadsheet shows all text as text.

    Text is quoted, and the byte-order mark tells a spreadsheet that it is UTF-8.
    """
    escaped = frame.map(_escape_formula).rename(columns=_escape_formula)
    text = escaped.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    with atomic_write(path) as file:
        file.write(text.encode("utf-8-sig", "backslashreplace"))


def _escape_formula(cell: object) -> object:
    """`cell`, behind an apostrophe if a spreadsheet would run it as a formula."""
    risky = isinstance(cell, str) and (
        cell.lstrip().startswith(_FORMULA_STARTS) or cell[:1] in ("\t", "\r")
    )
    return f"'{cell}" if risky else cell


def _behavior(findings: Findings) -> pd.DataFrame:
    behavior, check = findings.behavior, findings.check(0.01, 0.95)
    columns = {"value": findings.info.values}
    for name, rates, intervals in (
        ("accuracy", behavior.accuracy, behavior.accuracy_interval),
        ("flip_rate", behavior.flip_rate, behavior.flip_interval),
        ("drop", check.drop, check.interval),
    ):
        columns |= {name: rates, f"{name}_low": intervals[:, 0], f"{name}_high": intervals[:, 1]}
    return pd.DataFrame(columns)


def _classes(findings: Findings) -> pd.DataFrame:
    predictions, names = findings.predictions, findings.info.class_names
    if predictions is None:
        return _classes_of_a_task(findings)
    count, steps = len(names), findings.steps
    return pd.DataFrame(
        {
            "class": [name for name in names for _ in range(steps)],
            "value": np.tile(findings.info.values, count),
            "images": np.repeat(np.bincount(predictions.truth, minlength=count), steps),
            "reference_accuracy": np.repeat(
                predictions.accuracy_by_class(predictions.reference, count), steps
            ),
            "accuracy": np.ravel(
                [predictions.accuracy_by_class(row, count) for row in predictions.predicted], "F"
            ),
            "flip_rate": np.ravel(
                [predictions.by_class(row, count) for row in predictions.flipped], "F"
            ),
        }
    )


def _images(findings: Findings) -> pd.DataFrame:
    predictions, (order, mildest) = findings.predictions, findings.by_fragility
    if predictions is None:
        return _images_of_a_task(findings)
    names, steps = np.array(predictions.names, object), mildest[order]
    return pd.DataFrame(
        {
            "file": [predictions.files[image] for image in order],
            "index": predictions.images[order],
            "label": names[predictions.truth[order]],
            "predicted": names[predictions.reference[order]],
            "flips": predictions.flipped.sum(0)[order],
            "first_flip": np.where(steps >= 0, findings.info.values[steps], np.nan),
            "flips_to": np.where(steps >= 0, names[predictions.predicted[steps, order]], ""),
            "fragile": predictions.fragile[order],
        }
    )


def _classes_of_a_task(findings: Findings) -> pd.DataFrame:
    (names, sizes, before, swept), steps = findings.class_scores, findings.steps
    return pd.DataFrame(
        {
            "class": [name for name in names for _ in range(steps)],
            "value": np.tile(findings.info.values, len(names)),
            "images": np.repeat(sizes, steps),
            "reference_score": np.repeat(before, steps),
            "score": swept.ravel("F"),
        }
    )


def _images_of_a_task(findings: Findings) -> pd.DataFrame:
    answers, table, (order, mildest) = findings.answers, findings.table, findings.by_fragility
    assert answers is not None
    columns = {
        "file": answers.files,
        "index": answers.images,
        "label": answers.labels or "",
        "reference_score": table.reference,
        "worst_score": table.swept.min(0),
        "flips": lost_at(table).sum(0),
        "first_flip": np.where(mildest >= 0, findings.info.values[mildest], np.nan),
        "fragile": mildest >= 0,
    }
    return pd.DataFrame(columns).iloc[order].reset_index(drop=True)


def _matrix(findings: Findings) -> pd.DataFrame:
    values = findings.info.values
    matrices = {name: findings.matrix(name) for name in DIVERGENCES} | {
        "cka": findings.over_sweep(findings.cka_debiased),
        "transfer": findings.over_sweep(findings.transfer[-1]),
    }
    pairs = {"row": np.repeat(values, len(values)), "column": np.tile(values, len(values))}
    return pd.DataFrame(pairs | {name: matrix.ravel() for name, matrix in matrices.items()})
