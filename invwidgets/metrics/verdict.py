"""The verdict: two probes' losses, as a probability. docs/verdict.md has the formula."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from invwidgets.metrics.behavior import HEAD_TOLERANCE, Behavior
from invwidgets.metrics.calibration import shipped
from invwidgets.metrics.reference import Criterion, rank_in_words
from invwidgets.notes import Note, kind_of
from invwidgets.tasks.chance import NO_OP_REASON
from invwidgets.validation import Array

LABELS = ("invariant", "variant", "inconclusive")
MIN_HELD_OUT = 30


# The classifiers whose accuracies are signals, in the order of `Evidence.accuracies`.
_CLASSIFIERS = {
    "combined probe": "a probe fitted across the sweep",
    "probe": "a probe fitted on untransformed images",
    "transfer": "the densest sparse layer of those",
}
# The signals that are the paper's criteria. They explain a verdict, and the probes decide it.
_CRITERIA: dict[str, Criterion] = {
    "transfer": "transfer",
    "layers": "response",
    "associativity": "associativity",
    "cka": "cka",
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """The judgement from the features alone.

    Attributes:
        label: "invariant", "variant" or "inconclusive". It is the last in place of the first if
            the result's own measurement shows a loss of over 5 %.
        reasons: Sentences that say why; the first one sums up.
        probability: That a head trained on these features loses over 5 % of its accuracy
            somewhere in the range. None if there was nothing to judge.
        method: The version of the method that judged. A saved verdict keeps its own.
    """

    label: str
    reasons: tuple[str, ...]
    probability: float | None = None
    method: int = 1

    @property
    def validated(self) -> bool:
        """Whether the analysis is like those that the probability was tested on."""
        outside = any(kind_of(reason) == "unvalidated" for reason in self.reasons)
        return self.probability is not None and not outside

    def __repr__(self) -> str:
        return "\n  ".join([f"{self.label}: {self.reasons[0]}", *self.reasons[1:]])


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """What the verdict looks at. Each array over τ compares a transform with the reference."""

    transform: str  # the name of a built-in one, or else empty
    value_labels: Sequence[str]  # the transform values, as text
    response: Array  # (τ,), the divergence of that name
    cka: Array  # (τ,), debiased
    accuracies: Array  # (3, τ), of the classifiers, on images that they were not fitted on
    reference_accuracies: Array  # (3,)
    associativity: float  # by cosine, merged by magnitude
    held_out: int  # how many images
    converged: bool
    layers_beat_chance: bool
    head_at_chance: bool
    no_op: bool  # whether no value changes any pixel
    departures: tuple[str, ...]  # from the analyses that the verdict was validated on
    is_ranked: bool = True  # whether it is like those of the reference models


def judge(evidence: Evidence, head: Behavior | None) -> Verdict:
    """Weigh the evidence. `head` is the model's own, if it has one; it has no vote."""
    calibration, by_name = shipped(), signals(evidence)
    losses = by_name["combined probe"][0], by_name["probe"][0]
    estimate = calibration.probability(*losses, evidence.transform)
    label = calibration.label(estimate)
    probability = round(estimate, 4) if np.isfinite(estimate) else None
    summary = _summary(label, estimate)
    undefined, obstacles = _undefined(evidence), _obstacles(evidence)
    if undefined and label != "variant":
        label, summary, undefined, probability = "inconclusive", undefined, "", None
    elif obstacles:
        label, summary, probability = "inconclusive", obstacles.pop(0), None
    details = []
    for name, (value, text) in by_name.items():
        if np.isfinite(value):
            is_ranked = evidence.is_ranked and name in _CRITERIA
            rank = f": {rank_in_words(_CRITERIA[name], value)}" if is_ranked else ""
            details.append(f"{text[0].upper()}{text[1:]}{rank}.")
    outside = ""
    if evidence.departures and probability is not None:
        departures = "; ".join(evidence.departures)
        outside = Note(
            f"Outside what was validated, so trust the probability less: {departures}.",
            "unvalidated",
        )
    dissent = _dissent(label, head, evidence.value_labels) if head else ""
    reasons = [summary, dissent, outside, undefined, *obstacles, *details]
    return Verdict(label, tuple(filter(None, reasons)), probability, calibration.method)


