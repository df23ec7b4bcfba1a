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
    """Runs an export that takes only batches of one `size` on batches of any."""

    def __init__(self, exported: nn.Module, size: int) -> None:
        super().__init__()
        self.exported, self.size = exported, size

    def forward(self, inputs: Tensor) -> Any:
        count = len(inputs)
        rows = torch.arange(count + -count % self.size, device=inputs.device).clamp_(max=count - 1)
        outputs = [self.exported(inputs[batch]) for batch in rows.split(self.size)]
        return pytree.tree_map(lambda *parts: torch.cat(parts)[:count], *outputs)


def move(module: nn.Module, device: torch.device) -> nn.Module:
    """Move our own copy of a model, with the tensors that it holds as plain attributes."""
    for part in module.to(device).modules():
        tensors = {name: each for name, each in vars(part).items() if isinstance(each, Tensor)}
        vars(part).update({name: each.to(device) for name, each in tensors.items()})
    return module


def unwrapped(module: Any) -> Any:
    """The module inside `torch.compile` or data parallelism, which would skip or repeat hooks."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def private_copy(module: nn.Module) -> nn.Module:
    """A copy of our own `module`, made between two passes so that it gets none of their hooks."""
    with lock_for(module):
        return copy.deepcopy(module)
