"""How much of a head's lost accuracy each feature is to blame for."""

import numpy as np
import torch
from torch.nn import functional

from invwidgets.checks import Array
from invwidgets.repairs.heads import LinearHead
from invwidgets.repairs.material import Material


def costs(head: LinearHead, material: Material) -> Array:
    """(d,), on the fitting images. They add up to the mean drop in accuracy over the sweep.

    Where a transform changes a prediction from one output to another, the margin between the two
    has moved by a sum with a term for each feature. Each takes its term's share of that image.
    """
    rows, steps = material.fitting, len(material.subject.values)
    truth, weight = material.sample.codes[rows], head.weight.double()

    def read(slot: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        features = material.features[slot, rows]
        chosen = functional.linear(features, head.weight, head.bias).argmax(1)
        return features.double(), chosen, torch.from_numpy(head.codes[chosen.numpy()] == truth)

    plain, before, right_before = read(material.subject.reference)
    total = torch.zeros(weight.shape[1], dtype=torch.float64)
    for features, after, right in map(read, range(steps)):
        changed = right != right_before
        terms = (weight[after[changed]] - weight[before[changed]]) * (features - plain)[changed]
        shares = (terms / terms.sum(1, keepdim=True)).nan_to_num(0, 0, 0)
        total += (2 * right_before[changed].double() - 1) @ shares
    return total.numpy() / (steps * len(rows))


def served(head: LinearHead, names: tuple[str, ...]) -> list[str]:
    """For each feature, the class for which it has the largest weight; empty if it has none."""
    known = np.flatnonzero(head.codes < len(names))
    best = head.codes[known[head.weight[known].argmax(0).numpy()]]
    return [names[c] * bool(used) for c, used in zip(best, head.weight.any(0), strict=True)]
