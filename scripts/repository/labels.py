"""A model's computed label, from its accuracy along a sweep."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from invwidgets.metrics.behavior import HEAD_TOLERANCE
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array

# Twice the accuracy of guessing among ten classes.
NEAR_CHANCE = 0.2
CLOSE_CALL = (0.02, 0.10)


@dataclass(frozen=True)
class Label:
    """A model's computed label: how much accuracy its own head loses over a sweep."""

    accuracy: float  # on the untransformed images
    loss: float  # the largest share of that which is lost at any value

    @classmethod
    def of(cls, curve: Array) -> "Label":
        """The label for accuracies (τ,) along a sweep whose identity is in the middle."""
        before = float(curve[len(curve) // 2])
        return cls(before, float(1 - curve.min() / before))

    @property
    def name(self) -> str:
        """The label as text: "invariant", "variant" or "near chance"."""
        if self.accuracy < NEAR_CHANCE:
            return "near chance"
        return "invariant" if self.loss <= HEAD_TOLERANCE else "variant"

    @property
    def close(self) -> bool:
        """Whether the loss lies near the line between the labels."""
        return self.name != "near chance" and CLOSE_CALL[0] <= self.loss <= CLOSE_CALL[1]


@torch.no_grad()
def accuracies(model: nn.Module, images: Array, labels: Array, sweep: Sweep) -> Array:
    """A model's accuracy (τ,) at each value of `sweep`, on uint8 `images` (n, 28, 28)."""
    batches = (torch.from_numpy(images[:, None]) / 255).split(250)
    predictions = [
        torch.cat([model(sweep.fn(batch, value)).argmax(1) for batch in batches]).numpy()
        for value in sweep.values.tolist()
    ]
    return (np.array(predictions) == labels).mean(1)
