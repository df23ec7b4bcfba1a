"""What `check` returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.checks.cards import answer_card, check_cards
from invwidgets.scores.answer import Check, conclude, nothing_to_lose, points_in_words
from invwidgets.scores.comparison import Comparison, compare
from invwidgets.scores.findings import CheckFindings
from invwidgets.scores.resolution import resolution_of
from invwidgets.scores.slice_report import judged_cells, slice_rows
from invwidgets.validation import Array, read_only
from invwidgets.views.mpl import draw, literal
from invwidgets.wording import aligned, percent, points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A control explains much of a loss from this share on.
_MUCH = 0.5
_STOPPED_EARLY = (
    "It stopped at the first failure that it could show, so other values may lose more, and that "
    "loss tends to look larger than it is. stop_early=False scores everything."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelCheck(Check):
    """Whether a model holds under a sweep of τ values. It is true only if the label is "within".

    It is plain data, with no model and only thumbnails of a few images. It has the attributes of
    `Result.check`'s answer, where `drop` and `interval` are NaN for a value that was not needed.
    For a joint sweep, the shape of its grid takes the place of τ.

    Attributes:
        task: The name of one of `invwidgets.tasks` in lower case, or "score".
        description: What the trial passes settled about the model.
        values: (τ,), the sweep's. For a joint sweep, a last axis holds each factor's value.
        indices: (n,), the images' positions in the data, in the order in which they were taken.
        scores: (τ, n), each from 0 to 1; NaN where an image was not needed.
        reference_score: The mean score of the untransformed images that were needed.
        reference_images: How many those were.
        breaks_at: The nearest values (below, above) that are shown to be outside; each may be None.
            For a joint sweep and for several conditions it is None.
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
    reference_images: int
    breaks_at: tuple[float | None, float | None] | None
    cosine: Array | None
    fragile: tuple[str, ...]
    passes: int
    notes: tuple[str, ...]
    _findings: CheckFindings

    @property
    def worst_case(self) -> float | None:
        """The mean over images of each one's lowest score; None if some were not computed."""
        return self._findings.table.worst_case

    @property
    def mean_scores(self) -> Array:
        """The mean score at each value (τ,), over the images that it had; NaN if it had none."""
        table = self._findings.table
        return read_only(table.mean(table.swept).reshape(self.drop.shape))

    def scalars(self) -> dict[str, float]:
        """The answer as a flat dict of numbers, for a logger. What is unknown is left out."""
        found: dict[str, Any] = {
            "within": self.label == "within",
            "outside": self.label == "outside",
            "reference_score": self.reference_score,
            "reference_images": self.reference_images,
            "worst_case": self.worst_case,
            "images": (~np.isnan(self.scores)).sum(-1).max(),
            "passes": self.passes,
            "more_images": self.more_images,
        }
        found |= zip(("safe_low", "safe_high"), self.safe_range or (), strict=False)
        found |= zip(("breaks_below", "breaks_above"), self.breaks_at or (), strict=False)
        found |= zip(("mean_ap", "worst_mean_ap"), self.mean_ap or (), strict=False)
        drops = np.where(self._findings.limits.tested, self.drop.ravel(), np.nan)
        if not np.isnan(drops).all():
            worst = np.nanargmax(drops)
            found["worst_drop"] = drops[worst]
            found["worst_value"] = self.values[worst] if self.values.ndim == 1 else None
            if self.cosine is not None:
                found["lowest_cosine"] = np.nanmin(self.cosine)
        for row in slice_rows(self._findings, 1):
            found["worst_slice_drop"] = row.drop if row.is_judged else None
            found["slices_outside"] = self._findings.slice_breaks.any(0).sum()
        return {name: float(value) for name, value in found.items() if value is not None}

    def plot(self) -> Figure:
        """The loss along the sweep against the limit, the worst slices and the worst examples."""
        figure = self._figure()
        title = literal(f"{self._subject}: {self.label}")
        figure.suptitle(title, fontsize=13, fontweight="bold", wrap=True)
        return figure

    def __repr__(self) -> str:
        lines = [
            *aligned(judged_cells(self._findings)),
            f"{self._subject}. {self.description}",
            *self._details(),
        ]
        return "\n".join([f"{self.label}: {self.reason}", *(f"  {line}" for line in lines)])

    def _repr_html_(self) -> str:
        width = 1000 if len(check_cards(self._findings)) > 1 else 450
        return (
            f"<div><p><strong>{self.label}:</strong> {escape(self.reason)}</p>"
            f"<p>{escape(self._subject)}. {escape(self.description)}</p>"
            f"{self._figure().image_tag(width, 'The loss, the slices and the worst images')}"
            f"<p>{escape(' '.join(self._details()))}</p></div>"
        )

    def _figure(self) -> Any:
        return draw(check_cards(self._findings) or [answer_card(self.reason)])

    @property
    def _subject(self) -> str:
        """The model and the sweep, in words."""
        axis = self._findings.limits.axis
        if len(axis.values) == 1:
            return f"{self._findings.model}, untransformed"
        ranges = (
            f"{each.name} from {each.value_labels[0]} to {each.value_labels[-1]}"
            if each.has_range
            else ", ".join(each.value_labels[1:])
            for each in axis.factors or [axis]
        )
        return f"{self._findings.model} under {' and '.join(ranges)}"

    def _details(self) -> list[str]:
        fragile = [f"The most fragile images: {', '.join(self.fragile)}."] if self.fragile else []
        return [*fragile, *self.notes]


