"""Fine-tunes a model, with the sweep as its augmentation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.repairs.export import scores_of
from invwidgets.repairs.inputs import RepairData
from invwidgets.runtime.progress import CancelCheck
from invwidgets.validation import Array, real, whole

# Epochs, the learning rate and the batch size: for a small network, and for a backbone.
_USUAL = {False: (40, 2e-3, 64), True: (3, 5e-5, 16)}
_VALUES_IN_A_BATCH = 4
# This share of the target is what the model first said of the untransformed image. It keeps what
# was learned from far more images than these.
_KEPT_SHARE, _TEMPERATURE = 0.5, 2


@dataclass(frozen=True)
class Tuning:
    """None takes what suits the model's size."""

    epochs: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if self.epochs is not None:
            whole("epochs", self.epochs, 1)
        if self.learning_rate is not None and real("learning_rate", self.learning_rate) <= 0:
            raise ValueError(f"learning_rate must be above 0, not {self.learning_rate:g}.")


def fine_tune(
    model: nn.Module,
    codes: Array,
    material: RepairData,
    tuning: Tuning,
    check_cancelled: CancelCheck,
) -> Iterator[tuple[int, int]]:
    """Train `model` in place on the fitting images, yielding the steps done and their number.

    It stays in evaluation mode, so batch norms keep their statistics and nothing is dropped out.
    """
    usual_epochs, usual_rate, size = _USUAL[material.source.heavy]
    epochs, rows = tuning.epochs or usual_epochs, material.fitting
    parameters = [parameter for parameter in model.parameters() if parameter.is_floating_point()]
    frozen = [not parameter.requires_grad for parameter in parameters]
    optimizer = torch.optim.Adam([parameter.requires_grad_() for parameter in parameters])
    steps = epochs * math.ceil(len(rows) / size)
    rate = tuning.learning_rate or usual_rate
    rng = np.random.default_rng(material.brief.fitting.seed)
    first = _scores(model, material, rows, material.brief.sweep.identity, check_cancelled)
    values, done = material.info.values.tolist(), 0
    for _ in range(epochs):
        for batch in np.array_split(rng.permutation(len(rows)), steps // epochs):
            check_cancelled()
            parts = np.array_split(batch, min(len(batch), _VALUES_IN_A_BATCH))
            drawn = rng.integers(len(values), size=len(parts))
            with torch.enable_grad():
                inputs = [
                    _inputs(model, material, rows[p], values[v])
                    for p, v in zip(parts, drawn, strict=True)
                ]
                alike = len({each.shape[1:] for each in inputs}) == 1
                scores = torch.cat(
                    [scores_of(model(x)) for x in ([torch.cat(inputs)] if alike else inputs)]
                )
                right = torch.from_numpy(codes == material.sample.codes[rows[batch], None])
                loss = _loss(scores, first[batch], right.to(scores.device))
                optimizer.zero_grad()
                loss.backward()
            if not loss.isfinite():
                raise ValueError("Fine-tuning diverged. Lower learning_rate.")
            done += 1
            # Up over the first tenth of the steps, and then down to zero.
            optimizer.param_groups[0]["lr"] = (
                rate * min(10 * done / steps, 1) * (1 - (done - 1) / steps)
            )
            optimizer.step()
            yield done, steps
    optimizer.zero_grad()
    for parameter, was_frozen in zip(parameters, frozen, strict=True):
        parameter.requires_grad_(not was_frozen)


def predictions(
    model: nn.Module, codes: Array, material: RepairData, rows: Array, check_cancelled: CancelCheck
) -> Array:
    """The classes that `model` gives the images at `rows`, (slots, rows)."""
    values = [*material.info.values.tolist(), material.brief.sweep.identity]
    scores = (
        _scores(model, material, rows, v, check_cancelled) for v in values[: material.info.slots]
    )
    return np.stack([codes[each.argmax(1).cpu().numpy()] for each in scores])


def _loss(scores: Tensor, first: Tensor, right: Tensor) -> Tensor:
    wrongness = scores.logsumexp(1) - scores.masked_fill(~right, -torch.inf).logsumexp(1)
    straying = nn.functional.cross_entropy(scores / _TEMPERATURE, (first / _TEMPERATURE).softmax(1))
    return (1 - _KEPT_SHARE) * wrongness.mean() + _KEPT_SHARE * _TEMPERATURE**2 * straying


def _inputs(model: nn.Module, material: RepairData, rows: Array, value: Any) -> Tensor:
    feed = material.feed
    inputs = feed.inputs(feed.pixels(material.sample.indices[rows]), value)
    return inputs.to(next(model.parameters()).dtype) if inputs.is_floating_point() else inputs


@torch.no_grad()
def _scores(
    model: nn.Module, material: RepairData, rows: Array, value: Any, check_cancelled: CancelCheck
) -> Tensor:
    parts = []
    for batch in np.split(rows, range(material.source.block, len(rows), material.source.block)):
        check_cancelled()
        parts.append(scores_of(model(_inputs(model, material, batch, value))))
    return torch.cat(parts)
