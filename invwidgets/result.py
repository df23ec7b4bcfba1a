"""The outcome of an analysis."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.checks import Array, known_keywords, one_of, read_only, whole
from invwidgets.measures.behavior import Behavior
from invwidgets.measures.names import DIVERGENCES, MERGES, Divergence
from invwidgets.measures.verdict import Verdict
from invwidgets.plots import summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result:
    """What `analyze` found, for τ transforms, k values of λ and d features.

    It is plain data, and holds neither the model nor the images. A cell that is undefined holds
    NaN, and `verdict.reasons` says why.
    """

    def __init__(self, findings: Findings) -> None:
        assert findings.verdict is not None, "a Result comes from a complete analysis"
        self._findings, self._verdict = findings, findings.verdict

    @property
    def values(self) -> Array:
        """The sweep's values, (τ,)."""
        return read_only(self._findings.subject.values)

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
        return self._findings.subject.class_names

    @property
    def layer(self) -> str:
        """Where the features were taken, in words."""
        return self._findings.subject.layer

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
        """The accuracy and flip rate of the model's head."""
        return self._findings.behavior

    @property
    def verdict(self) -> Verdict:
        """Invariant, variant or inconclusive, and why."""
        return self._verdict

    @property
    def converged(self) -> bool:
        """Whether every sparse layer meets the optimality conditions."""
        return self._findings.converged

    @property
    def notes(self) -> tuple[str, ...]:
        """What was chosen on the user's behalf, and what to beware of."""
        return self._findings.notes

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

    @known_keywords
    def transfer(self, row: int = -1) -> Array:
        """Held-out accuracy of the layers at `lambdas[row]`, (τ, τ): [fitted at, tested at]."""
        k = len(self.lambdas)
        return self._findings.over_sweep(self._findings.transfer[whole("row", row, -k, k - 1)])

    @known_keywords
    def associativity(self, divergence: Divergence = "cosine", merge: str = "max") -> float:
        """How far the merged layers lie from those fitted on all transforms at once; 0 is perfect.

        `merge` keeps each weight's greatest value ("max") or greatest "magnitude".
        """
        return self._findings.associativity.score(
            _checked(divergence), one_of("merge", merge, MERGES)
        )

    @known_keywords
    def plot(self, divergence: Divergence = "response") -> Figure:
        """The matrix, sparse layers, CKA, behavior, transfer and verdict, as one figure."""
        from invwidgets.plots.figure import draw

        return draw(self._findings, _checked(divergence))

    def __repr__(self) -> str:
        return summary.as_text(self._findings)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from invwidgets.plots.figure import draw

        picture = draw(self._findings, "response", brief=True)._repr_png_()
        return {"text/html": summary.as_html(self._findings, picture)}


def _checked(divergence: Divergence) -> Divergence:
    return divergence if callable(divergence) else one_of("divergence", divergence, DIVERGENCES)
