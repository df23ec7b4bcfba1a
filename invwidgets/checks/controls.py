"""Controls for a geometric sweep: what its resampling and its border lose by themselves."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from invwidgets.checks.findings import CheckFindings, Control
from invwidgets.checks.scores import Reference, SweepScores
from invwidgets.data.frame import Frame
from invwidgets.metrics.tolerance import Estimate, points, points_in_words
from invwidgets.transforms.geometric import border_alone, padded_share, resampling_alone
from invwidgets.transforms.settings import Warp
from invwidgets.transforms.sweep import Sweep, warp_at

_RISK = 0.025
# A control takes enough of its step's images to hold this many of that step's losses.
_LOSSES, _FEWEST_IMAGES = 30, 256
# A control explains much of a loss from this share on.
_MUCH = 0.5


def controls_of(
    reference: Reference, sweep: Sweep, step: int, drops: Estimate
) -> Iterator[Control]:
    """The controls of one `step`, whose drop is above zero. It has none unless it resamples.

    A sweep whose reference is resampled as much as its other values needs none either.
    """
    warp, frame = warp_at(sweep, sweep.values[step].item()), reference.images.reader.inputs.frame
    if warp is None or not (warp.resamples and warp.has_exact_identity):
        return
    assert isinstance(frame, Frame)
    scored = int(drops.images[step])
    images = min(scored, max(_FEWEST_IMAGES, int(_LOSSES / drops.mean[step])))
    is_padded = padded_share(warp, (frame.height, frame.width), frame.window()) > 0
    for cause in ("resampling", "border"):
        if cause == "border" and not (is_padded and reference.task.scores_padding):
            return
        control = Sweep(partial(_side_effect, cause, warp), [0, 1], cause, identity=0)
        scores = SweepScores(reference, control)
        scores.fill([1], images)
        changes = (scores.reference - scores.swept[1])[:images]
        drop = Estimate.of(changes, scores.groups[:images], _RISK, _RISK)
        yield Control(cause, step, scored, float(drop.mean), bool(drop.low() > 0))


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


def _side_effect(cause: str, warp: Warp, images: Tensor, _: float) -> Tensor:
    return (resampling_alone if cause == "resampling" else border_alone)(images, warp)
