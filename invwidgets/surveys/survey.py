"""The outcome of a survey, and the one that ships with the package."""

from __future__ import annotations

import hashlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invwidgets.metrics.verdict import Verdict
from invwidgets.surveys.last_run import read_last_run
from invwidgets.surveys.records import (
    COLUMNS,
    MATRICES,
    Record,
    ResultSummary,
    natural_order,
    read_records,
    write_records,
)
from invwidgets.validation import Array, known_keywords, one_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SHIPPED_FILE = Path(__file__).parents[1] / "workshop" / "zoo" / "repository.iws"
RECORD_SUFFIX, RESULT_SUFFIX = ".iws", ".iw"


class Survey:
    """Many models' results, each reduced to a few kilobytes."""

    def __init__(
        self, records: Iterable[Record], folder: Path | None = None, max_drop: float = 0.01
    ) -> None:
        self._max_drop = max_drop
        self._records, self._folder = {record.name: record for record in records}, folder
        summaries = (record.summary for record in self._records.values())
        self._methods = sorted({each.verdict.method for each in summaries if each})
        if len(self._methods) > 1:
            warnings.warn(
                f"This survey's verdicts come from {self._mixed_methods}, which are not alike. The "
                "column verdict_method tells them apart. To renew all, survey into a new folder.",
                stacklevel=3,
            )

    @property
    def names(self) -> list[str]:
        """The names of all models, the failed ones too."""
        return list(self._records)

    @property
    def failures(self) -> dict[str, str]:
        """The error of each model that could not be analyzed."""
        return {name: record.error for name, record in self._records.items() if record.error}

    @property
    def folder(self) -> Path | None:
        """Where the whole results lie, if anywhere."""
        return self._folder

    def table(self, max_drop: float | None = None) -> DataFrame:
        """A row for each model: its metadata, its verdict, its main figures, and its check.

        The check's limit is `max_drop`, or else the survey's own. Where the metadata has a column
        of the same name, such as "check", ours is called "invwidgets_check". The column
        "last_run" is "done", or says why a row does not come from the folder's last run.
        """
        import pandas as pd

        records, limit = self._records.values(), self._limit(max_drop)
        rows = self._rows()
        table = pd.DataFrame(rows, columns=columns_of(rows))
        checks = pd.DataFrame([record.check_columns(limit) for record in records])
        checks.columns = [f"invwidgets_{name}" if name in table else name for name in checks]
        return table.join(checks)

    def to_csv(self, path: str | os.PathLike[str], max_drop: float | None = None) -> None:
        """Write the `table` for a spreadsheet."""
        from invwidgets.views.tables import write_csv

        write_csv(self.table(max_drop), path)

    def plot(self, x: str | None = None, max_drop: float | None = None) -> Figure:
        """Each model's score and worst loss, in order or along the metadata's column `x`."""
        from invwidgets.surveys.cards import survey_cards
        from invwidgets.views.mpl import draw

        return draw(survey_cards(list(self._records.values()), x, self._limit(max_drop)))

    def verdict(self, name: str) -> Verdict:
        """One model's verdict, with its reasons."""
        return self._summary(name).verdict

    @known_keywords
    def matrix(self, name: str, kind: str = "response") -> Array:
        """One model's "response", "cosine", "cka" or "transfer" matrix, to 0.2 % of its range."""
        return self._summary(name).matrices[one_of("matrix", kind, MATRICES)].values

    def result(self, name: str) -> Any:
        """One model's whole `Result` or audit, from the survey's folder."""
        from invwidgets.api import load

        self._record(name)
        if self._folder is None:
            raise ValueError(
                "This survey holds no whole results. Load the folder that it ran in; or for a "
                f"model of the repository, analyze repository_model({name!r})."
            )
        return load(file_of(self._folder, name, RESULT_SUFFIX))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `load_survey`, without the whole results."""
        write_records(path, list(self._records.values()))

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        counts = Counter(
            record.shown_verdict or record.check_columns(self._max_drop)["check"]
            for record in self._records.values()
        )
        verdicts = ", ".join(f"{count} {label}" for label, count in counts.most_common())
        mixed = f"; by {self._mixed_methods}" if len(self._methods) > 1 else ""
        count = sum(map(_is_from_earlier_run, self._records.values()))
        earlier = f"; {count} from an earlier run" if count else ""
        return f"<Survey of {len(self)} models: {verdicts}{mixed}{earlier}>"

    @property
    def _mixed_methods(self) -> str:
        return f"the methods {' and '.join(map(str, self._methods))}"

    def _rows(self, shown: bool = False) -> list[dict[str, Any]]:
        """The table's rows. If `shown`, the verdicts are those for a screen."""
        rows = []
        is_taken = any("last_run" in record.metadata for record in self._records.values())
        for record in self._records.values():
            rows.append(row := record.row)
            if record.last_run:
                row["invwidgets_last_run" if is_taken else "last_run"] = record.last_run
            if record.summary and len(self._methods) > 1:
                row["verdict_method"] = record.summary.verdict.method
            if record.summary and shown:
                row["verdict"] = record.shown_verdict
        return rows

    def _summary(self, name: str) -> ResultSummary:
        record = self._record(name)
        if record.summary is None:
            raise ValueError(f"{name} was audited, and not analyzed. Read result({name!r}).")
        return record.summary

    def _record(self, name: str) -> Record:
        record = self._records[one_of("model", name, self._records)]
        if record.error:
            raise ValueError(f"{name} could not be analyzed: {record.error}")
        return record

    def _limit(self, max_drop: float | None) -> float:
        from invwidgets.options import check_max_drop

        return self._max_drop if max_drop is None else check_max_drop(max_drop)


