"""Keeps the user's model out of harm: work runs on a copy, or on a loan that is put back."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from invwidgets.models.builtin import load_builtin

Model: TypeAlias = str | Callable[[Tensor], Any]
M = TypeVar("M")


@dataclass(frozen=True, eq=False)
class HeldModel:
    """A model that is ready to run."""

    call: Callable[[Tensor], Any]
    borrowed: bool = False  # the user's own module, so it must not run in the background

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode without gradients; afterwards each submodule has its own mode back."""
        modes: dict[nn.Module, bool] = {}
        try:
            if self.borrowed and isinstance(self.call, nn.Module):
                modes = {module: module.training for module in self.call.modules()}
                _set_eval(self.call)
            with torch.no_grad():
                yield
        finally:
            for module, training in modes.items():
                module.training = training


def hold(model: Model, device: torch.device) -> HeldModel:
    """Load a built-in model or copy a module onto `device`. A function is taken as it is."""
    if isinstance(model, str):
        return HeldModel(load_builtin(model).to(device))
    if not isinstance(model, nn.Module):
        return HeldModel(model)
    module = unwrapped(model)
    try:
        private = copy.deepcopy(module)
    except Exception:  # Locks, open files and non-leaf tensors each fail in their own way.
        return HeldModel(module, borrowed=True)
    _set_eval(private)
    return HeldModel(private.to(device))


def unwrapped(module: M) -> M:
    """The module inside `torch.compile`, whose compiled form would skip our hooks."""
    return getattr(module, "_orig_mod", module)


def fingerprint(model: Model) -> Hashable:
    """Equal for two moments only if the model computes the same at both.

    A function has no content to look at, so it stands for itself.
    """
    if isinstance(model, str):
        return model
    if not isinstance(model, nn.Module):
        return id(model)
    digest = hashlib.sha256(usedforsecurity=False)
    for name, module in model.named_modules():
        settings = {
            key: value
            for key, value in vars(module).items()
            if key != "training" and isinstance(value, int | float | str | tuple | None)
        }
        hooks = [*module._forward_pre_hooks, *module._forward_hooks]
        digest.update(repr((name, type(module), settings, hooks)).encode())
        loose = [value for value in vars(module).values() if isinstance(value, Tensor)]
        for tensor in (*module.parameters(False), *module.buffers(False), *loose):
            dense = tensor.detach().to_dense().cpu().contiguous()
            digest.update(dense.view(-1).view(torch.uint8).numpy().data)
    return id(model), digest.digest()


def _set_eval(module: nn.Module) -> None:
    # A module from torch.export has its mode baked in, and refuses the call.
    with suppress(NotImplementedError):
        module.eval()
