"""Folds batch norms into convolutions, in a copy that computes the same in less time."""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from invwidgets.models.layers import forward_hooks, submodules


def fuse_conv_bn(model: nn.Module, trial_images: Tensor, tapped: set[str]) -> nn.Module:
    """A copy of `model` with batch norms folded into convolutions, and on the CPU channels last.

    A pass of `trial_images` finds the pairs. A convolution whose name is in `tapped` stays as it
    is. The model may use a convolution's output twice, or `view` a tensor, so the caller must try
    the copy before trusting it.
    """
    fused = copy.deepcopy(model)
    modules = submodules(fused)
    for convolution, norm in _conv_bn_pairs(fused, trial_images):
        if convolution not in tapped:
            _replace(fused, convolution, fuse_conv_bn_eval(modules[convolution], modules[norm]))  # type: ignore[arg-type,type-var]
            _replace(fused, norm, nn.Identity())
    if trial_images.is_cpu:
        fused.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return fused


def _conv_bn_pairs(model: nn.Module, trial_images: Tensor) -> list[tuple[str, str]]:
    """The names of each ordinary convolution and the batch norm that its output goes into."""
    foldable = {
        name: part
        for name, part in submodules(model).items()
        if type(part) in (nn.Conv2d, nn.BatchNorm2d)
        and not (part._forward_hooks or part._forward_pre_hooks or part.training)
        and getattr(part, "track_running_stats", True)
    }
    calls: Counter[str] = Counter()
    pairs: list[tuple[str, str]] = []
    last: tuple[str, Tensor | None] = ("", None)

    def listen(name: str, _: int, inputs: tuple[Any, ...], output: Tensor) -> None:
        nonlocal last
        calls[name] += 1
        if isinstance(foldable[name], nn.Conv2d):
            last = name, output
        elif inputs[0] is last[1]:
            pairs.append((last[0], name))

    with torch.no_grad(), forward_hooks(foldable, listen):
        model(trial_images.clone())
    return [pair for pair in pairs if calls[pair[0]] == calls[pair[1]] == 1]


def _replace(model: nn.Module, name: str, new: nn.Module) -> None:
    parent, _, child = name.rpartition(".")
    setattr(model.get_submodule(parent), child, new)
