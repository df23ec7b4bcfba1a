"""Brings a model to the device and the type of number in which it is to run."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from invwidgets.models.adapters.base import Adapter
from invwidgets.models.wrapper import is_dispatched, move
from invwidgets.runtime.devices import CPU
from invwidgets.runtime.locks import lock_for
from invwidgets.runtime.placement import MODEL

HALF = (torch.float16, torch.bfloat16)
_QUANTIZED = "Its layers are quantized, and torch has those for the CPU alone."


def place(model: Adapter, precision: str, trial: Callable[[torch.device], Any]) -> torch.device:
    """Where the `model` takes its inputs. A `trial` runs it on some that it sends to a device."""
    with lock_for(model.call):
        if model.input_device is None:
            model.input_device = device = _placed(model, trial)
            if model.module is not None and not model.shared and not is_dispatched(model.module):
                _widen(move(model.module, device), precision, lambda: trial(device))
    return model.input_device


def first_weight(*modules: nn.Module | None) -> Tensor | None:
    """One whose device and type a model's inputs must share."""
    weights = (each for module in modules if module is not None for each in module.parameters())
    return next((each for each in weights if each.is_floating_point() and not each.is_meta), None)


def _placed(model: Adapter, trial: Callable[[torch.device], Any]) -> torch.device:
    placement, module, weight = model.placement, model.module, first_weight(*model.modules)
    lives_on = CPU if weight is None else weight.device
    if not model.runs_in_torch:
        return CPU if model.has_own_gpu else placement.as_it_is(MODEL, CPU)
    if module is not None and (model.shared or is_dispatched(module)):
        return placement.as_it_is(MODEL, lives_on)

    def tried(device: torch.device) -> None:
        if device != CPU and any(_is_quantized(p) for m in model.modules for p in m.modules()):
            raise ValueError(_QUANTIZED)
        if module is not None:
            move(module, device)
        with register_module_forward_pre_hook(_spare_quantized):  # A function may hide its modules.
            trial(device)

    wanted = lives_on if placement.is_auto and lives_on.type == "mps" else placement.asked
    # A function cannot be moved, so nobody expects that of it.
    return placement.by_trial(MODEL, tried, wanted=wanted, may_refuse=module is not None)


def _spare_quantized(module: nn.Module, inputs: tuple[Any, ...]) -> None:
    """With a GPU's tensor, such a layer does not raise, but ends the process."""
    if any(isinstance(each, Tensor) and not each.is_cpu for each in inputs) and _is_quantized(
        module
    ):
        raise ValueError(_QUANTIZED)


def _is_quantized(module: nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return "quantized::" in str(getattr(module, "inlined_graph", ""))
    if isinstance(module, torch.fx.GraphModule):
        return any("quantized." in str(node.target) for node in module.graph.nodes)
    return any(".quantized." in kind.__module__ for kind in type(module).__mro__)


def _widen(module: nn.Module, precision: str, trial: Callable[[], Any]) -> None:
    """Make float32 of weights in another half precision than was asked for, if it then works."""
    tensors = chain(module.parameters(), module.buffers())
    stored = [
        (t, t.dtype) for t in tensors if t.dtype in HALF and t.dtype != getattr(torch, precision)
    ]
    if not stored:
        return
    try:
        for tensor, _ in stored:
            tensor.data = tensor.data.float()
        trial()
    except Exception:  # Its code may name the type, or it may not fit.
        for tensor, dtype in stored:
            tensor.data = tensor.data.to(dtype)
