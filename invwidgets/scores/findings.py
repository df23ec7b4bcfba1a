"""All that a check or an audit has found, as plain data that can be judged against any limit."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from invwidgets.scores.evidence import Evidence
from invwidgets.scores.table import Recorded, ScoreTable
from invwidgets.validation import Array


@dataclass(frozen=True)
class Thumbnail:
    """One picture of an example."""

    title: str  # of its row, such as "transformed"
    url: str
    caption: str
    wrong: bool
    legend: tuple[tuple[str, str], ...] = ()  # the names and colors of the classes drawn on it


@dataclass(frozen=True)
class Example:
    """One image, with its pictures at one step."""

    name: str
    step: int
    pictures: tuple[Thumbnail, ...]


@dataclass(frozen=True)
class PreviewFindings:
    """A few untransformed images as the model gets them, and how its outputs are matched."""

    examples: tuple[Example, ...]  # each named by its target, or else by its file
    mapping: str  # a sentence; empty if nothing is matched


@dataclass(frozen=True)
class Control:
    """What a side effect of one geometric step loses by itself."""

    cause: Literal["resampling", "border"]
    step: int
    images: int  # on which that step had been scored
    drop: float
    is_shown: bool  # whether its interval lies above zero


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckFindings(Evidence):
    """The findings on one sweep of τ values, and n images."""

    model: str
    task: str
    description: str
    opening: str  # a sentence on the untransformed score
    obstacle: str | None  # a sentence on why "within" would mean nothing
    indices: Array  # (n,), the images' positions in the data
    available: int  # how many images the data holds; 0 if an old file does not say
    table: ScoreTable
    recorded: Recorded | None  # for a later audit, if all scores were computed
    examples: tuple[Example, ...]
    controls: tuple[Control, ...]
    passes: int
    notes: tuple[str, ...]

    def with_untested(self, intervals: Array) -> Array:
        """Some drops with their two ends (τ, 3), and zeros for the untransformed images.

        Against a baseline those get the two models' gap, though it decides nothing here.
        """
        intervals = np.where(self.limits.tested[:, None], intervals, 0)
        for step in np.flatnonzero(~self.limits.tested & self.limits.against_baseline).tolist():
            gap = self.table.drop(step, 0.025, 0.025)
            intervals[step] = gap.mean, gap.low(), gap.shown_high
        return intervals


@dataclass(frozen=True, eq=False, kw_only=True)
class Row:
    """One sweep of an audit. It has findings, unless it failed or does not apply."""

    name: str
    key: str  # stands for the sweep's transform and values; empty if that cannot be known
    operation: dict[str, Any] | None = None  # the settings of its transform, if that is built in
    findings: CheckFindings | None = None
    error: str = ""
    inapplicable: str = ""  # why, if so
    settled_at: float | None = None  # the limit at which no more images would change its label


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditFindings:
    """The findings on a suite of sweeps, and n images."""

    model: str
    baseline: str | None  # the name of the model that it is compared with
    description: str
    opening: str  # a sentence on the untransformed score
    rows: tuple[Row, ...]
    max_drop: float
    confidence: float
    samples: int  # how many images were asked for, of which a task may have left some out
    indices: Array  # (n,), the images' positions in the data
    reference: Array  # (n,), the untransformed scores; NaN where not needed
    # A later audit can take this one as its baseline if these two are the same. After an early
    # stop, the key of the images is empty.
    images_key: str
    recorded: Recorded | None  # of the untransformed images, and of all that the key stands for
    scoring: dict[str, Any]
    class_names: tuple[str, ...] = ()  # those that its task was given
    preview: PreviewFindings | None  # an old file has none
    passes: int
    notes: tuple[str, ...]

    @property
    def reference_score(self) -> tuple[float, int]:
        """The mean of the untransformed scores that are known, and their number."""
        is_known = ~np.isnan(self.reference)
        weights = next((row.findings.table.weights for row in self.rows if row.findings), None)
        mean = np.average(
            self.reference[is_known],
            weights=weights if weights is None else weights[: len(is_known)][is_known],
        )
        return float(mean), int(is_known.sum())

    @property
    def all_indices(self) -> Array:
        """The `indices`, and then those of the images that were scored for slices alone."""
        return self.indices if self.recorded is None else self.recorded.indices

    def at_limit(self, max_drop: float) -> "AuditFindings":
        """The same findings, to be judged against another limit."""
        rows = (
            replace(row, findings=found.at_limits(max_drop=max_drop))
            if (found := row.findings) and found.limits.max_drop != max_drop
            else row
            for row in self.rows
        )
        return replace(self, rows=tuple(rows), max_drop=max_drop)
