"""The slices of some evidence for a reader: worst first, as rows and in words."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from invwidgets.data.slicing import UNTITLED
from invwidgets.scores.evidence import Evidence
from invwidgets.scores.members import CLASS, FEWEST_IMAGES, OF_STRANGERS
from invwidgets.tasks.values import BY_SIZE, SIZES
from invwidgets.validation import Array
from invwidgets.wording import counted, percent, points

if TYPE_CHECKING:
    from pandas import DataFrame

LISTED = 12  # slices, in a table that a user reads
COLUMNS = ("by", "slice", "images", "value", "score", "drop", "low", "high", "label")


class SliceRow(NamedTuple):
    """One slice, at the value at which it fares worst."""

    code: int  # its position among the evidence's slices
    by: str
    name: str
    step: int
    images: int
    score: float
    drop: float
    low: float
    high: float
    label: str
    is_doubted: bool

    @property
    def title(self) -> str:
        """What to call it, as "class cat" or "camera B"."""
        return f"{self.by} {self.name}"

    @property
    def before(self) -> float:
        """The score that it is held against. Rounding must not hide that it is exactly 1."""
        return 1.0 if math.isclose(self.score + self.drop, 1) else self.score + self.drop

    @property
    def status(self) -> str:
        """Its label, or why it is inconclusive."""
        return "in doubt" if self.is_doubted else self.label if self.is_judged else "too few images"

    @property
    def is_flagged(self) -> bool:
        """Whether it keeps the answer from being "within"."""
        return self.label == "outside" or self.is_doubted

    @property
    def is_judged(self) -> bool:
        """Whether its images say enough to list it."""
        return self.is_flagged or self.images >= FEWEST_IMAGES


def slice_rows(evidence: Evidence, most: int | None = None) -> list[SliceRow]:
    """The `most` slices that fare worst, or all that have been scored. Small ones come last."""
    limits, slices = evidence.limits, evidence.slices
    if slices is None:
        return []
    images = slices.drops.images * limits.tested[:, None]
    is_full = (images > 0) & (images >= np.minimum(images.max(0), FEWEST_IMAGES))
    severity = np.select(
        [evidence.slice_breaks, evidence.doubted, images >= FEWEST_IMAGES, is_full], [4, 3, 2, 1]
    )
    # A drop lies within ±1, so it orders only those of one severity.
    badness = np.where(severity > 0, 3 * severity + slices.drops.mean, 0)
    codes = np.argsort(-badness.max(0), kind="stable")[: np.count_nonzero(badness.any(0))][:most]
    steps = badness.argmax(0)[codes]
    drops = slices.drops[steps, codes]
    lows = drops.low(limits.slice_tests(len(slices.names))).clip(-1)
    highs = slices.drops[np.ix_(limits.tested, codes)].high
    holds = (highs <= limits.slice_limit).all(0) & (severity[steps, codes] < 3)
    return [
        SliceRow(
            code=code,
            by=slices.names[code][0],
            name=slices.names[code][1],
            step=step,
            images=int(drops.images[at]),
            score=float(slices.scores[step, code]),
            drop=float(drops.mean[at]),
            low=float(lows[at]),
            high=min(1.0, float(drops.high[at])),
            label="outside"
            if severity[step, code] == 4
            else "within"
            if holds[at]
            else "inconclusive",
            is_doubted=bool(severity[step, code] == 3),
        )
        for at, (step, code) in enumerate(zip(steps.tolist(), codes.tolist(), strict=True))
    ]


def slice_records(evidence: Evidence) -> list[dict[str, Any]]:
    """A dict with the `COLUMNS` for each slice, worst first."""
    axis = evidence.limits.axis

    def value(step: int) -> Any:
        if not axis.factors:
            return axis.values[step].item()
        places = np.unravel_index(step, axis.shape)
        return tuple(f.values[at].item() for f, at in zip(axis.factors, places, strict=True))

    rows = (
        row._asdict()
        | {
            "slice": row.name,
            "label": "in doubt" if row.is_doubted else row.label,
            "value": value(row.step),
        }
        for row in slice_rows(evidence)
    )
    return [{name: row[name] for name in COLUMNS} for row in rows]


def slice_frame(evidence: Evidence | None) -> DataFrame:
    """The `slice_records`, as a data frame."""
    import pandas as pd

    return pd.DataFrame(slice_records(evidence) if evidence else [], columns=list(COLUMNS))


def flagged_slice(evidence: Evidence) -> SliceRow | None:
    """The worst of the slices that keep the answer from being "within"; None if none does."""
    is_flagged = evidence.slice_breaks.any() or evidence.doubted.any()
    return slice_rows(evidence, 1)[0] if is_flagged else None


def leading_slice(evidence: Evidence) -> SliceRow | None:
    """The slice that an answer starts with, since it decides or clearly loses the most."""
    row = flagged_slice(evidence)
    is_the_story = row and (
        not evidence.means_break.any() or row.low > evidence.drops.mean[row.step]
    )
    return row if is_the_story else None


def slice_loss(evidence: Evidence, row: SliceRow) -> str:
    """A slice's loss, as "46 points at 0.5 (31 to 60)". One in doubt has no interval to show."""
    limits, limit = evidence.limits, evidence.limits.slice_limit
    against = " to the baseline" if limits.against_baseline else ""
    where = f" at {limits.axis.value_labels[row.step]}" if len(limits.tested) > 1 else ""
    span = f" ({points(row.low, 0, limit)} to {points(row.high, 0, limit)})" * (
        row.label == "outside"
    )
    return f"{points(row.drop, 0, limit)} points{against}{where}{span}"


