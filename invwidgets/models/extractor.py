"""Turns batches of preprocessed images into features and the head's predictions."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from invwidgets.models.fusion import fuse_conv_bn
from invwidgets.models.layers import (
    Layer,
    blocks,
    check_layer_name,
    find_layer,
    forward_hooks,
    submodules,
    trace,
)
from invwidgets.models.outputs import main_tensor, pooled
from invwidgets.models.wrapper import PreparedModel
from invwidgets.options import ExtractionOptions
from invwidgets.runtime.devices import computing_in
from invwidgets.runtime.hashing import digest

# A network counts as large if its layers put out this many values for one image.
LARGE_NETWORK_VALUES = 200_000


class ForwardError(ValueError, RuntimeError):
    """torch refused to run the model on these images. Code that expects torch's error sees it."""


class FeatureBatch(NamedTuple):
    """What a model gives for n images."""

    features: Tensor  # (n, d)
    predictions: Tensor | None  # (n,) indices of the head's outputs; None without a head

    @classmethod
    def joined(cls, parts: Sequence["FeatureBatch"]) -> "FeatureBatch":
        """One batch of the images of all `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        predictions = [part.predictions for part in parts if part.predictions is not None]
        features = torch.cat([part.features for part in parts])
        return cls(features, torch.cat(predictions) if predictions else None)

    def to(self, device: torch.device) -> "FeatureBatch":
        """This batch on `device`."""
        predictions = None if self.predictions is None else self.predictions.to(device)
        return FeatureBatch(self.features.to(device), predictions)


class _LayerFeatures(NamedTuple):
    """One layer's features, and how they were got from what it returned."""

    values: Tensor  # (n, d)
    field: str  # which part of a tuple or dict they are, in words; empty for a plain tensor
    pooling: str  # how maps or tokens were reduced, in words; empty if they were not


class _Pass(NamedTuple):
    """All that one forward pass gave."""

    layers: list[_LayerFeatures]
    scores: Tensor | None  # (n, outputs), the head's

    @property
    def batch(self) -> FeatureBatch:
        parts = [layer.values for layer in self.layers]
        features = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return FeatureBatch(features, None if self.scores is None else self.scores.argmax(1))


