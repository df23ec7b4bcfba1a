"""Makes any model ready to run, without changing the user's own."""

import copy
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.utils import _pytree as pytree

from invwidgets.models import builtin
from invwidgets.models.checkpoints import NOTE_ATTRIBUTE, SEEN_ATTRIBUTE
from invwidgets.models.estimators import Estimator
from invwidgets.models.libraries import library, load_named, preprocessing_of_module
from invwidgets.models.names import is_estimator, library_of
from invwidgets.models.preprocessing import OutputNames, Preprocessing
from invwidgets.runtime.devices import refuse_if_demanded
from invwidgets.runtime.introspection import closure_of, usage_of
from invwidgets.runtime.locks import lock_for
from invwidgets.validation import Array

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
    # The user's own modules, which are put in evaluation mode for each pass, and then back.
    borrowed: tuple[nn.Module, ...] = ()
    # Stands for the model where its content is unknown, so that only this object finds its work.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    is_loaded_by_name: bool = False

    @property
    def shared(self) -> bool:
        """Whether it runs the user's own modules, and so must not run in the background."""
        return bool(self.borrowed)

    @property
    def module(self) -> nn.Module | None:
        """The module that `call` is, or is a method of; None for a plain function."""
        return _module_of(self.call)

    @property
    def notes(self) -> tuple[str, ...]:
        """Says which weights were taken, if they came from a checkpoint."""
        note = getattr(self.module, NOTE_ATTRIBUTE, None)
        return (note,) if note else ()

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        """The model's own preprocessing, if it brings one."""
        if hasattr(self.call, PREPROCESSING_ATTRIBUTE):
            return getattr(self.call, PREPROCESSING_ATTRIBUTE)
        if isinstance(self.module, builtin.GrayCNN):
            return self.module.preprocessing
        return preprocessing_of_module(self.module) if self.module is not None else None

    @property
    def size_is_assumed(self) -> bool:
        """Whether it is the user's own model of a library, so may be trained at another size."""
        is_known = self.is_loaded_by_name or hasattr(self.call, PREPROCESSING_ATTRIBUTE)
        return not is_known and library_of(self.module) is not None

    @cached_property
    def seen(self) -> Array:
        """The fingerprints of the images that a repair of this model, or of a part, has seen."""
        modules = modules_used_by(self.call) if self.module is None else [self.module]
        found = [getattr(part, SEEN_ATTRIBUTE, ()) for each in modules for part in each.modules()]
        arrays = [each.cpu() if isinstance(each, Tensor) else each for each in found if len(each)]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *arrays]))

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

    def names_classes(self, outputs: int) -> bool:
        """Whether the model knows the classes of a head with that many `outputs`."""
        return self.has_head is not False and len(self.output_names or ()) == outputs

    @cached_property
    def has_head(self) -> bool | None:
        """Whether the model's library says that it is a classifier; None if it does not say."""
        package = library_of(self.module)
        if package is None or self.stated_classes:
            return None
        stated = library(package).has_head(self.module)
        # A classifier's method may return anything.
        return None if stated and self.call is not self.module else stated

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """For a forward pass: evaluation mode, no gradients, and no other thread in the model."""
        with lock_for(self.call), torch.no_grad():
            modes = {part: part.training for each in self.borrowed for part in each.modules()}
            try:
                for module in self.borrowed:
                    _set_eval(module)
                yield
            finally:
                for module, training in modes.items():
                    module.training = training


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


