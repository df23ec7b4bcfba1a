"""Writes what ships of the zoo: its survey and its percentiles, and the rows to calibrate on."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from invwidgets.analysis.evidence import evidence_of, verdict_of
from invwidgets.metrics import reference
from invwidgets.metrics.verdict import signals
from invwidgets.surveys.records import Record, ResultSummary, write_records
from invwidgets.surveys.summaries import summarize
from invwidgets.surveys.survey import SHIPPED_FILE
from invwidgets.workshop.zoo.catalog import zoo_records
from scripts.repository.runs import runs
from scripts.repository.training import label

ROWS_FILE = Path(__file__).parents[1] / "cases" / "repository.csv"
# A summary has the name and the transform, and the rest stays in the recipes.
_LEFT_OUT = ("name", "transform", "seed", "thinned", "gap_low", "gap_high")


def pack() -> None:
    """Write every model's summary, with its verdict by the present calibration."""
    records, rows = [], []
    for entry, findings in runs()["whole range"].findings():
        truth, verdict, found = label(entry), verdict_of(findings), signals(evidence_of(findings))
        metadata = {key: value for key, value in asdict(entry).items() if key not in _LEFT_OUT}
        metadata |= {"computed_label": truth.name, "computed_loss": round(truth.loss, 5)}
        summary = summarize(replace(findings, verdict=verdict))
        records.append(Record(entry.name, summary, metadata=metadata))
        rows.append(
            {"model": entry.name, "split": entry.split, "transform": entry.transform}
            | {"combined_probe": found["combined probe"][0], "probe": found["probe"][0]}
            | {"judged": verdict.probability is not None}
            | {"accuracy": truth.accuracy, "loss": truth.loss}
        )
    write_records(SHIPPED_FILE, records)
    pd.DataFrame(rows).round(5).to_csv(ROWS_FILE, index=False)
    reference.FILE.write_text(json.dumps(zoo_percentiles()) + "\n")


def zoo_percentiles() -> dict[str, list[float]]:
    """Each of the paper's criteria at its 1st to 99th percentile in the shipped survey."""
    rows = [_criteria(record.summary) for record in zoo_records() if record.summary]
    return {
        name: np.nanpercentile([row[name] for row in rows], range(1, 100)).round(4).tolist()
        for name in get_args(reference.Criterion)
    }


def _criteria(summary: ResultSummary) -> dict[str, float]:
    rows = {name: matrix.values[summary.cell[0]] for name, matrix in summary.matrices.items()}
    return {
        "response": rows["response"].max(),
        "cosine": rows["cosine"].max(),
        "transfer": summary.figures["transfer_loss"],
        "associativity": summary.figures["associativity"],
        "cka": 1 - rows["cka"].min(),
    }
