"""Makes any model ready to run, without changing the user's own."""

import copy
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from invwidgets.models import builtin
from invwidgets.models.estimators import Estimator
from invwidgets.models.libraries import library, load_named
from invwidgets.models.names import is_estimator, library_of
from invwidgets.models.preprocessing import OutputNames, Preprocessing
from invwidgets.runtime.locks import lock_for

# A name, a torch module, a function or a scikit-learn estimator.
Model: TypeAlias = Any

# A model that we have rebuilt states its preprocessing and classes in attributes of these names.
# Users' pickles hold them, so they cannot change.
PREPROCESSING_ATTRIBUTE, CLASSES_ATTRIBUTE = "repaired_intake", "repaired_classes"


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """A model that is ready to run: a private copy in evaluation mode, where that is possible."""

    call: Callable[[Tensor], Any]
    device: torch.device  # where its images are transformed, and its features go
    shared: bool = False  # the user's own module, so it must not run in the background
    # Stands for the model where its content is unknown, so that only this object finds its work.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        """The model's own preprocessing, if it brings one."""
        if hasattr(self.call, PREPROCESSING_ATTRIBUTE):
            return getattr(self.call, PREPROCESSING_ATTRIBUTE)
        if package := library_of(self.call):
            return library(package).preprocessing(self.call)
        return self.call.preprocessing if isinstance(self.call, builtin.GrayCNN) else None

    @property
    def stated_classes(self) -> tuple[str, ...]:
        """The classes of a head that replaced the model's own, if they are not the old head's."""
        return getattr(self.call, CLASSES_ATTRIBUTE, ())

    @cached_property
    def output_names(self) -> OutputNames | None:
        """The classes of the model's head, if it knows them."""
        if self.stated_classes:
            return tuple((name,) for name in self.stated_classes)
        if package := library_of(self.call):
            return library(package).output_names(self.call)
        if isinstance(self.call, builtin.GrayCNN | Estimator):
            return self.call.output_names
        return None

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """For a forward pass: evaluation mode, no gradients, and no other thread in the model."""
        modes: dict[nn.Module, bool] = {}
        with lock_for(self.call), torch.no_grad():
            try:
                if self.shared and isinstance(self.call, nn.Module):
                    modes = {module: module.training for module in self.call.modules()}
                    _set_eval(self.call)
                yield
            finally:
                for module, training in modes.items():
                    module.training = training


def prepare_model(model: Model, device: torch.device) -> PreparedModel:
    """Load a named model or copy a module onto `device`. A function is taken as it is.

    Call it on the thread that the user's request came on. It reads the user's live model, and
    loading one imports its library.
    """
    if isinstance(model, str):
        load = load_named if library_of(model) else builtin.load_builtin
        return PreparedModel(load(model).to(device), device)
    if not isinstance(model, nn.Module):
        return PreparedModel(Estimator(model) if is_estimator(model) else model, device)
    module = unwrapped(model)
    try:
        # With gradients, TorchScript's copies of its parameters would not be leaves.
        with torch.no_grad(), warnings.catch_warnings():
            # Copying an exported module trips one of torch's own deprecations.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            private = copy.deepcopy(module)
    except Exception:  # Locks, open files and non-leaf tensors each fail in their own way.
        return PreparedModel(module, device, shared=True)
    for parent in list(private.modules()):
        for name, child in parent.named_children():
            if hasattr(child, "_orig_mod"):
                setattr(parent, name, child._orig_mod)
    _set_eval(private)
    return PreparedModel(private.to(device), device)


def unwrapped(module: Model) -> Model:
    """The module inside `torch.compile` or data parallelism, which would skip or repeat hooks."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def _set_eval(module: nn.Module) -> None:
    # A module from torch.export has its mode baked in, and refuses the call.
    with suppress(NotImplementedError):
        module.eval()