def prepare_model(
    model: Model, device: torch.device, load_from_hub: Callable[[str], nn.Module] = load_named
) -> PreparedModel:
    """Load a named model or copy a module onto `device`. A plain function is taken as it is.

    Call it on the thread that the user's request came on. It reads the user's live model, and
    loading one imports its library. `load_from_hub` loads a name such as "timm:resnet18".
    """
    if isinstance(model, str):
        load = load_from_hub if library_of(model) else builtin.load_builtin
        loaded = _image_function(_on_device_if_it_fits(load(model), device))
        return PreparedModel(loaded, device, is_loaded_by_name=True)
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    owner = _module_of(model)
    if owner is None:
        if is_estimator(model):
            return PreparedModel(Estimator(model), device)
        return PreparedModel(model, device, tuple(filter(_is_training, modules_used_by(model))))
    module = unwrapped(owner) if owner is model else owner
    private = _private_copy(module)
    runs = module if private is None else _on_device_if_it_fits(private, device)
    call = _image_function(runs) if owner is model else MethodType(model.__func__, runs)
    return PreparedModel(call, device, (module,) if private is None else ())


def move(module: nn.Module, device: torch.device) -> nn.Module:
    """Move our own copy of a model, with the tensors that it holds as plain attributes."""
    for part in module.to(device).modules():
        tensors = {name: each for name, each in vars(part).items() if isinstance(each, Tensor)}
        vars(part).update({name: each.to(device) for name, each in tensors.items()})
    return module


def _on_device_if_it_fits(module: nn.Module, device: torch.device) -> nn.Module:
    try:
        return move(module, device)
    except torch.cuda.OutOfMemoryError as error:
        refuse_if_demanded(device, "the model", error)
        return move(module, torch.device("cpu"))


def modules_used_by(function: object) -> list[nn.Module]:
    """The modules that a function names, or that a partial function or a callable object holds."""
    values: list[Any]
    if isinstance(function, partial):
        values = [function.func, *function.args, *function.keywords.values()]
    elif isinstance(function, FunctionType):
        names = [path[0] for path in usage_of(function.__code__).global_paths]
        values = [*closure_of(function).values(), *map(function.__globals__.get, names)]
        values += function.__defaults__ or ()
    else:
        values = list(getattr(getattr(function, "__self__", function), "__dict__", {}).values())
    return list(dict.fromkeys(each for each in map(_module_of, values) if each is not None))


def _module_of(model: object) -> nn.Module | None:
    owner = model.__self__ if isinstance(model, MethodType) else model
    return owner if isinstance(owner, nn.Module) else None


def _is_training(module: nn.Module) -> bool:
    """Whether a pass through `module` would change its statistics, or drop at random."""
    return any(
        part.training and (isinstance(part, _NormBase) or "Drop" in type(part).__name__)
        for part in module.modules()
    )


def _private_copy(module: nn.Module) -> nn.Module | None:
    """A copy in evaluation mode; None if it cannot be copied."""
    try:
        # With gradients, TorchScript's copies of its parameters would not be leaves.
        with torch.no_grad(), warnings.catch_warnings():
            # Copying an exported module trips one of torch's own deprecations.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            private = copy.deepcopy(module)
    except Exception:  # Locks, open files and non-leaf tensors each fail in their own way.
        return None
    for parent in list(private.modules()):
        for name, child in parent.named_children():
            if hasattr(child, "_orig_mod"):
                setattr(parent, name, child._orig_mod)
    _set_eval(private)
    return private


def _image_function(module: Any) -> Callable[[Tensor], Any]:
    """What takes a batch of images alone, of any size."""
    if library_of(module) == "transformers" and hasattr(module, "get_text_features"):
        return getattr(module, "get_image_features", module)
    if isinstance(module, torch.fx.GraphModule):
        example = next(iter(module.graph.find_nodes(op="placeholder"))).meta.get("val")
        if isinstance(example, Tensor) and isinstance(example.shape[0], int):
            return FixedBatch(module, example.shape[0])
    return module


def unwrapped(module: Model) -> Model:
    """The module inside `torch.compile` or data parallelism, which would skip or repeat hooks."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def _set_eval(module: nn.Module) -> None:
    # A module from torch.export has its mode baked in, and refuses the call.
    with suppress(NotImplementedError):
        module.eval()