def _is_from_earlier_run(record: Record) -> bool:
    """Whether a record is not what the last run found for its model."""
    return record.last_run not in (None, "failed" if record.error else "done")


def columns_of(rows: list[dict[str, Any]]) -> list[str]:
    """The columns that any row has: the name, the metadata, and then the survey's own."""
    present = dict.fromkeys(column for row in rows for column in row)
    own = [column for column in COLUMNS if column in present]
    return [*own[:1], *(column for column in present if column not in COLUMNS), *own[1:]]


def file_of(folder: Path, name: str, suffix: str) -> Path:
    """A model's record or result file. Its name may be any text, in any letter case."""
    tag = hashlib.sha256(name.encode("utf-8", "backslashreplace")).hexdigest()[:10]
    return folder / f"{re.sub(r'[^A-Za-z0-9_-]+', '-', name).strip('-')[:60]}-{tag}{suffix}"


def record_files(folder: Path) -> list[Path]:
    """The files of records that a survey wrote to `folder`, one for each model."""
    return sorted(folder.glob(f"*-{'[0-9a-f]' * 10}{RECORD_SUFFIX}"))


def load_survey(path: str | os.PathLike[str] | None = None) -> Survey:
    """Read a survey's folder or a file that `Survey.save` wrote. None is the repository.

    >>> len(iw.load_survey().names)
    600
    """
    source = SHIPPED_FILE if path is None else Path(path).expanduser()
    if not source.is_dir():
        return Survey(read_records(source)[0])
    files = record_files(source)
    if not files:
        raise ValueError(f"{path} holds no survey. Name the folder that survey() wrote to.")
    records = [record for file in files for record in read_records(file)[0]]
    if (states := read_last_run(source)) is not None:
        records = [replace(each, last_run=states.get(each.name, "left out")) for each in records]
    if doubtful := [
        r.name for r in records if r.last_run != "left out" and _is_from_earlier_run(r)
    ]:
        warnings.warn(
            f"The last run failed on, or never got to, {len(doubtful)} of these models, such as "
            f"{doubtful[0]}. Their rows come from an earlier run, and the models may have changed "
            "since. The column last_run says which they are.",
            stacklevel=2,
        )
    return Survey(sorted(records, key=lambda each: natural_order(each.name)), source.resolve())
