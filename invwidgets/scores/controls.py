"""Controls for a geometric sweep: what its resampling and its border lose by themselves."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from torch import Tensor

from invwidgets.modalities.images import ImageModality
from invwidgets.scores.estimates import Estimate
from invwidgets.scores.findings import Control
from invwidgets.scores.scoring import Reference, Scoring
from invwidgets.transforms.geometric import border_alone, padded_share, resampling_alone
from invwidgets.transforms.settings import Warp
from invwidgets.transforms.sweep import Sweep, warp_at

_RISK = 0.025
# A control takes enough of its step's images to hold this many of that step's losses.
_LOSSES, _FEWEST_IMAGES = 30, 256


def controls_of(
    reference: Reference, sweep: Sweep, step: int, drops: Estimate
) -> Iterator[Control]:
    """The controls of one `step`, whose drop is above zero. It has none unless it resamples.

    A sweep whose reference is resampled as much as its other values needs none either.
    """
    warp, inputs = warp_at(sweep, sweep.values[step].item()), reference.items.inputs
    if warp is None or not (warp.resamples and warp.has_exact_identity):
        return
    assert isinstance(inputs, ImageModality)
    frame = inputs.frame
    scored = int(drops.images[step])
    images = min(scored, max(_FEWEST_IMAGES, int(_LOSSES / drops.mean[step])))
    is_padded = padded_share(warp, (frame.height, frame.width), frame.window()) > 0
    for cause in ("resampling", "border"):
        if cause == "border" and not (is_padded and reference.scorer.scores_padding):
            return
        control = Sweep(partial(_side_effect, cause, warp), [0, 1], cause, identity=0)
        scores = Scoring(reference, control)
        scores.fill([1], images)
        drop = scores.part(1, np.arange(images)).drop(0, _RISK, _RISK)
        yield Control(cause, step, scored, float(drop.mean), bool(drop.low() > 0))


def _side_effect(cause: str, warp: Warp, images: Tensor, _: float) -> Tensor:
    return (resampling_alone if cause == "resampling" else border_alone)(images, warp)
