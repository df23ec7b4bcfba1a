"""A model's computed label, from its own head on images that no analysis sees."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from invwidgets.checks import Array
from invwidgets.measures.behavior import HEAD_TOLERANCE
from invwidgets.transforms.sweep import Sweep

# Twice the accuracy of guessing among ten classes.
NEAR_CHANCE = 0.2
CLOSE_CALL = (0.02, 0.10)


@dataclass(frozen=True)
class Label:
    """What the head does over a range."""

    accuracy: float  # on the untransformed images
    loss: float  # the largest share of that which is lost at any value

    @classmethod
    def of(cls, curve: Array) -> "Label":
        """From accuracies along a sweep whose identity is in the middle."""
        before = float(curve[len(curve) // 2])
        return cls(before, float(1 - curve.min() / before))

    @property
    def name(self) -> str:
        """One of invariant, variant and near chance."""
        if self.accuracy < NEAR_CHANCE:
            return "near chance"
        return "invariant" if self.loss <= HEAD_TOLERANCE else "variant"

    @property
    def close(self) -> bool:
        """Whether the loss lies near the line between the labels."""
        return self.name != "near chance" and CLOSE_CALL[0] <= self.loss <= CLOSE_CALL[1]


@torch.no_grad()
def accuracies(model: nn.Module, images: Array, labels: Array, sweep: Sweep) -> Array:
    """The accuracy at each value, on uint8 `images` (n, 28, 28)."""
    batches = (torch.from_numpy(images[:, None]) / 255).split(250)
    chosen = [
        torch.cat([model(sweep.fn(batch, value)).argmax(1) for batch in batches]).numpy()
        for value in sweep.values.tolist()
    ]
    return (np.array(chosen) == labels).mean(1)
