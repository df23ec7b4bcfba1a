"""How two probes fare along a sweep. Each is fitted on half the images, and scored on the rest."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.analysis.findings import Subject
from invwidgets.analysis.schedule import Pause
from invwidgets.checks import Array
from invwidgets.data.sampling import Sample
from invwidgets.measures.probes import fit_probe, spread_over

MOST_IMAGES = 3000
# Both hold for features whose variances add up to 1. A probe has its bias through a constant
# feature, so the penalty keeps that small, as in a trained head. Then it hardly cares when all
# features grow alike.
_PENALTY, _CONSTANT = 1e-3, 0.05
_PIECE = 256


def probe_accuracies(
    read: Callable[[int, Array], Tensor], subject: Subject, sample: Sample, pause: Pause
) -> Array:
    """Of the probe fitted across the sweep, and the one fitted on the reference; (2, slots).

    `read(slot, rows)` gives features.
    """
    rows, classes = np.arange(min(len(sample), MOST_IMAGES)), len(subject.class_names)
    second, right = sample.second_half[rows], np.zeros((2, subject.slots))
    plain = read(subject.reference, rows)
    extent = (plain.amax(0).double() - plain.amin(0)).max()
    if second.all() or not second.any() or not extent > 0:
        return right + np.nan
    columns = (part.double().div(extent).var(0, correction=0) for part in plain.split(_PIECE, 1))
    spread = extent * torch.cat(list(columns)).sum().sqrt()
    codes = torch.from_numpy(sample.codes[rows]).to(plain.device)

    def fit(features: Tensor, images: Array) -> Tensor:
        pause()
        scaled = functional.pad(features, (0, 1)).double().div_(spread)
        scaled[:, -1] = _CONSTANT
        return fit_probe(scaled, codes[images], classes, _PENALTY)

    combined, untransformed = [], []
    for half in (rows[second], rows[~second]):
        images, slots = spread_over(half, len(subject.values), 2)
        parts = {slot: np.sort(images[slots == slot]) for slot in np.unique(slots).tolist()}
        mixed = torch.cat([read(slot, part) for slot, part in parts.items()])
        combined.append(fit(mixed, np.concatenate(list(parts.values()))))
        untransformed.append(fit(plain[half], half))
    weights = torch.cat([*combined, *untransformed], 1)
    for slot in range(subject.slots):
        pause()
        pieces = (piece.double() @ weights[:-1] for piece in read(slot, rows).split(_PIECE))
        scores = torch.cat(list(pieces)) / spread + _CONSTANT * weights[-1]
        hits = scores.view(len(rows), 2, 2, classes).argmax(3) == codes[:, None, None]
        right[:, slot] = hits.cpu().numpy()[rows, :, second.astype(int)].mean(0)
    return right
