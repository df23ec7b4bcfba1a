"""Writes the survey that ships with the package."""

from dataclasses import asdict, replace

from invwidgets.analysis.evidence import verdict_of
from invwidgets.surveys.records import Record, write_records
from invwidgets.surveys.summaries import summarize
from invwidgets.surveys.survey import SHIPPED_FILE
from scripts.repository.runs import runs
from scripts.repository.training import label

# A summary has the name and the transform, and the rest stays in the recipes.
_LEFT_OUT = ("name", "transform", "seed", "thinned", "gap_low", "gap_high")


def pack() -> None:
    """Write every model's summary, with its verdict by the present calibration."""
    records = []
    for entry, findings in runs()["whole range"].findings():
        truth = label(entry)
        metadata = {key: value for key, value in asdict(entry).items() if key not in _LEFT_OUT}
        metadata |= {"computed_label": truth.name, "computed_loss": round(truth.loss, 5)}
        summary = summarize(replace(findings, verdict=verdict_of(findings)))
        records.append(Record(entry.name, summary, metadata=metadata))
    write_records(SHIPPED_FILE, records)
