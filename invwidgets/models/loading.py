"""Makes a model of what a command line or a survey names."""

import importlib.util
import inspect
import sys
import zipfile
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch import nn

from invwidgets.models.builtin import load_builtin
from invwidgets.models.checkpoints import Checkpoint
from invwidgets.models.libraries import load_named
from invwidgets.models.names import library_of, model_name
from invwidgets.models.recipes import builtin_models
from invwidgets.validation import suggest


def load_model(name: str, checkpoint: Path | None) -> Any:
    """What `analyze` takes for a model's `name`, FILE.py:NAME or file, with `checkpoint` loaded."""
    if library_of(name):
        if checkpoint is None:
            return name
        return _with_name(load_named(name, checkpoint), f"{name} ({checkpoint.name})")
    if ".py:" in name or name.endswith(".py"):
        model = imported(name)
        if _is_factory(model):
            model = model()
    elif name not in builtin_models() and (Path(name).suffix or Path(name).is_file()):
        model = _load_exported(Path(name))
    elif checkpoint:
        model = load_builtin(model_name(name))
    else:
        return name
    if checkpoint:
        if not isinstance(model, nn.Module):
            raise TypeError(f"--checkpoint needs a torch module, and {name} is none.")
        Checkpoint(checkpoint).load_into(model)
    return _with_name(model, Path(name).name) if isinstance(model, nn.Module) else model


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
    if not inspect.isclass(model) and not inspect.isfunction(model):
        return False
    try:
        inspect.signature(model).bind()
    except TypeError:
        return inspect.isclass(model)
    return True


def _load_exported(path: Path) -> nn.Module:
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            scripted = any(name.endswith("/constants.pkl") for name in archive.namelist())
        if path.suffix == ".pt2":
            return torch.export.load(path).module()
        if scripted:
            return torch.jit.load(path, map_location="cpu")
    raise ValueError(
        f"{path} holds no architecture. Name one, such as timm:resnet18 or FILE.py:NAME. Give it "
        "to a survey as architecture= or --architecture. Give it to another command as MODEL, and "
        f"pass --checkpoint {path}."
    )


def _with_name(model: Any, name: str) -> nn.Module:
    vars(model)["__name__"] = name
    return model
