"""The verdict: four signals, each held against two thresholds. docs/method.md states them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from invwidgets.checks import Array
from invwidgets.measures.behavior import HEAD_TOLERANCE, Behavior

# A signal is steady up to its first threshold, and changed above its second.
THRESHOLDS = {
    "layers": (0.25, 0.35),
    "associativity": (0.10, 0.15),
    "transfer": (0.05, 0.10),
    "cka": (0.10, 0.15),
}

MIN_HELD_OUT = 30

IDLE = "The transform changes no pixels at any value, so nothing was tested."


@dataclass(frozen=True)
class Verdict:
    """The judgement from the sparse layers, supported by transfer and CKA.

    Attributes:
        label: "invariant", "variant" or "inconclusive".
        reasons: Sentences that say why; the first one sums up.
    """

    label: str
    reasons: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the verdict looks at. Each array, (τ,), compares a transform with the reference."""

    places: Sequence[str]  # the transform values, as text
    response: Array
    cka: Array  # debiased
    transfer: Array  # held-out accuracy of the reference's densest layer
    reference_accuracy: float  # of that layer, on the reference itself
    associativity: float  # by cosine, merged by magnitude
    held_out: int
    converged: bool
    layers_beat_chance: bool
    head_at_chance: bool
    idle: bool  # whether no value changes any pixel


def judge(evidence: Evidence, head: Behavior | None) -> Verdict:
    """Weigh the evidence. `head` is the model's own, if it has one; it has no vote."""
    signals = _signals(evidence)
    states = {name: _state(name, value) for name, (value, _) in signals.items()}
    label, summary = _weigh(states)
    undefined = _undefined(evidence)
    obstacles = _obstacles(evidence)
    if undefined and label != "variant":
        label, summary, undefined = "inconclusive", undefined, ""
    elif obstacles:
        label, summary = "inconclusive", obstacles.pop(0)
    details = [f"{states[name].capitalize()}: {text}" for name, (_, text) in signals.items()]
    dissent = _dissent(label, head, evidence.places) if head else ""
    return Verdict(label, tuple(filter(None, [summary, dissent, undefined, *obstacles, *details])))


def _signals(evidence: Evidence) -> dict[str, tuple[float, str]]:
    """Each signal at its worst, and a sentence on it."""

    def worst(values: Array) -> tuple[float, int, str]:
        index = int(np.argmax(np.nan_to_num(values, nan=-np.inf)))
        return float(values[index]), index, evidence.places[index]

    before = evidence.reference_accuracy
    apart, _, apart_at = worst(evidence.response)
    unlike, _, unlike_at = worst(1 - evidence.cka)
    loss, index, loss_at = worst(1 - evidence.transfer / (before or np.nan))
    signals = {
        "layers": (
            apart,
            f"the sparse layers answer up to {apart:.2f} differently from the untransformed "
            f"ones, at {apart_at}.",
        ),
        "associativity": (
            evidence.associativity,
            f"merged by magnitude, the layers lie {evidence.associativity:.2f} from the combined "
            "ones, by cosine.",
        ),
        "transfer": (
            loss,
            f"the layer fitted on untransformed images scores {before:.1%} on those, and "
            f"{evidence.transfer[index]:.1%} at worst, at {loss_at}.",
        ),
        "cka": (
            unlike,
            f"CKA with the untransformed images is {1 - unlike:.2f} at worst, at {unlike_at}.",
        ),
    }
    return {name: signal for name, signal in signals.items() if np.isfinite(signal[0])}


def _state(name: str, value: float) -> str:
    steady, changed = THRESHOLDS[name]
    return "steady" if value <= steady else "changed" if value > changed else "unclear"


def _weigh(states: dict[str, str]) -> tuple[str, str]:
    steady = {name for name, state in states.items() if state == "steady"}
    changed = {name for name, state in states.items() if state == "changed"}
    # Weights can move while nothing else does, so they never decide alone.
    if len(changed) >= 2 and changed & {"transfer", "cka"}:
        return (
            "variant",
            f"The features move with the transform: {len(changed)} of 4 signals changed.",
        )
    if len(steady) >= 3 and "transfer" in steady and not changed:
        return "invariant", f"The features hold still: {len(steady)} of 4 signals are steady."
    return (
        "inconclusive",
        f"The signals do not agree: {len(steady)} of 4 steady and {len(changed)} changed.",
    )


def _undefined(evidence: Evidence) -> str:
    for values, cause in (
        (evidence.cka, "the features are constant"),
        (evidence.response, "the sparse layers are empty"),
    ):
        missing = [evidence.places[index] for index in np.flatnonzero(np.isnan(values)).tolist()]
        if missing:
            where = "" if len(missing) == len(values) else f" at {', '.join(missing[:5])}"
            more = " and more" if where and len(missing) > 5 else ""
            return f"Undefined{where}{more}: {cause}, and a collapse is not invariance."
    return ""


def _obstacles(evidence: Evidence) -> list[str]:
    """Reasons not to judge at all."""
    obstacles = [IDLE] if evidence.idle else []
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


def _dissent(label: str, head: Behavior, places: Sequence[str]) -> str:
    if label == "inconclusive" or not head.reference_accuracy > 0:
        return ""
    index = int(np.argmin(head.accuracy))
    holds = head.accuracy[index] >= (1 - HEAD_TOLERANCE) * head.reference_accuracy
    if holds == (label == "invariant"):
        return ""
    return (
        f"The behavior disagrees: the accuracy of {head.source} {'holds' if holds else 'falls'}, "
        f"from {head.reference_accuracy:.1%} to {head.accuracy[index]:.1%} at {places[index]}."
    )
