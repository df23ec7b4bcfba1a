"""The label that some drops give against their limits, with its reason in words."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.scores.estimates import Estimate
from invwidgets.scores.evidence import Evidence, Limits
from invwidgets.scores.slice_report import (
    coverage_sentence,
    flagged_sentences,
    flagged_slice,
    leading_slice,
    slice_frame,
)
from invwidgets.scores.table import ScoreTable
from invwidgets.validation import Array, read_only
from invwidgets.wording import points

if TYPE_CHECKING:
    from pandas import DataFrame

_NOTHING_TO_LOSE = "That is no more than your limit, so it has nothing to lose."
_MOST_IMAGES = 10**7


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """Whether a model holds under a sweep. It is true only if the label is "within".

    Attributes:
        label: "within", "outside" or "inconclusive".
        reason: The answer in words.
        safe_range: The widest (low, high) around the untransformed images in which every value is
            shown to be within; None if there is none.
        more_images: If inconclusive, about how many more images would decide; None if unknown.
        drop: (τ,), the score lost against the untransformed images; 0.01 is one point.
        interval: (τ, 2), the ends of each drop's own interval.
    """

    label: str
    reason: str
    safe_range: tuple[float, float] | None
    more_images: int | None
    drop: Array
    interval: Array
    _evidence: Evidence | None = field(default=None, kw_only=True)

    @property
    def slices(self) -> DataFrame:
        """A row for each class and each slice of `by`, worst first, at its own worst `value`.

        `score` is its mean score there on that many `images`, and `drop` what it has lost, with the
        interval from `low` to `high`. Its `label` holds that against `max_slice_drop`.
        """
        return slice_frame(self._evidence)

    @property
    def causes(self) -> dict[str, Array]:
        """A detector's `drop`, split into missed objects, false alarms, wrong classes and drift."""
        causes = self._evidence.causes if self._evidence else {}
        return {name: each.reshape(self.drop.shape) for name, each in causes.items()}

    @property
    def mean_ap(self) -> tuple[float, float] | None:
        """A detector's mAP, untransformed and at its worst value; None unless all were scored."""
        found = self._evidence and self._evidence.mean_ap
        return (found.untransformed, found.worst) if found else None

    def __bool__(self) -> bool:
        return self.label == "within"

    def __repr__(self) -> str:
        return f"{self.label}: {self.reason}"


def conclude(
    evidence: Evidence,
    opening: str,
    obstacle: str | None = None,
    comparison: str = "",
    advice: str = "",
) -> Check:
    """The answer that the `evidence` gives.

    Args:
        opening: A sentence on the untransformed score.
        obstacle: A sentence on why "within" would mean nothing, if so.
        comparison: A sentence on both models, if there is a baseline.
        advice: Sentences on the sample that would decide, if the data has one.
    """
    limits, drops, label, tested = (
        evidence.limits,
        evidence.drops,
        evidence.label,
        evidence.limits.tested,
    )
    drop, ends = (
        np.where(tested, drops.mean, 0),
        np.column_stack([drops.low(), drops.shown_high]),
    )
    drop, interval = read_only(drop), read_only(np.where(tested[:, None], ends, 0))
    if obstacle and label != "outside":
        reason = f"{opening} {obstacle}"
        return Check("inconclusive", reason, None, None, drop, interval, _evidence=evidence)

    floor, more = floor_sentence(evidence), None
    sentences = [opening, floor, *_loss_sentences(evidence)]
    if comparison and evidence.strangers is None:
        sentences = [floor and opening, floor, comparison]
    all_seen = (drops.images[tested] > 0).all() and (
        evidence.shortfall is None or evidence.shortfall.images > 0
    )
    if label == "inconclusive" and all_seen and evidence.of_means().label == label:
        more = _more_images(evidence) if evidence.of_means(1).label == label else None
        sentences.append(bound_sentence([evidence], only_if_news=True))
        if evidence.of_means(1).label != label:
            sentences.append("The images that are not yet scored may decide.")
        elif advice:
            sentences.append(advice)
        elif more:
            sentences.append(
                f"At these rates, about {more:,} more images{new_groups(drops)} would decide."
            )
        else:
            sentences.append("That is too close to the limit for more images to decide.")
    if flagged := flagged_slice(evidence):
        place = 0 if leading_slice(evidence) else len(sentences)
        sentences.insert(place, flagged_sentences(evidence, flagged))
    elif label != "outside":
        sentences.append(coverage_sentence(evidence))
    sentences.append(mistakes_sentence(evidence))
    sentences += evidence.side_loss[1:] if evidence.side_loss else ()
    sentences.append(mean_ap_sentence(evidence))
    run = None if obstacle else _safe_run(~tested | evidence.holds, limits)
    safe, values, value_labels = None, limits.axis.values, limits.axis.value_labels
    word = "no worse" if limits.against_baseline else "safe"
    if limits.axis.factors or len(values) == 1:
        pass  # A grid or a single value has no range.
    elif not limits.axis.has_range:
        names = [value_labels[step] for step in np.flatnonzero(tested & evidence.holds)]
        sentences += [f"Shown to be {word}: {', '.join(names)}."] * bool(names and not obstacle)
    elif run is None:
        sentences.append(f"No range is shown to be {word}.")
    else:
        first, last = sorted(run, key=lambda step: values[step])
        safe = float(values[first]), float(values[last])
        sentences.append(
            f"Only {value_labels[first]} is shown to be {word}."
            if first == last
            else f"The tested values from {value_labels[first]} to {value_labels[last]} are {word}."
        )
    return Check(
        label, " ".join(filter(None, sentences)), safe, more, drop, interval, _evidence=evidence
    )


