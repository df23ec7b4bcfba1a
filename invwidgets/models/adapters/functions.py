"""Plain functions of a batch. They cannot be copied, so they run the user's own modules."""

import inspect
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.module import register_module_forward_pre_hook

from invwidgets.models.adapters.base import Adapter
from invwidgets.models.layers import submodules
from invwidgets.models.names import library_of
from invwidgets.runtime.placement import Placement
from invwidgets.validation import takes_arguments

# A module is looked for this many references away from a function, among so many items of each.
_DEPTH, _BREADTH = 3, 100


class FunctionModel(Adapter):
    """Any callable."""

    runs_in_torch = True

    def __init__(self, model: Any, placement: Placement) -> None:
        super().__init__(model, placement)
        if not takes_arguments(model, 1):
            raise TypeError(
                f"{self.name} must take a batch as its one argument. If it builds the model, call "
                "it, and pass what it returns."
            )
        self.call, self.modules = model, tuple(dict.fromkeys(_modules_near(model, _DEPTH)))
        self.borrowed = tuple(filter(_is_training, self.modules))
        self.notes_on_plain_images = notes_on_wrapped_library(self.modules)

    @staticmethod
    def accepts(model: Any) -> bool:
        return callable(model)


def notes_on_wrapped_library(modules: Iterable[nn.Module]) -> tuple[str, ...]:
    """A note if one of `modules` holds a library's model, whose recipe is then not followed."""
    parts = (part for module in modules for part in submodules(module).values())
    if package := next(filter(None, map(library_of, parts)), None):
        return (
            f"The model contains one from {package}, but gets images from 0 to 1. Unless it "
            "normalizes them itself, pass preprocess=.",
        )
    return ()


@contextmanager
def refusing_to_train(model: Adapter) -> Iterator[None]:
    """Stop a pass of `model` before it updates the statistics of a module that it hides from us."""
    thread, own = threading.get_ident(), {part for each in model.modules for part in each.modules()}

    def guard(module: nn.Module, _: object) -> None:
        if threading.get_ident() == thread and module.training and module not in own:
            buffers = module.named_buffers(recurse=isinstance(module, torch.jit.ScriptModule))
            if any(name.endswith("running_mean") for name, _ in buffers):
                raise ValueError(
                    f"The model calls a {type(module).__name__} in training mode, which would "
                    "change its statistics. Call eval() on the module that holds it."
                )

    with register_module_forward_pre_hook(guard):
        yield


def _modules_near(value: Any, depth: int) -> Iterator[nn.Module]:
    """The modules that `value` is, names or holds."""
    if isinstance(value, MethodType):
        value = value.__self__
    if isinstance(value, nn.Module):
        yield value
    elif depth and not isinstance(value, ModuleType | type):
        held: Iterable[Any] = getattr(value, "__dict__", {}).values()
        if isinstance(value, partial):
            held = [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, FunctionType):
            outer = inspect.getclosurevars(value)
            held = [*outer.nonlocals.values(), *outer.globals.values(), *(value.__defaults__ or ())]
        elif isinstance(value, dict | list | tuple):
            held = value.values() if isinstance(value, Mapping) else value
        for each in list(islice(held, _BREADTH)):
            yield from _modules_near(each, depth - 1)


def _is_training(module: nn.Module) -> bool:
    """Whether a pass through `module` would change its statistics, or drop at random."""
    return any(
        part.training and (isinstance(part, _NormBase) or "Drop" in type(part).__name__)
        for part in module.modules()
    )