def signals(evidence: Evidence) -> dict[str, tuple[float, str]]:
    """For each signal's name, its value where it is worst, and a clause that reports it."""

    def worst(values: Array) -> tuple[float, int, str]:
        index = int(np.argmax(np.nan_to_num(values, nan=-np.inf)))
        return float(values[index]), index, evidence.value_labels[index]

    by_name = {}
    accuracies = zip(evidence.accuracies, evidence.reference_accuracies, strict=True)
    for (name, description), (along, before) in zip(_CLASSIFIERS.items(), accuracies, strict=True):
        loss, index, worst_at = worst(1 - along / (before or np.nan))
        scores = (
            f"scores {before:.1%} untransformed, and {along[index]:.1%} at worst, at {worst_at}"
        )
        by_name[name] = loss, f"{description} {scores}"
    apart, _, apart_at = worst(evidence.response)
    unlike, _, unlike_at = worst(1 - evidence.cka)
    return by_name | {
        "layers": (
            apart,
            f"the sparse layers answer up to {apart:.2f} differently from the untransformed "
            f"ones, at {apart_at}",
        ),
        "associativity": (
            evidence.associativity,
            f"merged by magnitude, the layers lie {evidence.associativity:.2f} from the combined "
            "ones, by cosine",
        ),
        "cka": (
            unlike,
            f"CKA with the untransformed images is {1 - unlike:.2f} at worst, at {unlike_at}",
        ),
    }


def _summary(label: str, estimate: float) -> str:
    if np.isnan(estimate):
        return "The images form too few groups to fit probes on some and score them on others."
    lead = {
        "invariant": "The features hold still",
        "variant": "The features move with the transform",
        "inconclusive": "Too close to call",
    }[label]
    odds = "under 1%" if estimate < 0.01 else "over 99%" if estimate > 0.99 else f"{estimate:.0%}"
    return f"{lead}: the chance that a head on them loses more than 5% of its accuracy is {odds}."


def _undefined(evidence: Evidence) -> str:
    """A sentence on where the features or the sparse layers collapse; empty if nowhere."""
    for values, cause in (
        (evidence.cka, "the features are constant"),
        (evidence.response, "the sparse layers are empty"),
    ):
        missing = [
            evidence.value_labels[index] for index in np.flatnonzero(np.isnan(values)).tolist()
        ]
        if missing:
            where = "" if len(missing) == len(values) else f" at {', '.join(missing[:5])}"
            more = " and more" if where and len(missing) > 5 else ""
            return f"Undefined{where}{more}: {cause}, and a collapse is not invariance."
    return ""


def _obstacles(evidence: Evidence) -> list[str]:
    """Sentences on why the features cannot be judged at all; empty if they can."""
    obstacles = [NO_OP_REASON] if evidence.no_op else []
    if not evidence.converged:
        obstacles.append("Some sparse layers did not converge, so they cannot be compared.")
    if evidence.held_out < MIN_HELD_OUT:
        obstacles.append(
            f"Too few images to judge: {evidence.held_out} are held out, and {MIN_HELD_OUT} are "
            "needed."
        )
    elif not evidence.layers_beat_chance:
        obstacles.append("The sparse layers are at chance accuracy, so they show nothing.")
    if evidence.head_at_chance:
        obstacles.append("The model's own head is at chance accuracy, so it has nothing to keep.")
    return obstacles


def _dissent(label: str, head: Behavior, value_labels: Sequence[str]) -> str:
    """A sentence if the head's accuracy contradicts the verdict `label`; otherwise empty."""
    if label == "inconclusive" or not head.reference_accuracy > 0:
        return ""
    index = int(np.argmin(head.accuracy))
    holds = head.accuracy[index] >= (1 - HEAD_TOLERANCE) * head.reference_accuracy
    if holds == (label == "invariant"):
        return ""
    return (
        f"The behavior disagrees: the accuracy of {head.source} {'holds' if holds else 'falls'}, "
        f"from {head.reference_accuracy:.1%} to {head.accuracy[index]:.1%} at "
        f"{value_labels[index]}."
    )
