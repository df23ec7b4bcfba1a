"""Puts a new head, or an embedding's map, on a copy of the model.

Users pickle repaired models, so this module, its classes and their attributes keep their names.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from invwidgets.features.reader import FeatureReader
from invwidgets.modalities.photos import PhotoModality
from invwidgets.models.detectors import WithThreshold
from invwidgets.models.layers import check_layer_name, forward_hooks
from invwidgets.models.outputs import Axes, main_tensor, pooled
from invwidgets.models.wrapper import (
    CLASSES_ATTRIBUTE,
    HEADLESS_ATTRIBUTE,
    PREPROCESSING_ATTRIBUTE,
    private_copy,
)
from invwidgets.repairs.features import RepairData
from invwidgets.repairs.heads import LinearHead
from invwidgets.validation import Array


class WithNewHead(nn.Module):
    """A model whose own head cannot be replaced, with a new one on a layer or on its output."""

    axes: Axes | None = None  # of the features before pooling; pickles of release 0.1.0 lack it
    field = ""  # the key of the model's output that holds them, if that is not its main one

    def __init__(
        self,
        body: Callable[..., Any],
        layer: str | None,
        pool: str,
        head: nn.Linear | nn.Identity,
        inward: bool,
        axes: Axes | None,
    ) -> None:
        super().__init__()
        self.axes = axes
        self.body, self.layer, self.pool, self.head = body, layer, pool, head
        self.inward = inward  # whether the features are the layer's input, and not its output

    def forward(self, images: Tensor) -> Tensor:
        if self.layer is None:
            output = self.body(images)
            return self._scores(output[self.field] if self.field else output)
        assert isinstance(self.body, nn.Module)
        name, _, wanted = self.layer.partition("@")
        scores: list[Tensor] = []

        def on_layer(_: str, call: int, inputs: tuple[Any, ...], output: Any) -> None:
            if call == int(wanted or 1):  # At once, since the next layer may overwrite it.
                scores.append(self._scores(inputs[0] if self.inward else output))

        with forward_hooks({name: self.body.get_submodule(name)}, on_layer):
            self.body(images)
        return scores[0]

    def _scores(self, output: Any) -> Tensor:
        features = pooled(main_tensor(output)[0], self.pool, self.axes)[0]
        return (
            self.head(features.to(self.head.weight))
            if isinstance(self.head, nn.Linear)
            else features
        )


class FunctionModule(nn.Module):
    """A function as a module."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, images: Tensor) -> Any:
        return self.function(images)


# The names in pickles of release 0.1.0.
Reheaded, Whole = WithNewHead, FunctionModule


def copy_of(model: Callable[[Tensor], Any]) -> nn.Module:
    """A new module that computes what `model` does."""
    return private_copy(model) if isinstance(model, nn.Module) else FunctionModule(model)


def with_threshold(
    reader: FeatureReader, model: nn.Module, threshold: float, usual: float
) -> nn.Module:
    """The detector `model`, whose boxes reach the `usual` confidence from that `threshold` on."""
    assert isinstance(reader.inputs, PhotoModality)
    postprocess, names = reader.inputs.postprocess, reader.model.output_names
    wrapped = WithThreshold(model, postprocess, names, threshold, usual)
    if reader.options.preprocess is None:
        vars(wrapped)[PREPROCESSING_ATTRIBUTE] = reader.model.preprocessing
    return wrapped.eval()


def with_map(reader: FeatureReader, model: nn.Module, mapping: Tensor | None) -> nn.Module:
    """What gives the embedding that a `reader` takes of `model`, through any `mapping` (d, d)."""
    extractor = reader.extractor
    if mapping is None and extractor.is_output:
        return model
    head: nn.Linear | nn.Identity = nn.Identity()
    if mapping is not None:
        head = nn.Linear(len(mapping), len(mapping), bias=False, device="meta")
        head.weight = nn.Parameter(mapping.T.float().contiguous())
    wrapped = _wrapped(reader, model, head)
    wrapped.field, vars(wrapped)[HEADLESS_ATTRIBUTE] = extractor.field, True
    return wrapped.eval()


def with_head(data: RepairData, head: LinearHead | None, in_place: bool) -> tuple[nn.Module, Array]:
    """A copy of the model with `head`, and the class that each of its outputs stands for.

    With `head` None it stays as it is. With `in_place`, the head replaces the final linear layer.
    """
    model, own_codes = copy_of(data.reader.model.call), data.head.codes if data.head else None
    if head is None:
        assert own_codes is not None
        return model, own_codes
    weight, bias, codes = head.weight, head.bias, head.codes
    if own_codes is not None and sorted(own_codes) == codes.tolist():  # Callers expect that order.
        weight, bias, codes = weight[own_codes], bias[own_codes], own_codes

    extractor = data.reader.extractor
    name = extractor.head_layer.module if extractor.head_layer else None
    # An ensemble's last linear layer is only its last member's.
    gives_scores = data.score_output and data.score_output.producer == extractor.head_layer
    repaired: nn.Module
    if name is not None and (in_place or (own_codes is None and name and gives_scores)):
        old = model.get_submodule(name)
        assert isinstance(old, nn.Linear)
        if old.out_features == 1 and len(weight) == 2 and own_codes is not None:
            weight, bias = weight.diff(dim=0), bias.diff()
        repaired = _linear(weight, bias).to(old.weight)
        if name:  # Otherwise the model is that linear layer itself.
            model.set_submodule(name, repaired)
            repaired = model
    else:
        repaired = _wrapped(data.reader, model, _linear(weight, bias))
    if own_codes is None or not np.array_equal(own_codes, codes):
        vars(repaired)[CLASSES_ATTRIBUTE] = tuple(data.info.class_names[code] for code in codes)
    return repaired.eval(), codes


def _wrapped(reader: FeatureReader, model: nn.Module, head: nn.Linear | nn.Identity) -> WithNewHead:
    """`model`, with a `head` on the features that the `reader` takes."""
    extractor, options = reader.extractor, reader.options
    head, inward = head.to(extractor.device), options.layer is None
    name = extractor.head_layer.module if extractor.head_layer else None
    layer = name if inward else check_layer_name(options.layer, model)
    wrapped = WithNewHead(model, layer, options.pool, head, inward, extractor.axes)
    vars(wrapped)[PREPROCESSING_ATTRIBUTE] = reader.model.preprocessing
    return wrapped


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], len(weight), device="meta")
    linear.weight, linear.bias = nn.Parameter(weight.clone()), nn.Parameter(bias.clone())
    return linear