class Extractor:
    """Runs one model, and takes the features of one or more layers from each forward pass.

    Creating it runs the model on `trial`, the inputs for a few images, to learn its layers.

    Args:
        layers: The names of several layers, whose features then lie side by side. An empty
            sequence takes the model's blocks. None takes the one layer that `options` names.

    Attributes:
        layers: All layers of the model that give a row for each image.
        names, widths: Of the layers whose features are taken.
        description: Where the features are taken, in words.
        head_outputs: How many classes the model's head tells apart; 0 without a head.
        is_large: Whether the model is a backbone, as against a small network.
        gives_raw_output: Whether the features are the model's output as it is. They may then be
            the scores of a head that is hidden, as in a function or an exported model.
    """

    def __init__(
        self,
        model: PreparedModel,
        trial: Tensor,
        options: ExtractionOptions,
        layers: Sequence[str] | None = None,
    ) -> None:
        self._model, self._pool, self._precision = model, options.pool, "float32"
        self._device, self._dtype = _first_parameter(model.call, trial.device)
        if layers is None:
            wanted = [] if options.layer is None else [check_layer_name(options.layer, model.call)]
        else:
            wanted = list(dict.fromkeys(check_layer_name(name, model.call) for name in layers))

        traced, output = self._trace(trial)
        self.layers = [layer for layer in traced if layer.name]
        self.is_large = sum(math.prod(each.shape) for each in self.layers) >= LARGE_NETWORK_VALUES
        self._head = _final_linear(traced, output)
        self.head_outputs = max(2, self._head.shape[0]) if self._head else 0
        self._takes_input = layers is None and not wanted
        # With no layer to take them from, the features are the model's output.
        if self._takes_input:
            self._taken = [self._head] if self._head else []
        else:
            self._taken = [find_layer(name, traced) for name in wanted]
            self._taken = self._taken or blocks(model.call, self.layers)

        self._trial = self._run(trial.clone())
        self._is_fused = self._try_fusion(trial)
        if options.precision != self._precision:
            self._precision = options.precision
            self._trial = self._run(trial.clone())
        first = self._trial.layers[0]
        self.names = tuple(layer.name for layer in self._taken) or ("output",)
        self.widths = [layer.values.shape[1] for layer in self._trial.layers]
        self.gives_raw_output = not self._taken and not first.pooling
        place = self._place(self._taken)
        self.description = ", ".join(filter(None, [place, first.field, first.pooling]))

    def __call__(self, inputs: Tensor) -> FeatureBatch:
        return self._run(inputs).batch

    @property
    def width(self) -> int:
        """d, the number of features of one image."""
        return sum(self.widths)

    @property
    def head_module(self) -> str | None:
        """The name of the final linear layer, if the features are its input."""
        return self._head.module if self._head and self._takes_input else None

    @property
    def key(self) -> str:
        """Stands for how features are taken from the model, and for what it gave on the trial.

        The latter catches a change to the model that a hash of its content cannot see.
        """
        taken = [(layer.module, layer.call) for layer in self._taken]
        settings = (taken, self._takes_input, self._pool, self._precision, self._is_fused)
        return digest(settings, self._trial.batch.features, self._trial.scores)

    def repeats_trial(self, trial: Tensor) -> bool:
        """Whether the model still gives what it first gave for `trial`, up to rounding."""
        now, first = self._run(trial.clone()), self._trial
        return _close(now.batch.features, first.batch.features) and _close(now.scores, first.scores)

    def _try_fusion(self, trial: Tensor) -> bool:
        """Switch to a faster form of a large CNN, if it gives the same on the trial."""
        model = self._model
        convolves = any(type(part) is nn.Conv2d for part in submodules(model.call).values())
        if not (self.is_large and convolves and self._dtype == torch.float32) or model.shared:
            return False
        assert isinstance(model.call, nn.Module)
        with suppress(Exception):  # A model may depend on its layout or its parts in any way.
            taken = {layer.module for layer in self._taken}
            self._model = replace(model, call=fuse_conv_bn(model.call, self._moved(trial), taken))
            if self.repeats_trial(trial):
                return True
        self._model = model
        return False

    def _place(self, layers: list[Layer]) -> str:
        if not layers:
            return "the model's output"
        names = ", ".join(repr(layer.name) for layer in layers)
        return f"the {'input' if self._takes_input else 'output'} of {names}"

    def _moved(self, inputs: Tensor) -> Tensor:
        return inputs.to(self._device, self._dtype if inputs.is_floating_point() else None)

    def _trace(self, trial: Tensor) -> tuple[list[Layer], Any]:
        try:
            with self._model.evaluating():
                return trace(self._model.call, self._moved(trial.clone()))
        except (RuntimeError, TypeError, AssertionError) as error:
            if trial.is_cuda and not isinstance(self._model.call, nn.Module):
                # A function cannot be moved, so it gets its images where it can use them.
                self._device = torch.device("cpu")
                return self._trace(trial.cpu())
            if type(error) not in (RuntimeError, AssertionError):
                raise
            raise ForwardError(
                f"The model failed on images of shape {tuple(trial.shape[1:])}: {error}\n"
                "If it needs another size or other channels, set size= or pass preprocess=."
            ) from error

    def _run(self, inputs: Tensor) -> _Pass:
        features: dict[Layer, _LayerFeatures] = {}
        single_logits: list[Tensor] = []
        wanted = {(layer.module, layer.call): layer for layer in self._taken}
        head = self._head

        def on_layer(name: str, call: int, arguments: tuple[Any, ...], output: Any) -> None:
            if layer := wanted.get((name, call)):
                returned = arguments[0] if self._takes_input else output
                features[layer] = self._pooled(returned, len(inputs), [layer])
            if head and head.shape == (1,) and name == head.module:
                single_logits.append(output.clone())  # A sigmoid after it would hide its sign.

        modules = submodules(self._model.call)
        hooked = {layer.module: modules[layer.module] for layer in (*self._taken, head) if layer}
        with (
            self._model.evaluating(),
            computing_in(self._precision, self._device),
            forward_hooks(hooked, on_layer),
        ):
            output = self._model.call(self._moved(inputs))
        if skipped := [layer for layer in self._taken if layer not in features]:
            raise ValueError(
                f"The model skipped {self._place(skipped)} for some images. Choose a layer that "
                "always runs."
            )
        layers = [features[layer] for layer in self._taken]
        scores = None
        if head:
            scores = as_scores(single_logits[-1] if single_logits else output)
        return _Pass(layers or [self._pooled(output, len(inputs), [])], scores)

    def _pooled(self, returned: Any, count: int, layers: list[Layer]) -> _LayerFeatures:
        tensor, field = main_tensor(returned)
        if tensor.shape[:1] != (count,):
            raise ValueError(
                f"For {count} images, {self._place(layers)} has shape {tuple(tensor.shape)}. It "
                "must have one row for each image."
            )
        values, pooling = pooled(tensor, self._pool)
        return _LayerFeatures(values.detach(), field, pooling)


def as_scores(output: Any) -> Tensor:
    """A head's output as (n, classes). One logit stands for two classes, the first scoring 0."""
    scores = main_tensor(output)[0]
    scores = scores.reshape(len(scores), -1)
    return nn.functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


def _first_parameter(model: object, otherwise: torch.device) -> tuple[torch.device, torch.dtype]:
    """The device and type of the model's weights, which its inputs must share."""
    for parameter in model.parameters() if isinstance(model, nn.Module) else ():
        if parameter.is_floating_point():
            return parameter.device, parameter.dtype
    return otherwise, torch.float32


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
