"""Wraps, unwraps and moves torch modules. Users' pickles hold some of these names."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from invwidgets.runtime.locks import lock_for

# A model that we have rebuilt states its preprocessing and classes in attributes of these names.
# Users' pickles hold them, so they cannot change.
PREPROCESSING_ATTRIBUTE, CLASSES_ATTRIBUTE = "repaired_intake", "repaired_classes"
HEADLESS_ATTRIBUTE = "repaired_embedding"  # if it has this one, it is an embedding


class FixedBatch(nn.Module):
    """Runs an export on any batch, though it takes only one `size`, or those from `least` to it."""

    least: int | None = None

    def __init__(self, exported: nn.Module, size: int, least: int | None = None) -> None:
        super().__init__()
        self.exported, self.size, self.least = exported, size, least

    def forward(self, inputs: Tensor) -> Any:
        count = len(inputs)
        padding = max(0, (self.least or self.size) - (count % self.size or self.size))
        rows = torch.arange(count + padding, device=inputs.device).clamp_(max=count - 1)
        outputs = [self.exported(inputs[batch]) for batch in rows.split(self.size)]
        return pytree.tree_map(lambda *parts: torch.cat(parts)[:count], *outputs)


def move(module: nn.Module, device: torch.device) -> nn.Module:
    """Move our own copy of a model with its plain tensors, unless a `device_map` has placed it."""
    if is_dispatched(module):
        return module
    for part in module.to(device).modules():
        tensors = {name: each for name, each in vars(part).items() if isinstance(each, Tensor)}
        vars(part).update({name: each.to(device) for name, each in tensors.items()})
    return module


def is_dispatched(module: nn.Module) -> bool:
    """Whether accelerate's hooks take the parts of `module` to their devices."""
    return any("_hf_hook" in vars(part) for part in module.modules())


def unwrapped(module: Any) -> Any:
    """The module inside `torch.compile` or data parallelism, which would skip or repeat hooks."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def private_copy(module: nn.Module) -> nn.Module:
    """A copy of our own `module`, made between two passes so that it gets none of their hooks."""
    with lock_for(module):
        return copy.deepcopy(module)
