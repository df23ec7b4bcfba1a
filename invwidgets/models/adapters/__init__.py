"""The kinds of model, each in a file of its own. Names are checked without importing torch."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias

from invwidgets.models.names import builtin_models, is_name
from invwidgets.validation import suggest

if TYPE_CHECKING:
    import torch

    from invwidgets.models.adapters.base import Adapter

# Whatever one of the adapters accepts, or an adapter itself.
Model: TypeAlias = Any

# The first that accepts a model takes it.
_ADAPTERS = (
    "modules:NamedModel",
    "onnx:OnnxModel",
    "modules:ExportedModel",
    "estimators:EstimatorModel",
    "numpy:NumpyModel",
    "modules:TorchModel",
    "functions:FunctionModel",
)


def adapt(model: Model, device: str | torch.device) -> Adapter:
    """Make `model` ready to run under the option `device`, without changing the user's own.

    Call it on the thread that the user's request came on. It reads the user's live model, and
    loading one imports its library.
    """
    from invwidgets.runtime.placement import Placement

    return model if _is_adapter(model) else _adapter_for(model)(model, Placement(device))


def model_name(model: Model) -> str:
    """What to call `model`. Anything that cannot be a model is refused."""
    if is_name(model):
        return model
    return model.name if _is_adapter(model) else _adapter_for(model).name_of(model)


def source_key(model: Model) -> str:
    """Stands for all that `model` computes, without loading it; empty if that is not known."""
    if _is_adapter(model):
        return model.key if model.is_known else ""
    return _adapter_for(model).source_key(model)


def _is_adapter(model: Model) -> bool:
    return isinstance(model, resolve_name(f"{__name__}.base:Adapter"))


def _adapter_for(model: Model) -> type[Adapter]:
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}. Pass an instance of it.")
    for adapter in (resolve_name(f"{__name__}.{each}") for each in _ADAPTERS):
        if adapter.accepts(model):
            return adapter
    if isinstance(model, str):
        raise ValueError(
            f"Unknown model {model!r}. {suggest(model, builtin_models())} Or name a file, or a "
            "pretrained model: timm:NAME, torchvision:NAME or hf:REPOSITORY."
        )
    raise TypeError(
        "model must be a name, a file, a torch module, a function, an ONNX session or a "
        f"scikit-learn estimator, not a {type(model).__name__}. If it is a state dict, load it "
        "into its module first. If it is an ONNX graph, pass its file."
    )
