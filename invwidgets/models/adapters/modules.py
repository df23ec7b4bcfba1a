"""Torch modules: given as objects, by name, or as exported files."""

import copy
import importlib.metadata
import os
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import MethodType
from typing import Any, cast

import torch
from torch import Tensor, nn

from invwidgets import __version__
from invwidgets.models import builtin
from invwidgets.models.adapters.base import Adapter, set_eval
from invwidgets.models.adapters.functions import notes_on_wrapped_library
from invwidgets.models.checkpoints import NOTE_ATTRIBUTE
from invwidgets.models.detectors import (
    Predicting,
    WithThreshold,
    is_ultralytics,
    names_of_ultralytics,
)
from invwidgets.models.layers import submodules
from invwidgets.models.libraries import library, load_named, preprocessing_of_module
from invwidgets.models.names import is_name, library_of
from invwidgets.models.preprocessing import Preprocessing
from invwidgets.models.wrapper import (
    CLASSES_ATTRIBUTE,
    HEADLESS_ATTRIBUTE,
    PREPROCESSING_ATTRIBUTE,
    FixedBatch,
    unwrapped,
)
from invwidgets.runtime.hashing import digest, file_digest
from invwidgets.runtime.placement import Placement

# On a module that we built from a name or a file to load a checkpoint into: their `source_key`.
SOURCE_ATTRIBUTE = "invwidgets_source"
_ANY_BATCH = 2**20  # No batch of ours is larger.


class TorchModel(Adapter):
    """A module, or a method of one. It runs as a private copy, where that is possible."""

    runs_in_torch = True

    def __init__(self, model: Any, placement: Placement) -> None:
        super().__init__(model, placement)
        if isinstance(model, torch.export.ExportedProgram):
            model = model.module()
        module: Any = model.__self__ if isinstance(model, MethodType) else unwrapped(model)
        private = _private_copy(module)
        if private is not None and library_of(private) == "transformers":
            cast(Any, library("transformers")).drop_untrained_pooler(private)
        self._take(module if private is None else private, model)
        self.borrowed = (module,) if private is None else ()
        self._source = vars(module).get(SOURCE_ATTRIBUTE, "")
        self.is_known = bool(self._source)
        is_rebuilt = hasattr(self.call, PREPROCESSING_ATTRIBUTE)
        self.size_is_assumed = not is_rebuilt and library_of(module) is not None

    @staticmethod
    def accepts(model: Any) -> bool:
        owner = model.__self__ if isinstance(model, MethodType) else model
        return isinstance(owner, nn.Module) or isinstance(model, torch.export.ExportedProgram)

    @cached_property
    def key(self) -> str:
        return digest(self._source, super().key)

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        if hasattr(self.call, PREPROCESSING_ATTRIBUTE):
            return getattr(self.call, PREPROCESSING_ATTRIBUTE)
        if isinstance(self.module, builtin.GrayCNN):
            return self.module.preprocessing
        return preprocessing_of_module(self.modules[0])

    def as_detector(self) -> Adapter:
        if not is_ultralytics(self.call) or self.shared:
            return self
        other, module = copy.copy(self), Predicting(self.call, self.device)
        other.call, other.module, other.modules = module, module, (module,)
        return other

    def _take(self, module: nn.Module, given: object) -> None:
        """Run `module`, or its method if that was `given`, and note what it says of itself."""
        is_method = isinstance(given, MethodType)
        self.call = MethodType(given.__func__, module) if is_method else _image_function(module)  # type: ignore[attr-defined]
        call: Any = self.call
        self.module = module = getattr(call, "__self__", call)
        self.modules, self.stated_classes = (module,), getattr(self.call, CLASSES_ATTRIBUTE, ())
        self.notes = tuple(filter(None, [getattr(module, NOTE_ATTRIBUTE, None)]))
        self.notes_on_plain_images = notes_on_wrapped_library(self.modules)
        layers = (p for p in submodules(module).values() if list(p.parameters(recurse=False)))
        self.channels = getattr(next(layers, None), "in_channels", None) or None
        if isinstance(module, Predicting | WithThreshold):
            self.stated_task, self.output_names = "detection", module.output_names
        elif is_ultralytics(module) and module.task in ("detect", "segment", "pose"):
            self.stated_task, self.output_names = "detection", names_of_ultralytics(module)
        elif self.stated_classes:
            self.output_names = tuple((name,) for name in self.stated_classes)
        elif hasattr(module, HEADLESS_ATTRIBUTE):
            self.has_head = False
        elif isinstance(self.call, builtin.GrayCNN):
            self.output_names = self.call.output_names
        elif package := library_of(module):
            self.has_head = library(package).has_head(module)
            if self.call is module:
                self.output_names = library(package).output_names(module)
                self.stated_task = getattr(library(package), "stated_task", lambda _: "")(module)
            elif self.has_head:  # A classifier's method may return anything.
                self.has_head = None


