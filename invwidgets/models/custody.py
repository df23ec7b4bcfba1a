"""Keeps the user's model out of harm: work runs on a copy, or on a loan that is put back."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from invwidgets.models import builtin
from invwidgets.models.estimators import Estimator
from invwidgets.models.intake import Intake, OutputNames
from invwidgets.models.libraries import library, load_named
from invwidgets.models.names import is_estimator, library_of

# A name, a torch module, a function or a scikit-learn estimator.
Model: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class HeldModel:
    """A model that is ready to run."""

    call: Callable[[Tensor], Any]
    borrowed: bool = False  # the user's own module, so it must not run in the background

    @cached_property
    def intake(self) -> Intake | None:
        """The model's own preprocessing, if it brings one."""
        if package := library_of(self.call):
            return library(package).intake(self.call)
        return self.call.intake if isinstance(self.call, builtin.SmallCNN) else None

    @cached_property
    def output_names(self) -> OutputNames | None:
        """The classes of its head, if it knows them."""
        if package := library_of(self.call):
            return library(package).output_names(self.call)
        return (
            self.call.output_names if isinstance(self.call, builtin.SmallCNN | Estimator) else None
        )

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
    """Load a named model or copy a module onto `device`. A function is taken as it is."""
    if isinstance(model, str):
        load = load_named if library_of(model) else builtin.load_builtin
        return HeldModel(load(model).to(device))
    if not isinstance(model, nn.Module):
        return HeldModel(Estimator(model) if is_estimator(model) else model)
    module = unwrapped(model)
    try:
        with torch.no_grad():  # TorchScript's copies of its parameters would not be leaves.
            private = copy.deepcopy(module)
    except Exception:  # Locks, open files and non-leaf tensors each fail in their own way.
        return HeldModel(module, borrowed=True)
    for parent in list(private.modules()):
        for name, child in parent.named_children():
            if hasattr(child, "_orig_mod"):
                setattr(parent, name, child._orig_mod)
    _set_eval(private)
    return HeldModel(private.to(device))


def unwrapped(module: Model) -> Model:
    """The module inside `torch.compile` or data parallelism, which would skip or repeat hooks."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def fingerprint(model: Model) -> Hashable:
    """Equal for two moments only if the model computes the same at both.

    A function has no content to look at, so it stands for itself.
    """
    if isinstance(model, str):
        return model
    if not isinstance(model, nn.Module):
        if not is_estimator(model):
            return id(model)
        import joblib

        try:
            return id(model), joblib.hash(model)
        except Exception:  # It holds a lambda, say. Then it is taken to be new each time.
            return object()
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
