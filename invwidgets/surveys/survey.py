"""The outcome of a survey, and the one that ships with the package."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invwidgets.metrics.verdict import Verdict
from invwidgets.surveys.records import (
    COLUMNS,
    MATRICES,
    Record,
    ResultSummary,
    read_records,
    write_records,
)
from invwidgets.validation import Array, known_keywords, one_of

if TYPE_CHECKING:
    from pandas import DataFrame

    from invwidgets.result import Result

SHIPPED_FILE = Path(__file__).parents[1] / "zoo" / "repository.iws"
RECORD_SUFFIX, RESULT_SUFFIX = ".iws", ".iw"


class Survey:
    """Many models' results, each reduced to a few kilobytes."""

    def __init__(self, records: Iterable[Record], folder: Path | None = None) -> None:
        self._records, self._folder = {record.name: record for record in records}, folder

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

    def table(self) -> DataFrame:
        """A row for each model: its metadata, its verdict, and its main figures."""
        import pandas as pd

        rows = [record.row for record in self._records.values()]
        return pd.DataFrame(rows, columns=columns_of(rows))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the `table` for a spreadsheet."""
        from invwidgets.views.tables import write_csv

        write_csv(self.table(), path)

    def verdict(self, name: str) -> Verdict:
        """One model's verdict, with its reasons."""
        return self._summary(name).verdict

    @known_keywords
    def matrix(self, name: str, kind: str = "response") -> Array:
        """One model's "response", "cosine", "cka" or "transfer" matrix, to 0.2 % of its range."""
        return self._summary(name).matrices[one_of("matrix", kind, MATRICES)].values

    def result(self, name: str) -> Result:
        """One model's whole result, from the survey's folder."""
        from invwidgets.analysis.storage import load_findings
        from invwidgets.result import Result

        self._summary(name)
        if self._folder is None:
            raise ValueError(
                "This survey holds no whole results. Load the folder that it ran in; or for a "
                f"model of the repository, analyze repository_model({name!r})."
            )
        return Result(load_findings(file_of(self._folder, name, RESULT_SUFFIX)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `load_survey`, without the whole results."""
        write_records(path, list(self._records.values()))

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        counts = Counter(record.row["verdict"] for record in self._records.values())
        verdicts = ", ".join(f"{count} {label}" for label, count in counts.most_common())
        return f"<Survey of {len(self)} models: {verdicts}>"

    def _summary(self, name: str) -> ResultSummary:
        record = self._records[one_of("model", name, self._records)]
        if record.summary is None:
            raise ValueError(f"{name} could not be analyzed: {record.error}")
        return record.summary


def zoo_records() -> list[Record]:
    """The records of the 600 reference CNNs that ship with the package."""
    return read_records(SHIPPED_FILE)[0]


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
    """Read a survey's folder or a file that `Survey.save` wrote. None is the repository."""
    source = SHIPPED_FILE if path is None else Path(path).expanduser()
    if not source.is_dir():
        return Survey(read_records(source)[0])
    files = record_files(source)
    if not files:
        raise ValueError(f"{path} holds no survey. Name the folder that survey() wrote to.")
    return Survey((record for file in files for record in read_records(file)[0]), source.resolve())
