"""Keeps the user's model out of harm: work runs on a copy, or on a loan that is put back."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from invwidgets.models import builtin
from invwidgets.models.estimators import Estimator
from invwidgets.models.libraries import library, load_named
from invwidgets.models.names import is_estimator, library_of
from invwidgets.models.preprocessing import OutputNames, Preprocessing
from invwidgets.runtime import hashing

# A name, a torch module, a function or a scikit-learn estimator.
Model: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """A model that is ready to run."""

    call: Callable[[Tensor], Any]
    borrowed: bool = False  # the user's own module, so it must not run in the background

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        """The model's own preprocessing, if it brings one."""
        if hasattr(self.call, "repaired_intake"):
            return self.call.repaired_intake
        if package := library_of(self.call):
            return library(package).preprocessing(self.call)
        return self.call.preprocessing if isinstance(self.call, builtin.GrayCNN) else None

    @property
    def repaired_classes(self) -> tuple[str, ...]:
        """The classes of a head that a repair gave it, if they are not the old head's."""
        return getattr(self.call, "repaired_classes", ())

    @cached_property
    def output_names(self) -> OutputNames | None:
        """The classes of its head, if it knows them."""
        if self.repaired_classes:
            return tuple((name,) for name in self.repaired_classes)
        if package := library_of(self.call):
            return library(package).output_names(self.call)
        return (
            self.call.output_names if isinstance(self.call, builtin.GrayCNN | Estimator) else None
        )

    @cached_property
    def content(self) -> str:
        """A hash of its code and weights; empty for a function, which has none to look at."""
        return hashing.content(self.call) if isinstance(self.call, nn.Module) else ""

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


def prepare_model(model: Model, device: torch.device) -> PreparedModel:
    """Load a named model or copy a module onto `device`. A function is taken as it is."""
    if isinstance(model, str):
        load = load_named if library_of(model) else builtin.load_builtin
        return PreparedModel(load(model).to(device))
    if not isinstance(model, nn.Module):
        return PreparedModel(Estimator(model) if is_estimator(model) else model)
    module = unwrapped(model)
    try:
        # With gradients, TorchScript's copies of its parameters would not be leaves.
        with torch.no_grad(), warnings.catch_warnings():
            # Copying an exported module trips one of torch's own deprecations.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            private = copy.deepcopy(module)
    except Exception:  # Locks, open files and non-leaf tensors each fail in their own way.
        return PreparedModel(module, borrowed=True)
    for parent in list(private.modules()):
        for name, child in parent.named_children():
            if hasattr(child, "_orig_mod"):
                setattr(parent, name, child._orig_mod)
    _set_eval(private)
    return PreparedModel(private.to(device))


def reserve(model: Model, device: torch.device) -> tuple[Callable[[], PreparedModel], bool]:
    """What will give the held model, and whether that is borrowed.

    A module is copied as it is now. A name is loaded later, since that may fail or be slow.
    """
    if isinstance(model, str):
        return partial(prepare_model, model, device), False
    held = prepare_model(model, device)
    return lambda: held, held.borrowed


def unwrapped(module: Model) -> Model:
    """The module inside `torch.compile` or data parallelism, which would skip or repeat hooks."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def _set_eval(module: nn.Module) -> None:
    # A module from torch.export has its mode baked in, and refuses the call.
    with suppress(NotImplementedError):
        module.eval()
