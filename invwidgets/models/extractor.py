"""Turns batches of preprocessed images into features and the head's predictions."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from invwidgets.models.fusion import fuse_conv_bn
from invwidgets.models.layers import (
    Layer,
    check_layer_name,
    find_layer,
    forward_hooks,
    submodules,
    trace,
)
from invwidgets.models.outputs import main_tensor, pooled
from invwidgets.models.wrapper import PreparedModel
from invwidgets.runtime.devices import computing_in
from invwidgets.runtime.hashing import digest

# A network is worth quickening if its layers put out this many values for an image.
HEAVY = 200_000


class ForwardError(ValueError, RuntimeError):
    """torch refused to run the model on these images. Code that expects torch's error sees it."""


class FeatureBatch(NamedTuple):
    """What a model gives for some images."""

    features: Tensor  # (n, d)
    predictions: Tensor | None  # (n,) indices of the head's outputs

    @classmethod
    def joined(cls, parts: Sequence["FeatureBatch"]) -> "FeatureBatch":
        """The images of all `parts`."""
        if len(parts) == 1:
            return parts[0]
        chosen = [part.predictions for part in parts if part.predictions is not None]
        return cls(torch.cat([p.features for p in parts]), torch.cat(chosen) if chosen else None)

    def to(self, device: torch.device) -> "FeatureBatch":
        """The same on `device`."""
        chosen = None if self.predictions is None else self.predictions.to(device)
        return FeatureBatch(self.features.to(device), chosen)


class Extractor:
    """One layer of one model. Making it runs the model on `probe`, a few images, to learn it."""

    def __init__(
        self,
        model: PreparedModel,
        probe: Tensor,
        layer: str | None,
        pool: str,
        precision: str,
    ) -> None:
        self._model, self._pool, self._precision = model, pool, "float32"
        self._given, self.is_module = model, isinstance(model.call, nn.Module)
        self.input_values = probe[0].numel()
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
        self.heavy = sum(math.prod(found.shape) for found in self.layers) >= HEAVY
        self._head = _final_linear(layers, output)
        self._taps: list[Layer] = []  # none takes the model's output
        self._choose_taps(layer, layers)
        # How many classes the head tells apart; 0 without a head.
        self.outputs = max(2, self._head.shape[0]) if self._head else 0

        block, remarks, scores = self._run(probe.clone())
        self._quicken(probe, block.features, scores)
        if precision != self._precision:
            self._precision = precision
            block, _, scores = self._run(probe.clone())
        self._answers = block.features, scores
        # Whether the features are the output as it is, which may be scores from a hidden head.
        self.bare = not self._taps and not remarks[1]
        self.width = block.features.shape[1]
        self.description = ", ".join(filter(None, [self._place(), *remarks]))

    def __call__(self, images: Tensor) -> FeatureBatch:
        return self._run(images)[0]

    @property
    def head_module(self) -> str | None:
        """The name of the final linear layer, if the features are its input."""
        return self._head.module if self._head and self._tap_input else None

    @property
    def identity(self) -> str:
        """Stands for what this computes, in any kernel.

        Code may depend on what no hash can see, such as a global, so the probe's answers count too.
        """
        about = (self._given.content, self.description, self._precision, self._model is self._given)
        return digest(*about, *self._answers)

    def _quicken(self, probe: Tensor, *expected: Tensor | None) -> None:
        """Switch to a faster form of the model, if it gives the `expected` features and scores."""
        model = self._model
        convolves = any(type(part) is nn.Conv2d for part in submodules(model.call).values())
        if not (self.heavy and convolves and self._dtype == torch.float32) or model.borrowed:
            return
        assert isinstance(model.call, nn.Module)
        with suppress(Exception):  # A model may depend on its layout or its parts in any way.
            tapped = {tap.module for tap in self._taps}
            self._model = PreparedModel(fuse_conv_bn(model.call, self._inputs(probe), tapped))
            block, _, scores = self._run(probe.clone())
            if all(map(_close, (block.features, scores), expected)):
                return
        self._model = model

    def _choose_taps(self, layer: str | None, layers: list[Layer]) -> None:
        tap = self._head if layer is None else find_layer(layer, layers)
        self._taps, self._tap_input = [tap] if tap else [], layer is None

    def _join(self, parts: list[Tensor]) -> Tensor:
        return parts[0]

    def _place(self, *taps: Layer) -> str:
        if not self._taps:
            return "the model's output"
        names = ", ".join(repr(tap.name) for tap in taps or self._taps)
        return f"the {'input' if self._tap_input else 'output'} of {names}"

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

    def _run(self, images: Tensor) -> tuple[FeatureBatch, list[str], Tensor | None]:
        taken: dict[tuple[Layer, ...], tuple[Tensor, list[str]]] = {}
        logits: list[Tensor] = []
        taps = {(tap.module, tap.call): tap for tap in self._taps}

        def take(value: Any, *tap: Layer) -> None:
            tensor, field = main_tensor(value)
            if tensor.shape[:1] != (len(images),):
                raise ValueError(
                    f"For {len(images)} images, {self._place(*tap)} has shape "
                    f"{tuple(tensor.shape)}. It must have one row for each image."
                )
            features, reduction = pooled(tensor, self._pool)
            taken[tap] = features.detach(), [field, reduction]

        def listen(name: str, call: int, inputs: tuple[Any, ...], output: Any) -> None:
            if tap := taps.get((name, call)):
                take(inputs[0] if self._tap_input else output, tap)
            if self._head and self._head.shape == (1,) and name == self._head.module:
                logits.append(output[:, 0].clone())

        modules = submodules(self._model.call)
        heard = {tap.module: modules[tap.module] for tap in (*self._taps, self._head) if tap}
        terms = computing_in(self._precision, self._device)
        with self._model.evaluating(), terms, forward_hooks(heard, listen):
            output = self._model.call(self._inputs(images))
        if not taps:
            take(output)
        if skipped := [tap for tap in self._taps if (tap,) not in taken]:
            raise ValueError(
                f"The model skipped {self._place(*skipped)} for some images. Choose a layer that "
                "always runs."
            )
        scores = predictions = None
        if self._head:
            scores = logits[-1] if logits else main_tensor(output)[0]
            predictions = (scores > 0 if logits else scores.argmax(1)).long()
        parts = [taken[(tap,)] for tap in self._taps] or [taken[()]]
        return (
            FeatureBatch(self._join([features for features, _ in parts]), predictions),
            parts[0][1],
            scores,
        )


def _close(found: Tensor | None, expected: Tensor | None) -> bool:
    if found is None or expected is None:
        return found is expected
    return bool((found - expected).abs().max() <= 1e-4 * expected.abs().max())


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