class NamedModel(TorchModel):
    """A built-in model, or a library's by a name such as "timm:resnet18"."""

    is_named = True

    def __init__(self, model: Any, placement: Placement) -> None:
        Adapter.__init__(self, model, placement)
        self._take(self.load(model), model)
        self._source, self.is_known = self.source_key(model), True

    @staticmethod
    def accepts(model: Any) -> bool:
        return is_name(model)

    @staticmethod
    def name_of(model: Any) -> str:
        return model

    @staticmethod
    def source_key(model: Any) -> str:
        """The name, the version of its library, and the state of any folder that it names."""
        parts: list[object] = [model, __version__]
        if package := library_of(model):
            with suppress(importlib.metadata.PackageNotFoundError):  # Loading it says what to do.
                parts.append(importlib.metadata.version(package))
            folder = Path(model.partition(":")[2].removeprefix("local-dir:"))
            for file in sorted(folder.iterdir()) if folder.is_dir() else ():
                parts += [file.name, file.stat().st_size, file.stat().st_mtime_ns]
        return digest(parts)

    @staticmethod
    def load(model: Any) -> nn.Module:
        """A new module, in evaluation mode."""
        return load_named(model) if library_of(model) else builtin.load_builtin(model)


class ExportedModel(NamedModel):
    """A file of torch.export or of TorchScript, which holds the whole model."""

    @staticmethod
    def accepts(model: Any) -> bool:
        is_path = isinstance(model, str | os.PathLike)
        return is_path and (os.path.isfile(model) or Path(model).suffix == ".pt2")

    @staticmethod
    def name_of(model: Any) -> str:
        return Path(model).name

    @staticmethod
    def source_key(model: Any) -> str:
        return file_digest(model)

    @staticmethod
    def load(model: Any) -> nn.Module:
        path = Path(model)
        if not path.is_file():
            raise FileNotFoundError(f"There is no model file {path}.")
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                scripted = any(name.endswith("/constants.pkl") for name in archive.namelist())
            if path.suffix == ".pt2":
                return torch.export.load(path).module()
            if scripted:
                return torch.jit.load(path, map_location="cpu").eval()
        raise ValueError(
            f"{path} holds no architecture. Name one, such as timm:resnet18 or FILE.py:NAME. Give "
            "it to a survey as architecture= or --architecture. Give it to another command as "
            f"MODEL, and pass --checkpoint {path}. In Python, load it into its module."
        )


def _private_copy(module: nn.Module) -> nn.Module | None:
    """A copy in evaluation mode; None if it cannot be copied."""
    try:
        # With gradients, TorchScript's copies of its parameters would not be leaves.
        with torch.no_grad(), warnings.catch_warnings():
            # Copying an exported module trips one of torch's own deprecations.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            # An ultralytics model's predictor holds a lock, and is made anew when it is needed.
            spared = vars(module).get("predictor") if is_ultralytics(module) else None
            private = copy.deepcopy(module, {id(spared): None})
    except Exception:  # Locks, open files and non-leaf tensors each fail in their own way.
        return None
    for parent in list(private.modules()):
        for name in ("to", "cuda"):  # accelerate binds these to the original.
            vars(parent).pop(name, None)
        for name, child in parent.named_children():
            if hasattr(child, "_orig_mod"):
                setattr(parent, name, child._orig_mod)
    set_eval(private)
    return private


def _image_function(module: Any) -> Callable[[Tensor], Any]:
    """What takes a batch of images alone, of any size."""
    if library_of(module) == "transformers" and hasattr(module, "get_text_features"):
        return getattr(module, "get_image_features", module)
    if isinstance(module, torch.fx.GraphModule):
        example = next(iter(module.graph.find_nodes(op="placeholder"))).meta.get("val")
        batch = example.shape[0] if isinstance(example, Tensor) else None
        if isinstance(batch, int):
            return FixedBatch(module, batch)
        shapes = getattr(getattr(batch, "node", None), "shape_env", None)
        sizes = None if shapes is None else shapes.bound_sympy(cast(Any, batch).node.expr)
        if sizes is not None and (sizes.upper < _ANY_BATCH or sizes.lower > 2):
            return FixedBatch(module, int(min(sizes.upper, _ANY_BATCH)), int(sizes.lower))
    return module
