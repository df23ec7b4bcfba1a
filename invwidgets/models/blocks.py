"""Chooses the layers that stand for a network's depth: its blocks, not their insides."""

from collections import Counter
from itertools import pairwise

from torch import nn

from invwidgets.models.layers import Layer, submodules

_FEWEST, _MOST = 5, 40
_CONTAINERS = nn.Sequential | nn.ModuleList
_IDLE = nn.Identity | nn.Flatten | nn.modules.dropout._DropoutNd


def blocks(model: object, layers: list[Layer]) -> list[Layer]:
    """Those of `layers`, the calls of one forward pass, that lie at the level of blocks.

    From the top, modules are opened level by level while they hold a run of like blocks.
    """
    modules, called = submodules(model), {layer.module for layer in layers}

    def inside(name: str) -> list[str]:
        found = []
        for child, module in modules[name].named_children():
            path = f"{name}.{child}" if name else child
            if path in modules and not isinstance(module, _IDLE):
                found += [path] if path in called else inside(path)
        return found

    chosen = inside("") if modules else []
    while True:
        opened = []
        for name in chosen:
            few = len(chosen) < _FEWEST and isinstance(modules[name], _CONTAINERS)
            opened += (inside(name) if few or _holds_run(modules[name]) else []) or [name]
        if opened == chosen or len(opened) > _MOST:
            break
        chosen = opened
    found = [layer for layer in layers if layer.module in chosen]
    steps = pairwise([*(modules[layer.module] for layer in found), None])
    return [layer for layer, step in zip(found, steps, strict=True) if not _unfinished(*step)]


def _unfinished(module: nn.Module | None, following: nn.Module | None) -> bool:
    """A convolution, its batch norm and their activation count as one block."""
    activates = type(following).__module__ == nn.ReLU.__module__
    normalizes = isinstance(following, nn.BatchNorm2d)
    return isinstance(module, nn.Conv2d | nn.BatchNorm2d) and (activates or normalizes)


def _holds_run(module: nn.Module) -> bool:
    for part in module.modules():
        if isinstance(part, _CONTAINERS):
            kinds = Counter(type(child) for child in part.children() if _is_block(child))
            if max(kinds.values(), default=0) >= 2:
                return True
    return False


def _is_block(module: nn.Module) -> bool:
    """One convolution with its norm and activation is only part of one."""
    return sum(parameter.ndim > 1 for parameter in module.parameters()) >= 2
