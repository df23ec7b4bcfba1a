"""Chooses the layers that stand for a network's depth: its blocks, not their insides."""

from collections import Counter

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
            return [layer for layer in layers if layer.module in chosen]
        chosen = opened


def _holds_run(module: nn.Module) -> bool:
    for part in module.modules():
        kinds = Counter(
            type(child) for child in part.children() if any(True for _ in child.children())
        )
        if isinstance(part, _CONTAINERS) and max(kinds.values(), default=0) >= 2:
            return True
    return False
