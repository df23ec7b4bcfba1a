"""Writes the survey that ships with the package."""

from dataclasses import asdict, replace

from invwidgets.analysis.evidence import verdict_of
from invwidgets.surveys.records import Record, write_records
from invwidgets.surveys.summaries import summarize
from invwidgets.surveys.survey import SHIPPED_FILE
from scripts.repository.runs import runs
from scripts.repository.training import label

# A portrait has the name and the transform, and the rest stays in the recipes.
_LEFT_OUT = ("name", "transform", "seed", "thinned", "gap_low", "gap_high")


def pack() -> None:
    """Every model, judged by the present calibration."""
    records = []
    for member, findings in runs()["whole range"].findings():
        truth = label(member)
        about = {key: value for key, value in asdict(member).items() if key not in _LEFT_OUT}
        about |= {"computed_label": truth.name, "computed_loss": round(truth.loss, 5)}
        summary = summarize(replace(findings, verdict=verdict_of(findings)))
        records.append(Record(member.name, summary, metadata=about))
    write_records(SHIPPED_FILE, records)
