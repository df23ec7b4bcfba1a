"""The outcome of an analysis."""

from __future__ import annotations

import copy
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.analysis.diagnosis import Diagnosis, diagnosis_of
from invwidgets.analysis.findings import Findings
from invwidgets.analysis.storage import save_findings
from invwidgets.metrics.behavior import Behavior
from invwidgets.metrics.names import DIVERGENCES, MERGES, Divergence
from invwidgets.metrics.verdict import Verdict
from invwidgets.options import check_max_drop, check_max_slice_drop
from invwidgets.scores.answer import Check
from invwidgets.validation import Array, confidence_level, known_keywords, one_of, read_only, whole
from invwidgets.views import text
from invwidgets.views.pictures import stored_view
from invwidgets.views.scene import ViewOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Result:
    """What `analyze` found, for τ values of a transform, k values of λ and d features.

    It is plain data: it holds no model, and only thumbnails of a few images. A cell that is
    undefined holds NaN, and `verdict.reasons` says why.
    """

    def __init__(self, findings: Findings) -> None:
        assert findings.verdict is not None, "a Result comes from a complete analysis"
        self._findings, self._verdict = findings, findings.verdict

    @property
    def values(self) -> Array:
        """The sweep's values, (τ,)."""
        return read_only(self._findings.info.values)

    @property
    def lambdas(self) -> Array:
        """The penalties, (k,), falling."""
        return read_only(self._findings.lambdas)

    @cached_property
    def weights(self) -> Array:
        """The sparse layers on the scaled features, (τ, k, classes, d)."""
        paths = self._findings.paths[: self._findings.steps]
        return read_only(np.stack([path.weights for path in paths if path]))

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, in the order of `weights`."""
        return self._findings.info.class_names

    @property
    def layer(self) -> str:
        """Where the features were taken, in words."""
        return self._findings.info.layer

    @property
    def indices(self) -> Array:
        """The positions of the analyzed images in the data, (n,)."""
        return read_only(self._findings.indices)

    @property
    def held_out(self) -> Array:
        """Which of `indices` were scored and not fitted on, (n,)."""
        return read_only(self._findings.held_out)

    @property
    def behavior(self) -> Behavior:
        """The task's score and the flip rate along the sweep."""
        return self._findings.behavior

    @property
    def verdict(self) -> Verdict:
        """Invariant, variant or inconclusive, and why."""
        return self._verdict

    @property
    def diagnosis(self) -> Diagnosis:
        """How much is lost, how much of it the cheap cure wins back, and what the pictures show."""
        return diagnosis_of(self._findings)

    @property
    def converged(self) -> bool:
        """Whether every sparse layer meets the optimality conditions."""
        return self._findings.converged

    @property
    def notes(self) -> tuple[str, ...]:
        """What was chosen on the user's behalf, and what to beware of."""
        return self._findings.notes

    @property
    def settings(self) -> dict[str, Any]:
        """The options, the seed and the library versions of the run."""
        return copy.deepcopy(self._findings.settings)

    @known_keywords
    def check(
        self,
        max_drop: float = 0.01,
        *,
        confidence: float = 0.95,
        max_slice_drop: float | None = None,
    ) -> Check:
        """Whether the score falls by at most `max_drop` at every value; 0.01 is one point.

        No slice may be shown to lose more than `max_slice_drop`, which by default is that of the
        analysis. If accuracy is unknown, every flip counts as a loss.
        """
        limits = check_max_drop(max_drop), confidence_level(confidence)
        return self._findings.check(*limits, check_max_slice_drop(max_slice_drop))

    @known_keywords
    def matrix(self, divergence: Divergence = "response") -> Array:
        """The invariance matrix, (τ, τ), indexed like `values`.

        `divergence` is "response", "cosine", "l2", "jaccard", or a function that takes two paths'
        weights, each (k, classes, d), and returns a number.
        """
        return self._findings.matrix(_checked(divergence))

    @known_keywords
    def variability(self, divergence: Divergence = "response") -> float:
        """The divergence between layers fitted on two halves of the untransformed images.

        It tells whether there are enough images. It is no threshold for the matrix, whose cells
        compare the same images.
        """
        return self._findings.sampling_variability(_checked(divergence))

    @known_keywords
    def cka(self, debiased: bool = True) -> Array:
        """Linear CKA between the features at each two values, (τ, τ)."""
        findings = self._findings
        return findings.over_sweep(findings.cka_debiased if debiased else findings.cka_plain)

    def similarity(self) -> Array:
        """The matrix of the `measure` that the analysis was given, (τ, τ); by default `cka()`."""
        return self._findings.similarity()

    @property
    def cka_error(self) -> float:
        """The largest standard error of a cell of `cka`; 0 unless that had to be estimated."""
        return self._findings.cka_error

    @known_keywords
    def transfer(self, row: int = -1) -> Array:
        """Held-out accuracy of the layers at `lambdas[row]`, (τ, τ): [fitted at, tested at]."""
        k = len(self.lambdas)
        return self._findings.over_sweep(self._findings.transfer[whole("row", row, -k, k - 1)])

    @known_keywords
    def associativity(self, divergence: Divergence = "cosine", merge: str = "max") -> float:
        """How far the merged layers lie from those fitted on all values at once; 0 is perfect.

        `merge` keeps each weight's greatest value ("max") or greatest "magnitude".
        """
        return self._findings.associativity.score(
            _checked(divergence), one_of("merge", merge, MERGES)
        )

    @known_keywords
    def plot(self, divergence: Divergence = "response") -> Figure:
        """The loss, its cause and its cure, with the matrix, sparse layers and CKA, as a figure."""
        from invwidgets.views.figures import findings_figure

        return findings_figure([stored_view(self._findings)], ViewOptions(_checked(divergence)))

    @known_keywords
    def table(self, name: str = "behavior") -> DataFrame:
        """One table as a data frame.

        "behavior" has a row for each value, "classes" for each class and value, "images" for each
        image from the most fragile on, and "matrix" for each pair of values.
        """
        from invwidgets.views.tables import table

        return table(self._findings, name)

    @known_keywords
    def to_csv(self, path: str | os.PathLike[str], table: str = "behavior") -> None:
        """Write a `table` for a spreadsheet. A name that would run as a formula gets a ' first."""
        from invwidgets.views.tables import write_csv

        write_csv(self.table(table), path)

    @known_keywords
    def to_html(self, path: str | os.PathLike[str], *, max_drop: float = 0.01) -> None:
        """Write the explorer's views as one page, which needs no kernel and no network."""
        from invwidgets.views.page import write_page

        write_page(self._findings, path, check_max_drop(max_drop))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `invwidgets.load`. An older one is replaced only by a whole new one."""
        save_findings(self._findings, path)

    def __repr__(self) -> str:
        verdict = ", .verdict" if self._findings.classifies else ""
        more = f"The rest is in .check(), .diagnosis{verdict} and .notes."
        return f"{text.as_text(self._findings)}\n  {more}"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from invwidgets.views.figures import findings_figure

        figure = findings_figure([stored_view(self._findings)], brief=True, titled=False)
        return {"text/html": text.as_html(self._findings, figure)}


def findings_of(result: Result) -> Findings:
    """For the package's own use."""
    return result._findings


def _checked(divergence: Divergence) -> Divergence:
    return divergence if callable(divergence) else one_of("divergence", divergence, DIVERGENCES)
