"""Fine-tunes a model, with the sweep as its augmentation."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.features.placing import HALF
from invwidgets.features.reader import FeatureReader
from invwidgets.models.outputs import main_tensor
from invwidgets.models.wrapper import move
from invwidgets.runtime.devices import computing_in, is_out_of_memory, out_of_memory
from invwidgets.runtime.placement import with_room_for
from invwidgets.runtime.progress import CancelCheck
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array, real, whole

View: TypeAlias = tuple[Sweep, float | None]

_VALUES_IN_A_BATCH = 4


class Schedule(NamedTuple):
    """How long and how fast to train, unless the user says."""

    epochs: int
    learning_rate: float
    batch_size: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Training:
    """What one task is trained on.

    Attributes:
        indices: The positions of the training images in the data of the `reader`.
        views: A sweep and a value for each step, with the sweep's own borders and with the others.
        targets: Gives tensors with a row for each of some places in `indices`, in one of the views.
        loss: The mean over a batch, of the model, its inputs and those tensors.
    """

    reader: FeatureReader
    indices: Array
    views: tuple[Sequence[View], Sequence[View]]
    targets: Callable[[Array, View], Sequence[Tensor]]
    loss: Callable[..., Tensor]
    schedule: Schedule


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
    training: Training,
    options: FineTuneOptions,
    precision: str,
    check_cancelled: CancelCheck,
) -> Iterator[tuple[int, int]]:
    """Train `model` in place, yielding the steps done and their number.

    The model stays in evaluation mode, so batch norms keep their statistics and nothing is dropped
    out. Half of each batch has the other border. The passes run in `precision`, and the weights
    stay in float32.
    """
    weight = next(model.parameters())
    if weight.dtype in HALF:
        raise ValueError(
            f"This model runs only in {weight.dtype}, in which small steps of training vanish. "
            "Fine-tune one with weights of float32."
        )
    # Training holds gradients and Adam's two means beside the weights, all in float32.
    home, size = weight.device, 16 * sum(each.numel() for each in model.parameters())
    move(model, with_room_for(size, home))
    yield from _train(model, training, options, precision, check_cancelled)
    move(model, home)


def _train(
    model: nn.Module,
    training: Training,
    options: FineTuneOptions,
    precision: str,
    check_cancelled: CancelCheck,
) -> Iterator[tuple[int, int]]:
    schedule, indices, reader = training.schedule, training.indices, training.reader
    epochs, rate = (
        options.epochs or schedule.epochs,
        options.learning_rate or schedule.learning_rate,
    )
    parameters = [parameter for parameter in model.parameters() if parameter.is_floating_point()]
    frozen = [not parameter.requires_grad for parameter in parameters]
    optimizer = torch.optim.Adam([parameter.requires_grad_() for parameter in parameters])
    device = parameters[0].device
    # Small gradients would vanish in float16.
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "float16")

    def loss_of(*arguments: Any) -> Tensor:
        with computing_in(precision, device), reader.model.placement.selected():
            return training.loss(model, *arguments)

    batches = math.ceil(len(indices) / schedule.batch_size)
    steps, done, size = epochs * batches, 0, schedule.batch_size
    random = np.random.default_rng(reader.options.seed)
    for _ in range(epochs):
        for batch in np.array_split(random.permutation(len(indices)), batches):
            check_cancelled()
            parts = np.array_split(batch, min(len(batch), _VALUES_IN_A_BATCH))
            drawn = random.integers(len(training.views[0]), size=len(parts))
            views = [training.views[turn % 2][step] for turn, step in enumerate(drawn)]
            pairs = list(zip(parts, views, strict=True))
            inputs = [x for at, view in pairs for x in _inputs(model, reader, indices[at], *view)]
            if len({each.shape[1:] for each in inputs}) == 1:
                inputs = [torch.cat(inputs)]
            by_kind = zip(*(training.targets(*pair) for pair in pairs), strict=True)
            targets = [torch.cat(each).to(inputs[0].device) for each in by_kind]
            loss, size = _in_pieces(
                partial(_backward, model, loss_of, scaler, inputs, targets), size
            )
            if not loss.isfinite():
                raise ValueError("Fine-tuning diverged. Call it with a lower learning_rate.")
            done += 1
            # Up over the first tenth of the steps, and then down to zero.
            warm_up, decay = min(10 * done / steps, 1), 1 - (done - 1) / steps
            optimizer.param_groups[0]["lr"] = rate * warm_up * decay
            scaler.step(optimizer)
            scaler.update()
            yield done, steps
    optimizer.zero_grad()
    for parameter, was_frozen in zip(parameters, frozen, strict=True):
        parameter.requires_grad_(not was_frozen)


def _in_pieces(run: Callable[[int], Tensor], size: int) -> tuple[Tensor, int]:
    """`run(size)`, with the size halved while the GPU runs out of memory; and the size that fit."""
    while True:
        try:
            return run(size), size
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise out_of_memory("fine-tuning on one image", error) from None
            size //= 2


def _backward(
    model: nn.Module,
    loss_of: Callable[..., Tensor],
    scaler: torch.amp.GradScaler,
    inputs: list[Tensor],
    targets: list[Tensor],
    size: int,
) -> Tensor:
    """Set the gradients for one batch, in passes of at most `size` images. Returns the loss."""
    model.zero_grad()
    losses, start = [], 0
    for piece in (piece for each in inputs for piece in each.split(size)):
        rows, start = slice(start, start + len(piece)), start + len(piece)
        with torch.enable_grad():
            loss = loss_of(piece, *(each[rows] for each in targets))
            loss = loss * (len(piece) / len(targets[0]))
            scaler.scale(loss).backward()
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def _inputs(
    model: nn.Module, reader: FeatureReader, indices: Array, sweep: Sweep, value: float | None
) -> Iterator[Tensor]:
    """The model's inputs for some images, in as few batches as their shapes allow."""
    source, sweep, value = reader.inputs.source_at(sweep, value)
    weights = next(model.parameters())
    for batch in source.batches(source.load(indices), len(indices)):
        if not isinstance(inputs := source.model_inputs(batch, sweep, value), Tensor):
            raise ValueError('Fine-tuning needs inputs that are tensors. Try action="auto".')
        yield inputs.to(weights.device, weights.dtype if inputs.is_floating_point() else None)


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
            for inputs in _inputs(model, reader, chunk, sweep, value):
                parts.append(
                    main_tensor(model(inputs))[0].reshape(len(inputs), -1).float().to(reader.device)
                )
        return torch.cat(parts)

    return _in_pieces(run, reader.chunk_size)[0]
