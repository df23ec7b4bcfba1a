"""Puts a new head on a copy of the model."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.models.layers import check_layer_name, forward_hooks
from invwidgets.models.outputs import main_tensor, pooled
from invwidgets.repairs.heads import LinearHead
from invwidgets.repairs.inputs import RepairData
from invwidgets.validation import Array


class Reheaded(nn.Module):
    """A model whose own head cannot be replaced, with a new one on a layer or on its output."""

    def __init__(
        self, body: Callable[..., Any], layer: str | None, pool: str, head: nn.Linear, inward: bool
    ) -> None:
        super().__init__()
        self.body, self.layer, self.pool, self.head = body, layer, pool, head
        self.inward = inward  # whether the features are the layer's input, and not its output

    def forward(self, images: Tensor) -> Tensor:
        if self.layer is None:
            return self._scores(self.body(images))
        assert isinstance(self.body, nn.Module)
        name, _, wanted = self.layer.partition("@")
        scores: list[Tensor] = []

        def listen(_: str, call: int, inputs: tuple[Any, ...], output: Any) -> None:
            if call == int(wanted or 1):  # At once, since the next layer may overwrite it.
                scores.append(self._scores(inputs[0] if self.inward else output))

        with forward_hooks({name: self.body.get_submodule(name)}, listen):
            self.body(images)
        return scores[0]

    def _scores(self, output: Any) -> Tensor:
        return self.head(pooled(main_tensor(output)[0], self.pool)[0].to(self.head.weight))


def with_head(
    material: RepairData, head: LinearHead | None, in_place: bool
) -> tuple[nn.Module, Array]:
    """A copy of the model, and the class that each of its outputs stands for.

    With `head` None it stays as it is. With `in_place`, the head replaces the final linear layer.
    """
    call, own = material.brief.model.call, material.codes
    model = copy.deepcopy(call) if isinstance(call, nn.Module) else call
    if head is None:
        assert own is not None
        whole = model if isinstance(model, nn.Module) else Whole(model)
        return whole, own
    weight, bias, codes = head.weight, head.bias, head.codes
    if own is not None and sorted(own) == codes.tolist():  # Callers expect the old order.
        weight, bias, codes = weight[own], bias[own], own
    name = material.source.head_module
    in_place = in_place or (own is None and isinstance(model, nn.Module) and bool(name))
    if not in_place or name is None:
        linear = _linear(weight, bias).to(material.brief.device)
        tap = material.brief.tap
        layer = None if tap.layer is None else check_layer_name(tap.layer, model)
        new: nn.Module = Reheaded(
            model, name if layer is None else layer, tap.pool, linear, layer is None
        )
        vars(new)["repaired_intake"] = material.brief.model.preprocessing
    else:
        assert isinstance(model, nn.Module)
        old = model.get_submodule(name)
        assert isinstance(old, nn.Linear)
        if old.out_features == 1 and len(weight) == 2 and own is not None:
            weight, bias = weight.diff(dim=0), bias.diff()
        linear, new = _linear(weight, bias).to(old.weight), model
        if name:
            model.set_submodule(name, linear)
        else:
            new = linear
    if own is None or not np.array_equal(own, codes):
        vars(new)["repaired_classes"] = tuple(material.info.class_names[c] for c in codes)
    return new.eval(), codes


class Whole(nn.Module):
    """A function as a module."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, images: Tensor) -> Any:
        return self.function(images)


def scores_of(output: Any) -> Tensor:
    """A model's output as one score for each output; one logit gives two."""
    scores = main_tensor(output)[0].float()
    scores = scores.reshape(len(scores), -1)
    return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], len(weight), device="meta")
    linear.weight, linear.bias = nn.Parameter(weight.clone()), nn.Parameter(bias.clone())
    return linear