def bound_sentence(found: Sequence[Evidence], only_if_news: bool = False) -> str:
    """A sentence on the loss that no value exceeds, and on how to narrow that.

    With `only_if_news`, it is empty if the deciding value's own interval says as much.
    """
    limits, shown = found[0].limits, [each.largest.shown_high[each.limits.tested] for each in found]
    highest = min(1, np.concatenate(shown).max(initial=0))
    is_partial = any(
        (each.drops.images < each.last_look.images)[each.limits.tested & ~each.means_hold].any()
        for each in found
        if each.last_look
    )
    if np.isnan(highest) or (only_if_news and not (is_partial or limits.against_baseline)):
        return ""
    step = found[0].deciding_step
    if (
        only_if_news
        and not limits.against_baseline
        and found[0].largest.shown_high[step] == highest
    ):
        return "No other value loses more than that bound, and stop_early=False narrows it."
    bound = points_in_words(highest, limits)
    start = (
        f"At no value is it more than {bound} worse"
        if limits.against_baseline
        else f"At no value does it lose more than {bound}"
    )
    return f"{start}{'; stop_early=False narrows that' * is_partial}."


def nothing_to_lose(table: ScoreTable, max_drop: float) -> str | None:
    """A sentence if the untransformed score is too low for any loss to pass the limit."""
    return _NOTHING_TO_LOSE if table.reference_score <= max_drop else None


def new_groups(drops: Estimate) -> str:
    """Words to follow "more images", if those at hand are tied in groups; else empty."""
    return " of new subjects" if (drops.count < 0.75 * drops.images).any() else ""


def points_in_words(share: float, limits: Limits) -> str:
    """A loss as "3.5 points", with enough digits to show on which side of the limit it lies."""
    amount = points(share, 0, limits.max_drop)
    return f"{amount} {'point' if amount == '1' else 'points'}"


def loss_in_words(limits: Limits, drops: Estimate, step: int) -> str:
    """The loss at `step` with the very interval that decides, as "32 points at 15° (21 to 43)"."""
    mean, against = float(drops.mean[step]), " to the baseline" if limits.against_baseline else ""
    amount = points_in_words(mean, limits) if mean > 0 else "nothing"
    return f"{amount}{against}{_where(limits, drops, step)}"


def _where(limits: Limits, drops: Estimate, step: int) -> str:
    """The value and the interval that follow an amount, as " at 15° (21 to 43)"."""
    limit, axis = limits.max_drop, limits.axis
    low, high = max(-1.0, drops.low(limits.tests)[step]), min(1.0, drops.shown_high[step])
    upper = points(high, 0, limit)
    span = f"{points(low, 0, limit)} to {upper}" if low > 0 else f"at most {upper}"
    where = f" at {axis.value_labels[step]}" if len(axis.values) > 1 else ""
    return f"{where} ({'it gains there' if high <= 0 else span})"


def mean_loss_in_words(evidence: Evidence, step: int) -> str:
    """What the model does at `step` over all items, as "loses 32 points at 15° (21 to 43)"."""
    if strangers_decide(evidence, step):
        return _strangers_in_words(evidence, step)
    return f"loses {loss_in_words(evidence.limits, evidence.drops, step)}"


def strangers_decide(evidence: Evidence, step: int) -> bool:
    """Whether at `step` the strangers stand in the way of "within" more than the score does."""
    if (
        evidence.strangers is None
        or evidence.means_hold[step]
        or evidence.is_beyond(evidence.drops)[step]
    ):
        return False
    return bool(
        evidence.means_break[step] or evidence.strangers.high[step] > evidence.drops.high[step]
    )


