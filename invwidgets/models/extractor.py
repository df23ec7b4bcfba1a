"""Turns batches of preprocessed images into features and the head's predictions."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from invwidgets.models.custody import HeldModel
from invwidgets.models.layers import (
    Layer,
    check_layer_name,
    find_layer,
    listening,
    submodules,
    trace,
)
from invwidgets.models.outputs import main_tensor, pooled


class ForwardError(ValueError, RuntimeError):
    """torch refused to run the model on these images. Code that expects torch's error sees it."""


class Block(NamedTuple):
    """What a model gives for some images, on the CPU."""

    features: Tensor  # (n, d)
    predictions: Tensor | None  # (n,) indices of the head's outputs


class Extractor:
    """One layer of one model. Making it runs the model on `probe`, a few images, to learn it."""

    def __init__(
        self,
        model: HeldModel,
        probe: Tensor,
        layer: str | None,
        pool: str,
    ) -> None:
        self._model, self._pool = model, pool
        self._device, self._dtype = probe.device, torch.float32
        if isinstance(model.call, nn.Module):
            for parameter in model.call.parameters():
                if parameter.is_floating_point():
                    self._device, self._dtype = parameter.device, parameter.dtype
                    break
        if layer is not None:
            layer = check_layer_name(layer, model.call)

        layers, output = self._trace(probe)
        self.layers = [found for found in layers if found.name]
        self._head = _final_linear(layers, output)
        self._tap = self._head if layer is None else find_layer(layer, layers)
        self._tap_input = layer is None
        # How many classes the head tells apart; 0 without a head.
        self.outputs = max(2, self._head.shape[0]) if self._head else 0

        block, remarks = self._run(probe)
        # Whether the features are the output as it is, which may be scores from a hidden head.
        self.bare = self._tap is None and not remarks[1]
        self.width = block.features.shape[1]
        self.description = ", ".join(filter(None, [self._place(), *remarks]))

    def __call__(self, images: Tensor) -> Block:
        return self._run(images)[0]

    def _place(self) -> str:
        if self._tap is None:
            return "the model's output"
        return f"the {'input' if self._tap_input else 'output'} of {self._tap.name!r}"

    def _inputs(self, inputs: Tensor) -> Tensor:
        return inputs.to(self._device, self._dtype if inputs.is_floating_point() else None)

    def _trace(self, probe: Tensor) -> tuple[list[Layer], Any]:
        try:
            with self._model.evaluating():
                return trace(self._model.call, self._inputs(probe.clone()))
        except (RuntimeError, TypeError, AssertionError) as error:
            if probe.is_cuda and not isinstance(self._model.call, nn.Module):
                # A function cannot be moved, so it gets its images where it can use them.
                self._device = torch.device("cpu")
                return self._trace(probe.cpu())
            if type(error) not in (RuntimeError, AssertionError):
                raise
            raise ForwardError(
                f"The model failed on images of shape {tuple(probe.shape[1:])}: {error}\n"
                "If it needs another size or other channels, set size= or pass preprocess=."
            ) from error

    def _run(self, images: Tensor) -> tuple[Block, list[str]]:
        taken: list[tuple[Tensor, list[str]]] = []
        positive: list[Tensor] = []

        def take(value: Any) -> None:
            tensor, field = main_tensor(value)
            if tensor.shape[:1] != (len(images),):
                raise ValueError(
                    f"For {len(images)} images, {self._place()} has shape {tuple(tensor.shape)}. "
                    "It must have one row for each image."
                )
            features, reduction = pooled(tensor, self._pool)
            taken.append((features, [field, reduction]))

        def listen(name: str, call: int, inputs: tuple[Any, ...], output: Any) -> None:
            if self._tap and (name, call) == (self._tap.module, self._tap.call):
                take(inputs[0] if self._tap_input else output)
            if self._head and self._head.shape == (1,) and name == self._head.module:
                positive.append(output[:, 0] > 0)

        modules = submodules(self._model.call)
        heard = {layer.module: modules[layer.module] for layer in (self._tap, self._head) if layer}
        with self._model.evaluating(), listening(heard, listen):
            output = self._model.call(self._inputs(images))
        if self._tap is None:
            take(output)
        if not taken:
            raise ValueError(
                f"The model skipped {self._place()} for some images. Choose a layer that always "
                "runs."
            )
        predictions = None
        if self._head:
            chosen = positive[-1] if positive else main_tensor(output)[0].argmax(1)
            predictions = chosen.long().cpu()
        features, remarks = taken[0]
        return Block(features.detach().cpu(), predictions), remarks


def _final_linear(layers: list[Layer], output: Any) -> Layer | None:
    """The last linear layer, if the model's output is its scores.

    A backbone without a head may well end in a block that holds linear layers.
    """
    linear = [layer for layer in layers if layer.linear]
    if not linear or len(linear[-1].shape) != 1:
        return None
    try:
        shape = tuple(main_tensor(output)[0].shape[1:])
    except (TypeError, ValueError):
        return None
    return linear[-1] if (shape or (1,)) == linear[-1].shape else None