def flagged_sentences(evidence: Evidence, row: SliceRow, start: str = "The") -> str:
    """Sentences on the `flagged_slice`."""
    limit = f"limit for a slice is {100 * evidence.limits.slice_limit:g} points"
    by = row.by.removeprefix(OF_STRANGERS)
    name = f"{by} {row.name}" if by in (CLASS, UNTITLED) else f"slice {by} = {row.name}"
    name = f"recall of {row.name} objects" if by == BY_SIZE and row.name in SIZES else name
    if by != row.by:
        name = f"share of strangers who are rejected in the {name}"
    found = (
        f"{start} {name} loses {slice_loss(evidence, row)}, from {percent(row.before)} to "
        f"{percent(row.score)} on {counted(row.images, 'image')}; your {limit}."
    )
    if row.is_doubted:
        assert evidence.slices is not None
        is_tied = evidence.slices.drops.count[row.step, row.code] < 0.75 * row.images
        found += f" Those are {'from too few groups' if is_tied else 'too few'} to settle it."
    flags = evidence.doubted if row.is_doubted else evidence.slice_breaks
    if others := int(flags.any(0).sum()) - 1:
        state = "in doubt" if row.is_doubted else "beyond it"
        found += f" {counted(others, 'more slice')} {'is' if others == 1 else 'are'} {state} too."
    return found


def coverage_sentence(evidence: Evidence) -> str:
    """A sentence on how far the slices were tried, for an answer that no slice stands against."""
    limits, slices = evidence.limits, evidence.slices
    if slices is None or limits.slice_limit >= 1 or not limits.tested.any():
        return ""
    if evidence.untried.any():
        if slices.can_grow:
            return "Its slices are not all tried yet."
        lacking = int(slices.untried[limits.tested].max())
        return (
            f"The sample has too few images of {counted(lacking, 'slice')}, of which the data has "
            f"more. Each needs {FEWEST_IMAGES} before the answer can be within: raise samples=, or "
            "use a check, which adds them."
        )
    images, total = slices.drops.images[limits.tested], len(slices.names)
    is_small = images.max(0) < FEWEST_IMAGES
    judged = f"none is shown to lose more than {100 * limits.slice_limit:g} points"
    worst = next(iter(slice_rows(evidence, 1)), None)
    if worst and worst.is_judged and worst.drop > limits.slice_limit:
        judged += f", though {worst.title} may, with {slice_loss(evidence, worst)}"
    before = np.fmax.reduce((slices.scores + slices.drops.mean)[limits.tested])
    if len(weak := np.flatnonzero(before <= limits.slice_limit)):
        more = f" and {len(weak) - 1:,} more" * (len(weak) > 1)
        judged += f", but {' '.join(slices.names[weak[0]])}{more} had no more than that to lose"
    if not is_small.any():
        return f"Of {counted(total, 'slice')}, {judged}."
    small = int(is_small.sum())
    found = (
        f"Of {counted(total, 'slice')}, {small:,} {'was' if small == 1 else 'were'} too small to "
        f"judge, on fewer than {FEWEST_IMAGES} images"
    )
    pooled = _pooled(slices.drops.mean[limits.tested][:, is_small], images[:, is_small])
    if pooled > limits.slice_limit:
        found += f", and {'loses' if small == 1 else 'together lose'} {points(pooled)} points there"
    return f"{found}." if small == total else f"{found}; of the others, {judged}."


def slice_cells(evidence: Evidence, rows: list[SliceRow]) -> list[list[str]]:
    """A header, and the text of some `rows`."""
    limits, limit = evidence.limits, evidence.limits.slice_limit
    header = [
        "Slice",
        "Images",
        "At",
        "Baseline" if limits.against_baseline else "Before",
        "Now",
        "Loses",
        "Label",
    ]
    return [header] + [
        [
            row.title,
            f"{row.images:,}",
            limits.axis.value_labels[row.step],
            percent(row.before),
            percent(row.score),
            points(row.drop, limit),
            row.status,
        ]
        for row in rows
    ]


def judged_cells(evidence: Evidence) -> list[list[str]]:
    """The `slice_cells` of the worst slices that have enough images; empty if none loses."""
    rows = [row for row in slice_rows(evidence, LISTED) if row.is_judged]
    return slice_cells(evidence, rows) if any(row.drop > 0 for row in rows) else []


def _pooled(drops: Array, images: Array) -> float:
    """The largest over the values of the mean of `drops` (τ, k), each on that many `images`."""
    return float(((np.nan_to_num(drops) * images).sum(1) / images.sum(1).clip(1)).max())
