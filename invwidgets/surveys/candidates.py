"""The models of a survey, before any is loaded."""

import copy
import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from invwidgets.models.adapters import adapt, model_name, source_key
from invwidgets.models.checkpoints import Checkpoint
from invwidgets.models.loading import load_model
from invwidgets.models.names import is_name
from invwidgets.runtime.hashing import digest, file_digest, function_key
from invwidgets.surveys.records import COLUMNS, natural_order

_SUFFIXES = (
    ".pt",
    ".pth",
    ".pth.tar",
    ".pt.tar",
    ".th",
    ".bin",
    ".pt2",
    ".onnx",
    ".ckpt",
    ".safetensors",
)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, or what a worker needs to load it."""

    name: str
    model: Any
    checkpoint: Path | None = None

    def load(self) -> Any:
        """The model, in a form that `analyze` takes."""
        if isinstance(self.model, str):
            return load_model(self.model, self.checkpoint)
        if self.checkpoint is None:
            return self.model
        model = copy.deepcopy(self.model) if isinstance(self.model, nn.Module) else self.model()
        Checkpoint(self.checkpoint).load_into(model)
        return model

    @property
    def python_file(self) -> Path | None:
        """The FILE.py that defines the model, if it is given as FILE.py:NAME."""
        file, name = _split(self.model) if isinstance(self.model, str) else ("", "")
        return Path(file) if name else None

    def key(self, cache_key: str | None) -> str:
        """Stands for what the model computes, wherever its files lie; empty if that is not known.

        A user's code is known only by their `cache_key`, and a file only if it can be read here.
        """
        is_builder = self.checkpoint and not isinstance(self.model, str | nn.Module)
        try:
            source = "" if self.python_file or is_builder else source_key(self.model)
            if not source and cache_key is None:
                return ""
            if self.python_file:
                source = digest(cache_key, file_digest(self.python_file), _split(self.model)[1])
            elif is_builder:
                source = digest(cache_key, function_key(self.model))
            elif not source:
                source = digest(cache_key, adapt(self.model, torch.device("cpu")).key)
            return digest(source, self.checkpoint and file_digest(self.checkpoint))
        except (OSError, ValueError):  # The worker reports why the model cannot be loaded.
            return ""


def list_candidates(models: Any, architecture: Any) -> list[Candidate]:
    """The named candidates for the arguments `models` and `architecture` of `survey`."""
    if isinstance(models, str | os.PathLike) and Path(models).expanduser().is_dir():
        root = Path(models).expanduser()
        files = [path for path in root.rglob("*") if path.name.lower().endswith(_SUFFIXES)]
        visible = {path.relative_to(root).as_posix(): path for path in files if path.is_file()}
        names = [name for name in sorted(visible, key=natural_order) if "/." not in f"/{name}"]
        models = {name: visible[name] for name in names}
    if isinstance(models, Mapping):
        if any(hasattr(value, "shape") for value in models.values()):
            raise TypeError("models is a state dict. Save it, and pass its file and architecture=.")
        named = [(str(name), model) for name, model in models.items()]
    else:
        single = isinstance(models, str | os.PathLike) or callable(models)
        given = [models] if single or not hasattr(models, "__iter__") else list(models)
        named = list(zip(_distinct_names(given), given, strict=True))
    if not named:
        raise ValueError(
            "There is no model to survey. Give a list, a dict, or a folder of files that end in "
            f"{', '.join(_SUFFIXES)}."
        )
    if len(dict(named)) < len(named):
        raise ValueError("Two models have the same name. Pass a dict, with a name for each.")
    if architecture is not None and not (isinstance(architecture, str) or callable(architecture)):
        raise TypeError(
            "architecture must be a name, FILE.py:NAME, a module, or a function that builds one, "
            f"not {architecture!r}."
        )
    return [_candidate(name, model, architecture) for name, model in named]


def checked_metadata(metadata: Any, names: list[str]) -> dict[str, dict[str, Any]]:
    """The JSON values of each model by name, from a dict of dicts or a data frame."""
    if hasattr(metadata, "columns"):
        frame = metadata.set_index("name") if "name" in metadata.columns else metadata
        metadata = frame.to_dict("index")
    if not isinstance(metadata, Mapping) or not all(
        isinstance(v, Mapping) for v in metadata.values()
    ):
        raise TypeError('metadata must be a data frame, or a dict like {"name": {"epochs": 3}}.')
    rows = {
        str(name): {str(column): _json_value(value) for column, value in row.items()}
        for name, row in metadata.items()
    }
    if rows and not set(rows) & set(names):
        raise ValueError(f"metadata names none of the models. The first is called {names[0]!r}.")
    if taken := [column for column in COLUMNS if any(column in row for row in rows.values())]:
        raise ValueError(f"The survey has a column {taken[0]!r} of its own. Rename the metadata's.")
    return rows


def _json_value(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)


def _distinct_names(models: list[Any]) -> list[str]:
    """A distinct name for each model. Files go by their names, or by their paths if needed."""
    texts = [os.fspath(m) if isinstance(m, str | os.PathLike) else model_name(m) for m in models]
    short = [text if is_name(text) else Path(text).name for text in texts]
    shorts, wholes = Counter(short), Counter(texts)
    return [
        name if shorts[name] == 1 else text if wholes[text] == 1 else f"{name} ({number})"
        for number, (name, text) in enumerate(zip(short, texts, strict=True), 1)
    ]


def _candidate(name: str, model: Any, architecture: Any) -> Candidate:
    if not isinstance(model, str | os.PathLike):
        model_name(model)
        return Candidate(name, model)
    text = _absolute(os.fspath(model))
    if architecture is None or is_name(text) or _split(text)[1] or text.endswith((".pt2", ".onnx")):
        return Candidate(name, text)
    builder = _absolute(architecture) if isinstance(architecture, str) else architecture
    return Candidate(name, builder, Path(text))


def _split(text: str) -> tuple[str, str]:
    """The file, and the ":NAME" of FILE.py:NAME."""
    file, marker, name = text.rpartition(".py:")
    return (f"{file}.py", f":{name}") if marker else (text, "")


def _absolute(text: str) -> str:
    """`text` with its file's path made absolute, since a worker has its own working folder."""
    file, name = _split(text)
    path = Path(file).expanduser()
    is_file = not is_name(text) and (path.suffix or path.exists())
    return f"{path.resolve()}{name}" if is_file else text
