"""Makes a model of what a command line or a survey names."""

import importlib.util
import inspect
import sys
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch import nn

from invwidgets.models.adapters import adapt, source_key
from invwidgets.models.adapters.modules import SOURCE_ATTRIBUTE
from invwidgets.models.checkpoints import Checkpoint
from invwidgets.models.libraries import load_named
from invwidgets.models.names import is_name, library_of
from invwidgets.validation import suggest, takes_arguments


def load_model(name: str, checkpoint: Path | None) -> Any:
    """What `analyze` takes for a model's `name`, FILE.py:NAME or file, with `checkpoint` loaded."""
    is_code = not library_of(name) and (".py:" in name or name.endswith(".py"))
    if not (is_code or is_name(name) or Path(name).is_file()) and Path(name).suffix:
        raise FileNotFoundError(f"There is no model file {name}.")
    if not (is_code or checkpoint):
        return name
    model: Any
    if checkpoint and library_of(name):
        model, title = load_named(name, checkpoint), f"{name} ({checkpoint.name})"
    else:
        model = imported(name) if is_code else adapt(name, torch.device("cpu")).module
        model, title = model() if _is_factory(model) else model, Path(name).name
        if checkpoint and not isinstance(model, nn.Module):
            raise TypeError(f"--checkpoint needs a torch module, and {name} is none.")
        if checkpoint:
            Checkpoint(checkpoint).load_into(model)
    if isinstance(model, nn.Module):
        vars(model).update(
            {"__name__": title, SOURCE_ATTRIBUTE: "" if is_code else source_key(name)}
        )
    return model


def imported(spec: str) -> Any:
    """The object NAME of "FILE.py:NAME". The file runs once, and can import its neighbors."""
    file, colon, name = spec.rpartition(":")
    if not colon or not file.endswith(".py"):
        raise ValueError(f"Write {spec} as FILE.py:NAME, to say what to take from the file.")
    path = Path(file).resolve(strict=True)
    key = f"invwidgets_user_{path.stem}"
    if getattr(sys.modules.get(key), "__file__", None) != str(path):
        module_spec = importlib.util.spec_from_file_location(key, path)
        assert module_spec is not None and module_spec.loader is not None
        sys.path.insert(0, str(path.parent))
        sys.modules[key] = importlib.util.module_from_spec(module_spec)
        module_spec.loader.exec_module(sys.modules[key])
        # A survey's workers cannot import it by that name, so its code has to travel to them.
        cloudpickle.register_pickle_by_value(sys.modules[key])
    names = vars(sys.modules[key])
    if name not in names:
        raise ValueError(
            f"{file} has no {name!r}. {suggest(name, (n for n in names if n[0] != '_'))}"
        )
    return names[name]


def _is_factory(model: Any) -> bool:
    """Whether `model` builds a model: it is a class, or a function that needs no arguments."""
    return inspect.isclass(model) or (inspect.isfunction(model) and takes_arguments(model, 0))