def mistakes_sentence(evidence: Evidence) -> str:
    """A sentence on where the new mistakes go at the deciding step, if that matters; else empty."""
    step = evidence.deciding_step
    return (
        ""
        if step is None or evidence.label == "within" or not evidence.mistakes
        else evidence.mistakes[step]
    )


def mean_ap_sentence(evidence: Evidence) -> str:
    """A sentence on a detector's mAP, if all images are scored; else empty."""
    if (found := evidence.mean_ap) is None:
        return ""
    return (
        f"COCO's mAP is {100 * found.untransformed:.1f} % untransformed, and "
        f"{100 * found.worst:.1f} % at {evidence.limits.axis.value_labels[found.step]}."
    )


def _strangers_in_words(evidence: Evidence, step: int) -> str:
    assert evidence.strangers is not None
    limits, rise = evidence.limits, float(evidence.strangers.mean[step])
    amount = f"{points_in_words(rise, limits)} more of the" if rise > 0 else "no more"
    against = " than the baseline" if limits.against_baseline else ""
    return f"accepts {amount} strangers{against}{_where(limits, evidence.strangers, step)}"


def _loss_sentences(evidence: Evidence) -> list[str]:
    """On the value that decides, and on the other error of a verification."""
    limits, drops, strangers = evidence.limits, evidence.drops, evidence.strangers
    if (step := evidence.deciding_step) is None:
        return []
    seen = limits.tested & (drops.images > 0)
    is_worst = evidence.means_hold[seen].all() and seen.sum() > 1
    is_worst = is_worst and drops.mean[step] == drops.mean[seen].max()
    subject = "That is the worst value, on" if is_worst else "That is on"
    loss = mean_loss_in_words(evidence, step)
    start = f"Overall it {loss}" if leading_slice(evidence) else loss[0].upper() + loss[1:]
    sentences = [
        f"{start}; your limit is {100 * limits.max_drop:g}.",
        f"{subject} {int(drops.images[step]):,} images.",
    ]
    if strangers is not None:
        other = drops if strangers_decide(evidence, step) else strangers
        worst = int(np.argmax(np.where(seen, other.mean, -np.inf)))
        sentences.append(
            f"Of its matches, it loses {loss_in_words(limits, drops, worst)}."
            if other is drops
            else f"It {_strangers_in_words(evidence, worst)}."
        )
    return sentences


def floor_sentence(evidence: Evidence) -> str:
    """A sentence on an untransformed score that is or may be below its floor; else empty."""
    limits, shortfall = evidence.limits, evidence.shortfall
    if limits.min_score is None or shortfall is None or not shortfall.images:
        return ""
    floor, ends = limits.min_score, (shortfall.shown_high, shortfall.low_share(limits.tests))
    if 1 - ends[0] > floor:
        return ""  # Also at an early look, which may not vouch for the floor yet.
    low, high = (points(1 - float(end), floor) for end in ends)
    relation = "is below" if evidence.meets_floor is False else "may be below"
    return (
        f"That {relation} your floor of {100 * floor:g} % ({low} to {high}, on "
        f"{int(shortfall.images):,} images)."
    )


def _more_images(evidence: Evidence) -> int | None:
    """About how many more images would decide, at the same rates; None if too many."""
    drops, shortfall = evidence.drops, evidence.shortfall
    images = max(int(drops.images.max()), int(shortfall.images) if shortfall else 0)
    images = evidence.last_look.images if evidence.last_look else images
    growths = np.geomspace(1, max(2, _MOST_IMAGES / images), 600)

    def decides(growth: float) -> bool:
        return evidence.of_means(growth).label != "inconclusive"

    deciding = bisect.bisect(growths.tolist(), False, key=decides)
    if deciding == len(growths):
        return None
    return int(float(f"{max(1, (growths[deciding] - 1) * images):.2g}"))


def _safe_run(passed: Array, limits: Limits) -> tuple[int, int] | None:
    """The first and last of the passing values around the identity, or else the longest run."""
    edges = np.flatnonzero(np.diff(np.concatenate([[0], passed, [0]])))
    runs = [(int(start), int(stop) - 1) for start, stop in edges.reshape(-1, 2)]
    runs = [(first, last) for first, last in runs if limits.tested[first : last + 1].any()]
    if limits.axis.identity is not None:
        nearest = np.abs(limits.axis.values - limits.axis.identity).argmin()
        runs = [(first, last) for first, last in runs if first <= nearest <= last]
    return max(runs, key=lambda run: run[1] - run[0], default=None)
