"""Fine-tunes a model, with the sweep as its augmentation."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.features.reader import FeatureReader
from invwidgets.models.heads import as_logits
from invwidgets.models.outputs import main_tensor
from invwidgets.repairs.inputs import RepairData
from invwidgets.runtime.progress import CancelCheck
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array, real, whole


class _Defaults(NamedTuple):
    epochs: int
    learning_rate: float
    batch_size: int


_FOR_A_SMALL_NETWORK, _FOR_A_BACKBONE = _Defaults(40, 2e-3, 64), _Defaults(3, 5e-5, 16)
_VALUES_IN_A_BATCH = 4
# This share of the loss holds the model to its first scores of the untransformed image. It keeps
# what was learned from far more images than these.
_DISTILLATION_SHARE, _TEMPERATURE = 0.5, 2


@dataclass(frozen=True, kw_only=True)
class FineTuneOptions:
    """How long and how fast to train. None takes what suits the model's size."""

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
    data: RepairData,
    options: FineTuneOptions,
    check_cancelled: CancelCheck,
) -> Iterator[tuple[int, int]]:
    """Train `model` in place on the training images, yielding the steps done and their number.

    `codes` holds the class of each output. The model stays in evaluation mode, so batch norms keep
    their statistics and nothing is dropped out. Half of each batch has the other border.
    """
    defaults = _FOR_A_BACKBONE if data.reader.extractor.is_large else _FOR_A_SMALL_NETWORK
    epochs, rate = (
        options.epochs or defaults.epochs,
        options.learning_rate or defaults.learning_rate,
    )
    parameters = [parameter for parameter in model.parameters() if parameter.is_floating_point()]
    frozen = [not parameter.requires_grad for parameter in parameters]
    optimizer = torch.optim.Adam([parameter.requires_grad_() for parameter in parameters])
    rows, values = data.train, data.info.values.tolist()
    batches = math.ceil(len(rows) / defaults.batch_size)
    steps, done, size = epochs * batches, 0, defaults.batch_size
    random = np.random.default_rng(data.inputs.options.seed)
    reader, indices, sweep = data.reader, data.sample.indices[rows], data.inputs.sweep
    sweeps = [sweep, data.inputs.sweep_with_other_borders or sweep]
    threshold = data.head.threshold if data.head else 0
    first_scores = as_logits(
        scores_of(model, reader, indices, sweep, sweep.identity, check_cancelled), threshold
    )
    for _ in range(epochs):
        for batch in np.array_split(random.permutation(len(rows)), batches):
            check_cancelled()
            parts = np.array_split(batch, min(len(batch), _VALUES_IN_A_BATCH))
            drawn = random.integers(len(values), size=len(parts))
            inputs = [
                _inputs(model, reader, indices[part], sweeps[turn % 2], values[step])
                for turn, (part, step) in enumerate(zip(parts, drawn, strict=True))
            ]
            if len({each.shape[1:] for each in inputs}) == 1:
                inputs = [torch.cat(inputs)]
            right = torch.from_numpy(codes == data.sample.codes[rows[batch], None])
            targets = first_scores[batch], right.to(first_scores.device)
            loss, size = _in_pieces(partial(_backward, model, threshold, inputs, *targets), size)
            if not loss.isfinite():
                raise ValueError("Fine-tuning diverged. Call it with a lower learning_rate.")
            done += 1
            # Up over the first tenth of the steps, and then down to zero.
            warm_up, decay = min(10 * done / steps, 1), 1 - (done - 1) / steps
            optimizer.param_groups[0]["lr"] = rate * warm_up * decay
            optimizer.step()
            yield done, steps
    optimizer.zero_grad()
    for parameter, was_frozen in zip(parameters, frozen, strict=True):
        parameter.requires_grad_(not was_frozen)


def _in_pieces(run: Callable[[int], Tensor], size: int) -> tuple[Tensor, int]:
    """`run(size)`, with the size halved while the GPU runs out of memory; and the size that fit."""
    while True:
        try:
            return run(size), size
        except torch.cuda.OutOfMemoryError:
            if size == 1:
                raise MemoryError(
                    "The GPU has too little free memory to fine-tune on one image. "
                    'Use device="cpu".'
                ) from None
            size //= 2


def _backward(
    model: nn.Module,
    threshold: float,
    inputs: list[Tensor],
    first_scores: Tensor,
    right: Tensor,
    size: int,
) -> Tensor:
    """Set the gradients for one batch, in passes of at most `size` images. Returns the loss."""
    model.zero_grad()
    total, start = first_scores.new_zeros(()), 0
    for piece in (piece for each in inputs for piece in each.split(size)):
        rows, start = slice(start, start + len(piece)), start + len(piece)
        with torch.enable_grad():
            loss = _loss(
                as_logits(model(piece), threshold).float(), first_scores[rows], right[rows]
            )
            loss = loss * (len(piece) / len(right))
            loss.backward()
        total += loss.detach()
    return total


def _loss(scores: Tensor, first_scores: Tensor, right: Tensor) -> Tensor:
    """Cross-entropy over the outputs that are `right`, and distillation from `first_scores`."""
    classification = scores.logsumexp(1) - scores.masked_fill(~right, -torch.inf).logsumexp(1)
    targets = (first_scores / _TEMPERATURE).softmax(1)
    distillation = nn.functional.cross_entropy(scores / _TEMPERATURE, targets)
    share = _DISTILLATION_SHARE
    return (1 - share) * classification.mean() + share * _TEMPERATURE**2 * distillation


def _inputs(
    model: nn.Module, reader: FeatureReader, indices: Array, sweep: Sweep, value: float | None
) -> Tensor:
    source, sweep, value = reader.inputs.source_at(sweep, value)
    inputs = source.model_inputs(source.load(indices), sweep, value)
    if not isinstance(inputs, Tensor):
        raise ValueError("Fine-tuning needs inputs that are tensors. Try a new head.")
    weights = next(model.parameters())
    return inputs.to(weights.device, weights.dtype if inputs.is_floating_point() else None)


@torch.no_grad()
def scores_of(
    model: nn.Module,
    reader: FeatureReader,
    indices: Array,
    sweep: Sweep,
    value: float | None,
    check_cancelled: CancelCheck,
) -> Tensor:
    """The scores (n, outputs) of `model` for the images at `indices` of a `reader`'s data."""

    def run(size: int) -> Tensor:
        parts = []
        for chunk in np.split(indices, range(size, len(indices), size)):
            check_cancelled()
            output = main_tensor(model(_inputs(model, reader, chunk, sweep, value)))[0]
            parts.append(output.reshape(len(chunk), -1).float())
        return torch.cat(parts)

    return _in_pieces(run, reader.chunk_size)[0]
