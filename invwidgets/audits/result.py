"""What `audit` returns."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.audits import reports
from invwidgets.audits.answers import more_images, overall_label, overall_reason, row_answers
from invwidgets.audits.cards import ranges_card, title_of
from invwidgets.audits.storage import save_audit
from invwidgets.checks.result import ModelCheck
from invwidgets.scores.findings import AuditFindings
from invwidgets.scores.slice_report import COLUMNS
from invwidgets.validation import one_of
from invwidgets.views.mpl import ranges_figure

if TYPE_CHECKING:
    from pandas import DataFrame

    from invwidgets.views.inline import InlineFigure


class Audit:
    """Whether a model holds under a suite of sweeps. It is true only if the label is "within".

    `audit["rotation"]` is one transform's check, and iterating gives the names, worst first. It is
    plain data, with no model and only thumbnails of a few images.

    Attributes:
        label: "outside" if any transform is, "within" if all that apply are, and otherwise
            "inconclusive".
        reason: The answer in words.
        more_images: If inconclusive, about how many more images would decide; None if unknown.
        reference_score: The mean score of the untransformed images that were needed.
        reference_images: How many those were.
        description: What the trial passes settled about the model.
        passes: How many images went through the model and its baseline.
        notes: What was chosen on the user's behalf, and what to beware of.
    """

    def __init__(self, findings: AuditFindings) -> None:
        self._findings, self._answers = findings, row_answers(findings)
        self.label = overall_label(self._answers)
        self.reason = overall_reason(findings, self._answers)
        self.more_images = more_images(self._answers)
        self.reference_score, self.reference_images = findings.reference_score
        self.description, self.passes = findings.description, findings.passes
        self.notes = findings.notes

    def table(self) -> DataFrame:
        """A row for each transform, worst first. Losses are shares, so 0.01 is one point.

        Against a baseline it also has the `comparison`, which is "better", "worse", "no worse" or
        "undecided", and at the value `compared_at` the `score`, the `baseline_score`, and the
        `gain` with its interval from `gain_low` to `gain_high`.
        """
        import pandas as pd

        frame = pd.DataFrame(reports.records_of(self._findings, self._answers))
        numbers = frame.columns.difference(
            ["transform", "label", "worst_at", "worst_slice", "reason", "comparison", "compared_at"]
        )
        return frame.astype(dict.fromkeys(numbers, float))

    @property
    def slices(self) -> DataFrame:
        """Each `transform`'s slices, worst transform first, with the columns of a check's."""
        import pandas as pd

        return pd.DataFrame(reports.all_slices(self._answers), columns=["transform", *COLUMNS])

    def scalars(self) -> dict[str, float]:
        """The answer as a flat dict of numbers, for a logger. What is unknown is left out."""
        statuses = [each.status for each in self._answers]
        found: dict[str, Any] = {
            "within": self.label == "within",
            "outside": self.label == "outside",
            "reference_score": self.reference_score,
            "reference_images": self.reference_images,
            "passes": self.passes,
            "more_images": self.more_images,
            "worst_drop": np.fmax.reduce([each.loss[0] for each in self._answers]),
        }
        for status in ("within", "outside", "inconclusive", "failed"):
            found[f"transforms_{status}"] = statuses.count(status)
        for each in self._answers:
            own = {} if each.check is None else each.check.scalars()
            own = {name: value for name, value in own.items() if not name.startswith("reference_")}
            found |= {f"{each.row.name}/{name}": value for name, value in own.items()}
        return {name: float(v) for name, v in found.items() if v is not None and not np.isnan(v)}

    def plot(self) -> InlineFigure:
        """A row for each transform, worst first: the values that hold or break, and the loss."""
        title = f"{title_of(self._findings)}: {self.label}"
        return ranges_figure(ranges_card(self._findings, self._answers), title, self.reason)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `load`. It holds every score, and thumbnails of the worst images."""
        save_audit(self._findings, path)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page for a reviewer, which needs no kernel and no network."""
        reports.write_audit_page(self._findings, self._answers, path)

    def __getitem__(self, name: str) -> ModelCheck:
        answers = {each.row.name: each for each in self._answers}
        answer = answers[one_of("transform", name, answers)]
        if answer.check is None:
            cause = "failed" if answer.row.error else "does not apply"
            raise ValueError(f"{name} has no check, since it {cause}. {answer.summary}")
        return replace(answer.check, notes=(*answer.check.notes, *self.notes))

    def __iter__(self) -> Iterator[str]:
        return (each.row.name for each in self._answers)

    def __bool__(self) -> bool:
        return self.label == "within"

    def __repr__(self) -> str:
        return reports.as_text(self._findings, self._answers)

    def _repr_html_(self) -> str:
        picture = self.plot().image_tag(1000, f"{self.label}: {self.reason}")
        notes = " ".join(self.notes)
        return f"<div>{picture}<p>{escape(self.description)}</p><p>{escape(notes)}</p></div>"