def judge(findings: CheckFindings) -> ModelCheck:
    """The answer that the `findings` give against their limits."""
    axis = findings.limits.axis
    compared, sentence = comparison_of(findings), ""
    if compared:
        images, limit = (
            f"{compared.images:,} images",
            points_in_words(compared.limit, findings.limits),
        )
        sentence = f"It {compared.in_words}, on {images}; your limit is a loss of {limit}."
    obstacle, advice, remark = obstacle_of(findings), "", list[str]()
    # An audit says this once, for all of its rows.
    if not (obstacle or findings.limits.other_tests) and (resolution := resolution_of([findings])):
        advice, remark = (
            (resolution.sentence, []) if resolution.samples else ("", [resolution.sentence])
        )
    found = conclude(findings, findings.opening, obstacle, sentence, advice)
    explanations, notes = control_sentences(findings)
    if not findings.table.is_complete and found.label == "outside":
        notes.append(_STOPPED_EARLY)
    values, breaks_at = axis.values, None
    if axis.factors:
        values = np.stack(np.meshgrid(*(each.values for each in axis.factors), indexing="ij"), -1)
    elif axis.has_range:
        center = findings.center
        broken = values[findings.breaks].astype(float).tolist()
        breaks_at = (
            max((value for value in broken if value < center), default=None),
            min((value for value in broken if value >= center), default=None),
        )
    numbers = read_only(findings.with_untested(np.column_stack([found.drop, found.interval])))
    found = replace(
        found,
        reason=" ".join([found.reason, *remark, *explanations, *_further_sentences(findings)]),
        drop=numbers[:, 0].reshape(axis.shape),
        interval=numbers[:, 1:].reshape(*axis.shape, 2),
    )
    return ModelCheck(
        **vars(found),
        task=findings.task,
        description=findings.description,
        values=read_only(values),
        indices=findings.indices,
        scores=findings.table.swept.reshape(*axis.shape, -1),
        reference_score=findings.table.reference_score,
        reference_images=findings.table.reference_images,
        breaks_at=breaks_at,
        cosine=None if findings.table.cosine is None else findings.table.cosine.reshape(axis.shape),
        fragile=tuple(example.name for example in findings.examples),
        passes=findings.passes,
        notes=(*findings.notes, *notes),
        _findings=findings,
    )


def comparison_of(findings: CheckFindings) -> Comparison | None:
    """How the model fares against its baseline, if it has one."""
    return compare(findings, is_meaningful=not obstacle_of(findings))


def obstacle_of(findings: CheckFindings) -> str | None:
    """A sentence on why "within" would mean nothing at the limit of the `findings`; or None."""
    return findings.obstacle or nothing_to_lose(findings.table, findings.limits.max_drop)


def _further_sentences(findings: CheckFindings) -> list[str]:
    """On an embedding's cosine, and on the worst case over a grid."""
    axis, sentences = findings.limits.axis, []
    if findings.table.cosine is not None:
        cosine = np.where(axis.changing, findings.table.cosine, np.nan)
        if not np.isnan(cosine).all():
            step = int(np.nanargmin(cosine))
            sentences.append(
                f"The mean cosine to the untransformed image falls to {cosine[step]:.3f}, at "
                f"{axis.value_labels[step]}."
            )
    if axis.factors and (worst := findings.table.worst_case) is not None:
        sentences.append(f"With each image at its own worst cell, it scores {percent(worst)}.")
    return sentences


def control_sentences(findings: CheckFindings) -> tuple[list[str], list[str]]:
    """Sentences on the controls that explain much of the loss, and a note on all of them."""
    if not findings.controls:
        return [], []
    limits, step = findings.limits, findings.controls[0].step
    where, loss = limits.axis.value_labels[step], float(findings.drops.mean[step])
    sentences = [
        f"The {each.cause} alone loses {points_in_words(each.drop, limits)} at {where}, so it may "
        "explain much of that."
        for each in findings.controls
        if each.is_shown and each.drop >= _MUCH * loss
    ]
    names = {"resampling": "resampling there and back", "border": "the border alone"}
    parts = (f"{names[each.cause]} loses {points(max(0, each.drop))}" for each in findings.controls)
    note = f"Controls at {where}, where {points_in_words(loss, limits)} are lost: "
    return sentences, [f"{note}{', and '.join(parts)}."]
