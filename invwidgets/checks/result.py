"""What `check` returns."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.checks.cards import loss_card
from invwidgets.metrics.tolerance import Check, Limits
from invwidgets.validation import Array
from invwidgets.views.cards import Card
from invwidgets.views.mpl import draw, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelCheck(Check):
    """Whether a model holds under a sweep of τ values. It is true only if the label is "within".

    It is plain data, with no model and only thumbnails of a few images. It has the attributes of
    `Result.check`'s answer, where `drop` and `interval` are NaN for a value that was not needed.

    Attributes:
        task: "classification", "embedding", "verification", "segmentation" or "score".
        description: What the trial passes settled about the model.
        values: (τ,), the sweep's.
        indices: (n,), the images' positions in the data, in the order in which they were taken.
        scores: (τ, n), each from 0 to 1; NaN where an image was not needed.
        reference_score: The mean score of the untransformed images that were needed.
        breaks_at: The nearest values (below, above) that are shown to be outside; each may be None.
        cosine: (τ,), the mean cosine of an embedding to the untransformed image's; else None.
        fragile: The names of the few images that lose the most.
        passes: How many images went through the model.
        notes: What was chosen on the user's behalf, and what to beware of.
    """

    task: str
    description: str
    values: Array
    indices: Array
    scores: Array
    reference_score: float
    breaks_at: tuple[float | None, float | None]
    cosine: Array | None
    fragile: tuple[str, ...]
    passes: int
    notes: tuple[str, ...]
    _subject: str  # the model and the sweep, in words
    _limits: Limits
    _deciding_interval: Array  # (τ, 2), with the lower ends that allow for the number of values
    _examples: Card | None

    @property
    def worst_case(self) -> float | None:
        """The mean over images of each one's lowest score; None if some were not computed."""
        return None if np.isnan(self.scores).any() else float(self.scores.min(0).mean())

    def scalars(self) -> dict[str, float]:
        """The answer as a flat dict of numbers, for a logger. What is unknown is left out."""
        found: dict[str, Any] = {
            "within": self.label == "within",
            "outside": self.label == "outside",
            "reference_score": self.reference_score,
            "worst_case": self.worst_case,
            "images": (~np.isnan(self.scores)).sum(1).max(),
            "passes": self.passes,
            "more_images": self.more_images,
        }
        found |= zip(("safe_low", "safe_high"), self.safe_range or (), strict=False)
        found |= zip(("breaks_below", "breaks_above"), self.breaks_at, strict=True)
        drops = np.where(self._limits.tested, self.drop, np.nan)
        if not np.isnan(drops).all():
            worst = np.nanargmax(drops)
            found |= {"worst_drop": drops[worst], "worst_value": self.values[worst]}
            if self.cosine is not None:
                found["lowest_cosine"] = np.nanmin(self.cosine)
        return {name: float(value) for name, value in found.items() if value is not None}

    def plot(self) -> Figure:
        """The loss along the sweep against the limit, and the worst examples."""
        figure = self._figure()
        title = literal(f"{self._subject}: {self.label}")
        figure.suptitle(title, fontsize=13, fontweight="bold", wrap=True)
        return figure

    def __repr__(self) -> str:
        lines = [f"{self._subject}. {self.description}", *self._details()]
        return "\n".join([f"{self.label}: {self.reason}", *(f"  {line}" for line in lines)])

    def _repr_html_(self) -> str:
        picture = base64.b64encode(self._figure()._repr_png_()).decode()
        return (
            f"<div><p><strong>{self.label}:</strong> {escape(self.reason)}</p>"
            f"<p>{escape(self._subject)}. {escape(self.description)}</p>"
            f'<img src="data:image/png;base64,{picture}" width="{1000 if self._examples else 450}" '
            'style="max-width:100%;height:auto" alt="The loss, and the worst images">'
            f"<p>{escape(' '.join(self._details()))}</p></div>"
        )

    def _figure(self) -> Any:
        loss = loss_card(self._limits, self.drop, self._deciding_interval)
        return draw([loss, self._examples] if self._examples else [loss])

    def _details(self) -> list[str]:
        fragile = [f"The most fragile images: {', '.join(self.fragile)}."] if self.fragile else []
        return [*fragile, *self.notes]
